"""Reads of inboxes."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from meshnode.features.mail.backlog import Backlog
from meshnode.features.mail.tables.catch_up import read_backlog
from meshnode.features.mail.tables.ids import maybe_known
from meshnode.features.mail.tables.inboxes import INBOX_ID, KEPT, NEW, SHOWN, keys_in
from meshnode.model import limits
from meshnode.model.entries import SALT_BYTES
from meshnode.model.names import NodeKey, inbox_of, origin_of
from meshnode.record.integrity import (
    HEADER,
    PLAIN_BODY,
    is_sound_body,
    sound_header,
)
from meshnode.record.sqlite.database import (
    LOW_BITS,
    LOW_MASK,
    Fetch,
    Suspect,
    in_lists,
    is_restored,
    look_up,
    read_failed,
)
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ, AckStatus, Header


@dataclass(frozen=True, slots=True)
class Selection:
    agent: str
    limit: int
    after: int | None = None
    """A message's number. The page continues from there, in its direction."""
    newest_first: bool = False
    unread_only: bool = True
    id: bytes = b""
    conversation: str = ""


class Listed(NamedTuple):
    number: int
    header: Header
    origin: NodeKey
    mail: bytes
    stage: int
    status: AckStatus
    conflict: bool
    recipient_state: str | None
    deferrals: int


class Parent(NamedTuple):
    sender: str
    conversation: str
    depth: int


async def keys_of(fetch: Fetch, agent: str) -> tuple[int, int]:
    return keys_in(await fetch(INBOX_ID, (agent,)))


async def read_page(
    fetch: Fetch, select: Selection, suspect: Suspect = lambda *_: None
) -> tuple[list[Listed], bool]:
    """The messages, and whether more follow. A page also ends at a size in bytes."""
    low, high = await keys_of(fetch, select.agent)
    if select.after is not None and select.newest_first:
        high = low + select.after - 1
    elif select.after is not None:
        low += select.after + 1
    order = "DESC" if select.newest_first else "ASC"
    picked = " UNION ALL ".join(_sources(select))
    named = (select.id or as_id(select.conversation), select.conversation)
    rows = await fetch(
        f"{picked} ORDER BY key {order} LIMIT ?5", (low, high, *named, select.limit + 1)
    )
    page, taken = await read_keys(fetch, [key for (key,) in rows[: select.limit]], suspect)
    return page, taken < len(rows)


async def read_keys(fetch: Fetch, keys: list[int], suspect: Suspect) -> tuple[list[Listed], int]:
    """The sound messages among the first keys that fit a page, and how many keys those are."""
    sizes: dict[int, int] = {}
    for marks, chunk in in_lists(keys):
        sql = f"""SELECT m.key, coalesce(length(body), 0) FROM messages m
                  JOIN entries e ON e.key = m.entry WHERE m.key IN ({marks})"""
        sizes.update(await fetch(sql, chunk))
    totals = accumulate(sizes.get(key, 0) for key in keys)
    keys = keys[: sum(total <= limits.PAGE_BYTES for total in totals)]
    found = {}
    for marks, chunk in in_lists(keys):
        rows = await fetch(
            f"""SELECT m.key, entry, {HEADER}, name, {PLAIN_BODY}, agent, stage, status,
                    EXISTS (SELECT 1 FROM messages WHERE id = m.id AND key != m.key)
                    OR EXISTS (SELECT 1 FROM erasures WHERE id = m.id AND content != m.content),
                    recipient_state,
                    CASE status WHEN {ACK_STATUS_DEFERRED} THEN (
                        SELECT count(*) FROM acks a
                        WHERE a.id = m.id AND a.inbox = inboxes.id AND a.status = m.status
                    ) ELSE 0 END
                FROM messages m LEFT JOIN entries e ON e.key = m.entry
                JOIN logs ON logs.id = m.entry >> {LOW_BITS}
                JOIN inboxes ON inboxes.id = m.key >> {LOW_BITS}
                WHERE m.key IN ({marks})""",
            chunk,
        )
        for key, entry, raw, checksum, log, body, agent, *rest in rows:
            header = sound_header(entry, raw, checksum)
            if header is None or not is_sound_body(header, body):
                suspect(log, entry & LOW_MASK, entry & LOW_MASK)
            elif body and header.namespace == inbox_of(agent):
                mail = body[SALT_BYTES:]
                found[key] = Listed(key & LOW_MASK, header, origin_of(log), mail, *rest)
    return [found[key] for key in keys if key in found], len(keys)


def _sources(select: Selection) -> list[str]:
    """Index ranges that together hold the selection, each in key order."""
    source = "SELECT key FROM messages {} key BETWEEN ?1 AND ?2"
    unread = " AND stage < 2" if select.unread_only else ""
    by_id = source.format("INDEXED BY messages_by_id WHERE id = ?3 AND") + unread
    if select.id:
        return [by_id]
    if select.conversation:
        index = "INDEXED BY messages_by_conversation WHERE conversation = ?4 AND"
        return [source.format(index) + unread, f"{by_id} AND conversation IS NULL"]
    if select.unread_only:
        index = "INDEXED BY messages_unread WHERE stage = {} AND"
        return [source.format(index.format(stage)) + unread for stage in (NEW, SHOWN)]
    return [source.format("WHERE")]


def as_id(conversation: str) -> bytes:
    """A conversation is named by the id of its first message, unless that gave a name."""
    try:
        return bytes.fromhex(conversation)
    except ValueError:
        return b""


