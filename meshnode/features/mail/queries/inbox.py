"""Reads an inbox: its pages, its conversations, and single messages.

A message's key is its inbox's id in the high bits and its number in the low bits. `stage < 2` means
unread. Queries state that condition even where it is redundant, because otherwise SQLite would not
use the partial indexes that have it.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from meshnode.features.mail.backlog import Backlog
from meshnode.features.mail.tables.catch_up import read_backlog
from meshnode.features.mail.tables.inboxes import (
    EXPIRED,
    INBOX_ID,
    KEPT,
    NEW,
    SHOWN,
    keys_in,
)
from meshnode.features.mail.tables.known_ids import maybe_known
from meshnode.features.mail.tables.notes import MARKED
from meshnode.model import limits
from meshnode.model.entries import SALT_BYTES
from meshnode.model.mail import POLICIES, PRIORITIES
from meshnode.model.names import NodeKey, inbox_of, origin_of
from meshnode.record.integrity import HEADER, PLAIN_BODY, intact_header, matches_hash
from meshnode.record.sqlite.database import (
    LOW_BITS,
    LOW_MASK,
    Queries,
    in_lists,
    is_restored,
    read_failed,
)
from meshnode.wire.v1.log_pb2 import (
    ACK_STATUS_DEFERRED,
    ACK_STATUS_READ,
    ACK_STATUS_SHOWN,
    AckStatus,
    Header,
)

UNREAD = "messages INDEXED BY messages_unread WHERE stage < 2 AND key BETWEEN ?1 AND ?2"
NOT_PLAIN = f"messages INDEXED BY messages_marked WHERE {MARKED} AND key BETWEEN ?1 AND ?2"
"""Unread mail that has a policy, a priority or a depth other than the default."""
_SCAN_ROWS = 2000
"""The most rows that one query scans, since all agents share one database reader."""
_FEW_IDS = 32
"""Looking up this many ids takes less time than asking the reader's thread."""
_CONVERSATION = "coalesce(conversation, lower(hex(id)))"
_COUNTS = """SELECT count(*), total(stage < 2) FROM (
                 SELECT stage FROM messages INDEXED BY messages_by_conversation
                 WHERE conversation = ?3 AND key BETWEEN ?1 AND ?2
                 UNION ALL SELECT stage FROM messages INDEXED BY messages_by_id
                 WHERE id = ?4 AND conversation IS NULL AND key BETWEEN ?1 AND ?2)"""

Place = tuple[int, int]
"""A message's place in its conversation: its timestamp (`clock`) and its key."""


@dataclass(frozen=True, slots=True)
class Selection:
    """Which messages of an inbox a page holds."""

    agent: str
    limit: int
    after: int | None = None
    """The page starts past the message with this number, in the page's own order."""
    newest_first: bool = False
    unread_only: bool = True
    id: bytes = b""
    conversation: str = ""

    @property
    def counts_shown_as_new(self) -> bool:
        """A wait with a cursor or an id ends at any matching message, even one that was shown."""
        return self.after is not None or bool(self.id)

    @property
    def takes_arrivals(self) -> bool:
        """Whether, once nothing matches, the next page holds only mail that arrives, in order."""
        return self.unread_only and not self.newest_first

    def is_in_conversation(self, id_: bytes, named: str) -> bool:
        """Takes a message's id, and the conversation that it names, if any."""
        if not self.conversation:
            return True
        return named == self.conversation if named else id_ == _as_id(self.conversation)


class Listed(NamedTuple):
    """A message as an inbox lists it. `mail` is the encoded `Mail`."""

    number: int
    header: Header
    origin: NodeKey
    mail: bytes
    stage: int
    status: AckStatus
    conflict: bool
    recipient_state: str | None
    deferrals: int

    def with_shown(self, ids: Collection[bytes]) -> "Listed":
        """Allows for the "shown" marks that the store does not have yet."""
        if self.stage == NEW and self.header.object_id in ids:
            return self._replace(stage=SHOWN, status=max(self.status, ACK_STATUS_SHOWN))
        return self


class Page(NamedTuple):
    listed: list[Listed]
    has_more: bool

    def with_shown(self, ids: Collection[bytes]) -> "Page":
        return Page([each.with_shown(ids) for each in self.listed], self.has_more) if ids else self


class Parent(NamedTuple):
    sender: str
    conversation: str
    depth: int


class Conversation(NamedTuple):
    name: str
    last_key: int
    received: int
    unread: int


class Progress(NamedTuple):
    status: int
    """The highest ack, from any host."""
    expired: bool
    erased: bool


