"""Reads of inboxes."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.entries import SALT_BYTES
from meshnode.model.errors import StorageError
from meshnode.model.names import NodeKey, inbox_of, origin_of
from meshnode.store.database import LOW_BITS, LOW_MASK, Fetch, Row, explain, in_lists, key_range
from meshnode.store.ids import maybe_known
from meshnode.store.inboxes import NEW, SHOWN
from meshnode.store.integrity import HEADER, PLAIN_BODY, Suspect, is_sound_body, sound_header
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, AckStatus, Header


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


async def _keys(fetch: Fetch, agent: str) -> tuple[int, int]:
    rows = await fetch("SELECT id FROM inboxes WHERE agent = ?", (agent,))
    return key_range(rows[0][0] if rows else 0)


async def read_page(
    fetch: Fetch, select: Selection, suspect: Suspect = lambda *_: None
) -> tuple[list[Listed], bool]:
    """The messages, and whether more follow. A page also ends at a size in bytes."""
    low, high = await _keys(fetch, select.agent)
    if select.after is not None and select.newest_first:
        high = low + select.after - 1
    elif select.after is not None:
        low += select.after + 1
    order = "DESC" if select.newest_first else "ASC"
    picked = " UNION ALL ".join(_sources(select))
    sizes = await fetch(
        f"""SELECT m.key, length(body) FROM ({picked} ORDER BY key {order} LIMIT ?5) m
            LEFT JOIN entries e ON e.key = m.entry ORDER BY m.key {order}""",
        (
            low,
            high,
            select.id or _as_id(select.conversation),
            select.conversation,
            select.limit + 1,
        ),
    )
    totals = accumulate(size or 0 for _, size in sizes[: select.limit])
    keys = [
        key for (key, _), total in zip(sizes, totals, strict=False) if total <= limits.PAGE_BYTES
    ]
    page = []
    for marks, chunk in in_lists(keys):
        rows = await fetch(
            f"""SELECT m.key, entry, {HEADER}, name, {PLAIN_BODY}, stage, status,
                    EXISTS (SELECT 1 FROM messages WHERE id = m.id AND key != m.key)
                    OR EXISTS (SELECT 1 FROM erasures WHERE id = m.id AND content != m.content)
                FROM messages m LEFT JOIN entries e ON e.key = m.entry
                JOIN logs ON logs.id = m.entry >> {LOW_BITS}
                WHERE m.key IN ({marks}) ORDER BY m.key {order}""",
            chunk,
        )
        for key, entry, raw, checksum, log, body, stage, status, conflict in rows:
            header = sound_header(entry, raw, checksum)
            if header is None or not is_sound_body(header, body):
                suspect(log, entry & LOW_MASK, entry & LOW_MASK)
            elif body and header.namespace == inbox_of(select.agent):
                mail = body[SALT_BYTES:]
                page.append(
                    Listed(key & LOW_MASK, header, origin_of(log), mail, stage, status, conflict)
                )
    return page, len(keys) < len(sizes)


def _sources(select: Selection) -> list[str]:
    """Index ranges that together hold the selection, each in key order."""
    source = "SELECT key, entry FROM messages {} key BETWEEN ?1 AND ?2"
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


def _as_id(conversation: str) -> bytes:
    """A conversation is named by the id of its first message, unless that gave a name."""
    try:
        return bytes.fromhex(conversation)
    except ValueError:
        return b""


async def first_unshown(fetch: Fetch, agent: str, conversation: str) -> int | None:
    low, high = await _keys(fetch, agent)
    rows = await fetch(
        """SELECT key FROM messages INDEXED BY messages_unread
           WHERE stage = 0 AND stage < 2 AND key BETWEEN ?1 AND ?2
           AND (?3 = '' OR conversation = ?3 OR (conversation IS NULL AND id = ?4))
           ORDER BY key LIMIT 1""",
        (low, high, conversation, _as_id(conversation)),
    )
    return rows[0][0] & LOW_MASK if rows else None


async def unread_ids(fetch: Fetch, agent: str, after: int, through: int) -> list[tuple[int, bytes]]:
    """A page of numbers and ids."""
    low, _ = await _keys(fetch, agent)
    source = """SELECT key, id FROM messages INDEXED BY messages_unread
                WHERE stage = {} AND stage < 2 AND key BETWEEN ?1 AND ?2"""
    sql = f"{source.format(NEW)} UNION ALL {source.format(SHOWN)} ORDER BY key LIMIT 8192"
    return [(key - low, id_) for key, id_ in await fetch(sql, (low + after + 1, low + through))]


async def statuses(fetch: Fetch, agent: str, ids: Sequence[bytes]) -> dict[bytes, int]:
    """The ack status of each of these messages that is in the agent's inbox."""
    found: dict[bytes, int] = {}
    keys = await _keys(fetch, agent)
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
            raise _read_failed(fault) from None
        for marks, chunk in in_lists(ids):
            sql = f"""WITH asked(id) AS (VALUES {marks.replace("?", "(?)")})
                SELECT id, content FROM asked CROSS JOIN messages USING (id)
                UNION ALL SELECT id, content FROM asked CROSS JOIN erasures USING (id)
                UNION ALL SELECT asked.id, agent FROM asked CROSS JOIN acks USING (id)
                    JOIN inboxes ON inboxes.id = inbox WHERE status >= {ACK_STATUS_READ}"""
            for id_, content in self._all(sql, chunk):
                found[id_].add(content)
        return found

    def thread_of(self, agent: str, id_: bytes) -> tuple[str, str] | None:
        """The sender and the conversation of a message in the agent's inbox."""
        sql = f"""SELECT conversation, entry, {HEADER} FROM messages m
                  JOIN entries e ON e.key = entry JOIN inboxes i ON i.id = m.key >> {LOW_BITS}
                  WHERE m.id = ? AND agent = ?"""
        for conversation, *stored in self._all(sql, (id_, agent)):
            if header := sound_header(*stored):
                return header.sender, conversation or id_.hex()
        return None

    def _all(self, sql: str, parameters: Sequence[object]) -> list[Row]:
        try:
            return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as fault:
            raise _read_failed(fault) from None


def _read_failed(fault: sqlite3.Error) -> StorageError:
    return StorageError(f"A read failed: {explain(fault)}")