async def first_unshown(fetch: Fetch, agent: str, conversation: str) -> int | None:
    low, high = await keys_of(fetch, agent)
    rows = await fetch(
        """SELECT key FROM messages INDEXED BY messages_unread
           WHERE stage = 0 AND stage < 2 AND key BETWEEN ?1 AND ?2
           AND (?3 = '' OR conversation = ?3 OR (conversation IS NULL AND id = ?4))
           ORDER BY key LIMIT 1""",
        (low, high, conversation, as_id(conversation)),
    )
    return rows[0][0] & LOW_MASK if rows else None


async def unread_ids(fetch: Fetch, agent: str, after: int, through: int) -> list[tuple[int, bytes]]:
    """A page of numbers and ids."""
    low, _ = await keys_of(fetch, agent)
    source = """SELECT key, id FROM messages INDEXED BY messages_unread
                WHERE stage = {} AND stage < 2 AND key BETWEEN ?1 AND ?2"""
    sql = f"{source.format(NEW)} UNION ALL {source.format(SHOWN)} ORDER BY key LIMIT 8192"
    return [(key - low, id_) for key, id_ in await fetch(sql, (low + after + 1, low + through))]


async def kept_but_shown(fetch: Fetch, agent: str, through: int) -> list[bytes]:
    """Mail that the agent read before a catch-up kept it back. This reads all of the inbox."""
    low, _ = await keys_of(fetch, agent)
    sql = f"SELECT id FROM messages WHERE key BETWEEN ? AND ? AND stage = {KEPT + SHOWN}"
    return [id_ for (id_,) in await fetch(sql, (low, low + through))]


async def statuses(fetch: Fetch, agent: str, ids: Sequence[bytes]) -> dict[bytes, int]:
    """The ack status of each of these messages that is in the agent's inbox."""
    found: dict[bytes, int] = {}
    keys = await keys_of(fetch, agent)
    for marks, chunk in in_lists(ids):
        sql = f"""SELECT id, status FROM messages INDEXED BY messages_by_id
                  WHERE key BETWEEN ? AND ? AND id IN ({marks})"""
        found.update(await fetch(sql, (*keys, *chunk)))
    return found


class Lookups:
    """Index lookups on the send path. They take microseconds, far less than a hop to a thread."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def contents(self, ids: Sequence[bytes]) -> dict[bytes, set[bytes | str]]:
        """Under each id: the known content digests, as bytes, and who has acked it, as text."""
        found: dict[bytes, set[bytes | str]] = defaultdict(set)
        try:
            ids = maybe_known(self._db, ids)
        except sqlite3.Error as fault:
            raise read_failed(fault) from None
        for marks, chunk in in_lists(ids):
            sql = f"""WITH asked(id) AS (VALUES {marks.replace("?", "(?)")})
                SELECT id, content FROM asked CROSS JOIN messages USING (id)
                UNION ALL SELECT id, content FROM asked CROSS JOIN erasures USING (id)
                UNION ALL SELECT asked.id, agent FROM asked CROSS JOIN acks USING (id)
                    JOIN inboxes ON inboxes.id = inbox WHERE status >= {ACK_STATUS_READ}"""
            for id_, content in look_up(self._db, sql, chunk):
                found[id_].add(content)
        return found

    def parent(self, agent: str, id_: bytes) -> Parent | None:
        """A message in the agent's inbox, which it replies to."""
        sql = f"""SELECT conversation, depth, entry, {HEADER} FROM messages m
                  JOIN entries e ON e.key = entry JOIN inboxes i ON i.id = m.key >> {LOW_BITS}
                  WHERE m.id = ? AND agent = ?"""
        for conversation, depth, *stored in look_up(self._db, sql, (id_, agent)):
            if header := sound_header(*stored):
                return Parent(header.sender, conversation or id_.hex(), depth)
        return None

    def last_depth(self, agent: str, conversation: str) -> int | None:
        """Of the newest message of the conversation in the agent's inbox."""
        select = Selection(agent, 1, unread_only=False, conversation=conversation)
        sources = " UNION ALL ".join(_sources(select))
        sql = f"SELECT depth FROM ({sources} ORDER BY key DESC LIMIT 1) JOIN messages USING (key)"
        rows = look_up(self._db, sql, (*self._keys(agent), as_id(conversation), conversation))
        return rows[0][0] if rows else None

    def unread_policies(self, agent: str, deepest: int, rows: int) -> set[int]:
        """Among that many of the agent's unread messages, without those that are deeper."""
        sql = """SELECT DISTINCT policy FROM (
                     SELECT policy, depth FROM messages INDEXED BY messages_unread
                     WHERE stage IN (0, 1) AND stage < 2 AND key BETWEEN ? AND ? LIMIT ?
                 ) WHERE depth <= ?"""
        return {row[0] for row in look_up(self._db, sql, (*self._keys(agent), rows, deepest))}

    def catch_up(self) -> tuple[Backlog | None, bool]:
        """The backlog of a catch-up that has not ended, and whether the store was restored."""
        try:
            return read_backlog(self._db), is_restored(self._db)
        except sqlite3.Error as fault:
            raise read_failed(fault) from None

    def _keys(self, agent: str) -> tuple[int, int]:
        return keys_in(look_up(self._db, INBOX_ID, (agent,)))