class InboxQueries(Queries):
    async def page(self, select: Selection) -> Page:
        """A page is limited in bytes as well as in messages."""
        low, high = self._key_range(select.agent)
        if select.after is not None and select.newest_first:
            high = low + select.after - 1
        elif select.after is not None:
            low += select.after + 1
        order = "DESC" if select.newest_first else "ASC"
        picked = " UNION ALL ".join(_sources(select))
        named = (select.id or _as_id(select.conversation), select.conversation)
        rows = await self._fetch(
            f"{picked} ORDER BY key {order} LIMIT ?5", (low, high, *named, select.limit + 1)
        )
        page, taken = await self.by_keys([key for (key,) in rows[: select.limit]])
        return Page(page, taken < len(rows))

    async def batch(self, select: Selection) -> Page:
        """A page for a worker: unread mail by priority, without shown mail that was deferred."""
        bounds, wanted = self._key_range(select.agent), select.limit + 1
        stages = (f"stage = {NEW}", f"stage = {SHOWN} AND status < {ACK_STATUS_DEFERRED}")
        keys: list[int] = []
        for priority in sorted(PRIORITIES.values(), reverse=True):
            marked = [f"{NOT_PLAIN} AND policy = {policy}" for policy in POLICIES.values()]
            ranges = " UNION ALL ".join(
                f"SELECT key FROM {source} AND priority = {priority} AND {stage}"
                for source in (marked if priority else [UNREAD])
                for stage in stages
            )
            if room := wanted - len(keys):
                rows = await self._fetch(f"{ranges} ORDER BY 1 LIMIT ?3", (*bounds, room))
                keys += (key for (key,) in rows)
        page, taken = await self.by_keys(keys[: select.limit])
        return Page(page, taken < len(keys))

    async def by_keys(self, keys: list[int]) -> tuple[list[Listed], int]:
        """Reads as many keys as fit a page. Returns their undamaged messages, and how many fit."""
        sizes: dict[int, int] = {}
        for marks, chunk in in_lists(keys):
            sql = f"""SELECT m.key, coalesce(length(body), 0) FROM messages m
                      JOIN entries e ON e.key = m.entry WHERE m.key IN ({marks})"""
            sizes.update(await self._fetch(sql, chunk))
        totals = accumulate(sizes.get(key, 0) for key in keys)
        keys = keys[: sum(total <= limits.PAGE_BYTES for total in totals)]
        found = {}
        for marks, chunk in in_lists(keys):
            rows = await self._fetch(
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
                header = intact_header(entry, raw, checksum)
                if header is None or not matches_hash(header, body):
                    self._suspect(log, entry & LOW_MASK, entry & LOW_MASK)
                elif body and header.namespace == inbox_of(agent):
                    mail = body[SALT_BYTES:]
                    found[key] = Listed(key & LOW_MASK, header, origin_of(log), mail, *rest)
        return [found[key] for key in keys if key in found], len(keys)

    async def first_unshown(
        self, agent: str, conversation: str, shown: Collection[bytes]
    ) -> int | None:
        """`shown` has the ids that were shown, though the store does not know it yet."""
        low, high = self._key_range(agent)
        sql = """SELECT key, id FROM messages INDEXED BY messages_unread
                 WHERE stage = 0 AND stage < 2 AND key BETWEEN ?1 AND ?2
                 AND (?3 = '' OR conversation = ?3 OR (conversation IS NULL AND id = ?4))
                 ORDER BY key LIMIT ?5"""
        named = (conversation, _as_id(conversation))
        while rows := await self._fetch(sql, (low, high, *named, len(shown) + 1)):
            for key, id_ in rows:
                if id_ not in shown:
                    return int(key & LOW_MASK)
            if len(rows) <= len(shown):
                break
            low = rows[-1][0] + 1  # conflicting messages share an id, so more rows may follow
        return None

    async def unread_ids(self, agent: str, after: int, through: int) -> list[tuple[int, bytes]]:
        """Returns the next page of unread mail, as numbers and ids."""
        low, _ = self._key_range(agent)
        source = """SELECT key, id FROM messages INDEXED BY messages_unread
                    WHERE stage = {} AND stage < 2 AND key BETWEEN ?1 AND ?2"""
        sql = f"{source.format(NEW)} UNION ALL {source.format(SHOWN)} ORDER BY key LIMIT 8192"
        rows = await self._fetch(sql, (low + after + 1, low + through))
        return [(key - low, id_) for key, id_ in rows]

    async def kept_but_shown(self, agent: str, through: int) -> list[bytes]:
        """Mail that the agent saw before it was hidden for a catch-up. This scans the inbox."""
        low, _ = self._key_range(agent)
        sql = f"SELECT id FROM messages WHERE key BETWEEN ? AND ? AND stage = {KEPT + SHOWN}"
        return [id_ for (id_,) in await self._fetch(sql, (low, low + through))]

    async def statuses(self, agent: str, ids: Sequence[bytes]) -> dict[bytes, int]:
        """The ack status of each of these messages that is in the agent's inbox."""
        found: dict[bytes, int] = {}
        keys = self._key_range(agent)
        for marks, chunk in in_lists(ids):
            sql = f"""SELECT id, status FROM messages INDEXED BY messages_by_id
                      WHERE key BETWEEN ? AND ? AND id IN ({marks})"""
            asked = (sql, (*keys, *chunk))
            found.update(
                self._look_up(*asked) if len(ids) <= _FEW_IDS else await self._fetch(*asked)
            )
        return found

    async def progress(self, agent: str, id_: bytes) -> Progress:
        sql = f"""SELECT (SELECT coalesce(max(status), 0) FROM acks JOIN inboxes i ON i.id = inbox
                          WHERE acks.id = ?1 AND agent = ?2),
                      EXISTS (SELECT 1 FROM messages WHERE id = ?1 AND stage = {EXPIRED}),
                      EXISTS (SELECT 1 FROM erasures WHERE id = ?1)"""
        return Progress(*(await self._fetch(sql, (id_, agent)))[0])

    async def conversations(self, agent: str, before: int | None, limit: int) -> list[Conversation]:
        """The conversations whose last message number is below `before`, the latest first."""
        low, high = self._key_range(agent)
        last = high if before is None else low + min(before, LOW_MASK) - 1
        newest = "SELECT coalesce(max(key), 0) FROM messages WHERE key BETWEEN ? AND ?"
        ends = f"""SELECT name, last FROM (
                       SELECT {_CONVERSATION} AS name, max(key) AS last FROM messages
                       WHERE key BETWEEN ?1 AND ?2 GROUP BY 1
                   ) WHERE NOT EXISTS (
                       SELECT 1 FROM messages INDEXED BY messages_by_conversation
                       WHERE conversation = name AND key > last AND key <= ?3
                   ) ORDER BY last DESC LIMIT ?4"""
        found: list[Conversation] = []
        while len(found) < limit and (last := (await self._fetch(newest, (low, last)))[0][0]):
            first = max(last - _SCAN_ROWS, low)
            for name, key in await self._fetch(ends, (first, last, high, limit - len(found))):
                [(received, unread)] = await self._fetch(_COUNTS, (low, high, name, _as_id(name)))
                found.append(Conversation(name, key, received, int(unread)))
            last = first - 1
        return found

    async def conversation(self, agent: str, name: str, after: Place, limit: int) -> list[Place]:
        """What the agent has received or sent in a conversation, ordered by timestamp."""
        low, high = self._key_range(agent)
        named = """SELECT clock, key FROM messages INDEXED BY messages_in_thread
                   WHERE conversation = ? AND (clock, key) > (?, ?)
                   AND (sender = ? OR +key BETWEEN ? AND ?) ORDER BY clock, key LIMIT ?"""
        found = await self._fetch(named, (name, *after, agent, low, high, limit))
        opening = f"""SELECT m.key, entry, {HEADER} FROM messages m INDEXED BY messages_by_id
                      JOIN entries e ON e.key = entry WHERE id = ? AND conversation IS NULL"""
        for key, *stored in await self._fetch(opening, (_as_id(name),)):
            header = intact_header(*stored)
            if header and (header.sender == agent or low <= key <= high):
                found.append((header.clock, key))
        return sorted(place for place in found if place > after)[:limit]

    # These index lookups are synchronous, because they cost less than a thread switch.

    def id_at(self, agent: str, number: int) -> bytes | None:
        sql = f"SELECT id FROM messages WHERE key = ({INBOX_ID}) << {LOW_BITS} | ?"
        return next((id_ for (id_,) in self._look_up(sql, (agent, number))), None)

    def contents(self, ids: Sequence[bytes]) -> dict[bytes, set[bytes | str]]:
        """For each id, one set with its contents' digests (bytes) and who has acked it (str)."""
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
            for id_, content in self._look_up(sql, chunk):
                found[id_].add(content)
        return found

    def parent(self, agent: str, id_: bytes) -> Parent | None:
        """What a reply inherits from this message, if it is in the agent's inbox."""
        sql = f"""SELECT conversation, depth, entry, {HEADER} FROM messages m
                  JOIN entries e ON e.key = entry JOIN inboxes i ON i.id = m.key >> {LOW_BITS}
                  WHERE m.id = ? AND agent = ?"""
        for conversation, depth, *stored in self._look_up(sql, (id_, agent)):
            if header := intact_header(*stored):
                return Parent(header.sender, conversation or id_.hex(), depth)
        return None

    def last_depth(self, agent: str, conversation: str) -> int | None:
        """The depth of the conversation's newest message in the agent's inbox."""
        select = Selection(agent, 1, unread_only=False, conversation=conversation)
        sources = " UNION ALL ".join(_sources(select))
        sql = f"SELECT depth FROM ({sources} ORDER BY key DESC LIMIT 1) JOIN messages USING (key)"
        rows = self._look_up(sql, (*self._key_range(agent), _as_id(conversation), conversation))
        return rows[0][0] if rows else None

    def catch_up(self) -> tuple[Backlog | None, bool]:
        """The backlog of a catch-up that has not ended, and whether the store was restored."""
        try:
            return read_backlog(self._db), is_restored(self._db)
        except sqlite3.Error as fault:
            raise read_failed(fault) from None

    def _key_range(self, agent: str) -> tuple[int, int]:
        return keys_in(self._look_up(INBOX_ID, (agent,)))


def _sources(select: Selection) -> list[str]:
    """SELECTs whose union is the selection. Each reads one range of an index, in key order."""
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


def _as_id(conversation: str) -> bytes:
    """An unnamed conversation goes by its first message's id. Returns that id, or nothing."""
    try:
        return bytes.fromhex(conversation)
    except ValueError:
        return b""
