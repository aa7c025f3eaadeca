"""Derives the inboxes from the logs: one numbered row for each message, with its highest ack.

A message with such a row is "listed". Other entries that carry the same message are its "repeats".
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from meshnode.features.agents.kinds import AgentStates, AgentTables
from meshnode.features.mail.tables.known_ids import KnownIds
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES, content_digest
from meshnode.model.mail import POLICY_NAMES, PRIORITY_NAMES, Arrival, InboxCounts
from meshnode.model.names import INBOX_PREFIX, KEY_BYTES
from meshnode.model.times import LATEST_US
from meshnode.record.changes import Cache, Changes
from meshnode.record.integrity import HEADER, PLAIN_BODY, intact_header, matches_hash
from meshnode.record.kinds import Admitted, Tables, Transaction
from meshnode.record.logs import Log
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Row, in_lists, insert, key_range
from meshnode.record.trusted_clock import UNSET_BEFORE_MS, stamp
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, ACK_STATUS_SHOWN, Header, Mail

NEW, SHOWN, ACKED, EXPIRED = range(4)
"""The stages of a message. It is unread in the first two."""
KEPT = 4
"""Added to NEW or SHOWN while a catch-up keeps the message back (hides it). See `catch_up.py`."""
INBOX_ID = "SELECT id FROM inboxes WHERE agent = ?"

_UNREADABLE = Header(clock=LATEST_US + 1)
"""Replaces a damaged header in `_choose_entry`. It sorts last, and has no expiry."""


Fresh = tuple[Admitted, str | None]
"""A message's entry, and its recipient's state when it arrived."""


@dataclass(slots=True)
class MailChanges:
    """What one commit changed in the inboxes."""

    arrivals: list[Arrival] = field(default_factory=list)
    fresh: dict[bytes, Fresh] = field(default_factory=dict)
    """By id: messages for this node's agents of which the store knows nothing but this entry."""
    kept: list[Arrival] = field(default_factory=list)
    """Mail that a catch-up keeps back. If it stays unread, a later commit has it in `arrivals`."""
    withdrawn: list[tuple[str, bytes]] = field(default_factory=list)
    """Recipient and id of messages for this node's agents that ceased to be unread.

    Apply these before `arrivals`, which are all unread at the end of the commit.
    """
    restaged: list[bytes] = field(default_factory=list)
    """Ids of messages, in any inbox, that were shown or acked on any host, or have expired."""
    inboxes: dict[str, InboxCounts] = field(default_factory=dict)
    expiry_ms: int | None = None
    """The earliest expiry among the unread messages that were added or changed."""


class InboxCache(dict[str, InboxCounts], Cache):
    """The counts of every inbox, by agent."""

    def follow(self, changes: Changes) -> None:
        if changed := changes.get(MailChanges):
            self.update(changed.inboxes)


@dataclass(eq=False, slots=True)
class _Inbox:
    id: int
    agent: str
    high_watermark: int = 0
    unread: int = 0


def keys_in(found: list[Row]) -> tuple[int, int]:
    """The lowest and highest key of an inbox's messages, given the result of `INBOX_ID`."""
    return key_range(found[0][0] if found else 0)


def _stage(status: int, expires_at_ms: int | None, now_ms: int, shown: bool = False) -> int:
    if status >= ACK_STATUS_READ:
        return ACKED
    if expires_at_ms and expires_at_ms <= now_ms:
        return EXPIRED
    return SHOWN if shown else NEW


def _wake_fields(header: Header, mail: Mail) -> tuple[int, int, int]:
    """The interrupt policy, priority and reply depth. An unknown value counts as the default."""
    policy, priority = mail.interrupt_policy, mail.priority
    return (
        policy if policy in POLICY_NAMES else 0,
        priority if priority in PRIORITY_NAMES else 0,
        header.depth,
    )


def _arrival(agent: str, key: int, header: Header, mail: Mail, log: Log, entry: int) -> Arrival:
    digest = hashlib.sha256(mail.payload.encode()).digest()
    id_, sender, policy = header.object_id, header.sender, mail.interrupt_policy
    number, position = key & LOW_MASK, entry - log.base
    return Arrival(agent, number, id_, sender, digest, policy, log.name, position, header.depth)


class InboxTables(Tables):
    """Use its subclass `Inboxes`, which adds the handling of a catch-up."""

    by_entry = ("acks",)
    derived = listing = ("messages", "repeats")
    checks: ClassVar[Mapping[str, str]] = {
        "messages whose state does not follow from their acks": f"""
            SELECT count(*) FROM messages m
            WHERE stage NOT BETWEEN {NEW} AND {KEPT + SHOWN}
            OR (stage = {ACKED}) != (status >= {ACK_STATUS_READ})
            OR status != (SELECT coalesce(max(status), 0) FROM acks
                          WHERE id = m.id AND inbox = m.key >> {LOW_BITS})""",
        "inboxes whose counts do not match their messages": f"""
            SELECT count(*) FROM inboxes i WHERE EXISTS (
                SELECT 1 FROM (SELECT total(stage < {ACKED}) AS found, max(key) & {LOW_MASK} AS last
                    FROM messages WHERE key BETWEEN i.id << {LOW_BITS}
                    AND i.id << {LOW_BITS} | {LOW_MASK})
                WHERE found != i.unread OR last > i.high_watermark)""",
    }

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        db, agents = tx.db, tx.tables(AgentTables)
        agents.before_local.append(self._on_agent_local)
        self._local_agents = agents.local
        self._states = tx.cache(AgentStates)
        self._by_id = {row[0]: _Inbox(*row) for row in db.execute("SELECT * FROM inboxes")}
        self._by_agent = {inbox.agent: inbox for inbox in self._by_id.values()}
        self._touched: set[_Inbox] = set()
        self._arrived: dict[int, Arrival] = {}
        """By key: the messages that arrived in this commit and are still unread."""
        self._withdrawn: dict[int, tuple[str, bytes]] = {}
        """By key: the messages that were unread before this commit, and are not any more."""
        self._unannounced: set[int] = set()
        """Keys of messages that woke nobody, because their entry turned out to be damaged."""
        self.known_ids = KnownIds(db)

    def fill_caches(self) -> None:
        self._tx.cache(InboxCache).update({a: self._counts(i) for a, i in self._by_agent.items()})

    def add_messages(self, log: Log, messages: Sequence[Admitted], are_new: bool) -> None:
        now_ms, changes = self._tx.now_ms, self._tx.changes.of(MailChanges)
        ids = [each.header.object_id for each in messages]
        self.known_ids.add(ids)
        listed, acked = (set(), {}) if are_new else self._listed_and_acked(ids)
        fresh = changes.fresh
        if not (are_new and len(set(ids)) == len(ids)):
            changes.fresh.clear()
            fresh = {}
        # Binding a column costs more than storing it, so most rows leave out the default columns.
        plain: list[Row] = []
        rows: list[Row] = []
        repeats: list[Row] = []
        inboxes: dict[str, _Inbox] = {}
        settled_ms = None
        for id_, each in zip(ids, messages, strict=True):
            entry, header, mail = each.entry, each.header, each.content
            content, namespace = content_digest(each.body), header.namespace
            if (id_, content) in listed:
                repeats.append((id_, entry, content))
                continue
            listed.add((id_, content))
            if (inbox := inboxes.get(namespace)) is None:
                inbox = inboxes[namespace] = self._inbox(namespace[len(INBOX_PREFIX) :])
            inbox.high_watermark += 1
            key = inbox.id << LOW_BITS | inbox.high_watermark
            status = acked.get((id_, inbox.id), 0) if acked else 0
            expires_at_ms, conversation = header.expires_at_ms or None, mail.conversation_id or None
            state = self._states.get(inbox.agent)
            marked = mail.interrupt_policy or mail.priority or header.depth
            if status or expires_at_ms or conversation or marked:
                stage = _stage(status, expires_at_ms, now_ms)
                if stage != NEW:
                    settled_ms = settled_ms or stamp(self._db, now_ms)
                rest = (expires_at_ms, conversation, None if stage == NEW else settled_ms)
                notes = (*_wake_fields(header, mail), state, None)
                in_thread = (header.clock, header.sender) if conversation else (None, None)
                rows.append((key, id_, content, entry, stage, status, *rest, *in_thread, *notes))
                if stage != NEW:
                    continue
            else:
                plain.append((key, id_, content, entry, state))
            inbox.unread += 1
            if expires_at_ms:
                changes.expiry_ms = min(changes.expiry_ms or expires_at_ms, expires_at_ms)
            if inbox.agent in self._local_agents:
                self._arrived[key] = _arrival(inbox.agent, key, header, mail, log, entry)
                fresh[id_] = (each, state)
        insert(self._db, "messages (key, id, content, entry, recipient_state)", plain)
        insert(self._db, "messages", rows)
        insert(self._db, "repeats", repeats)
        for id_, content in dict.fromkeys((id_, content) for id_, _, content in repeats):
            self._choose_entry(id_, content, None)

    def _on_agent_local(self, agent: str, record: int) -> None:
        """The entry `record` registers the agent on this node, so its waiting mail arrives."""
        if inbox := self._by_agent.get(agent):
            sql = """SELECT key FROM messages INDEXED BY messages_unread
                     WHERE stage = 0 AND stage < 2 AND key BETWEEN ? AND ? ORDER BY key"""
            for (key,) in self._db.execute(sql, key_range(inbox.id)).fetchall():
                self._arrive_late(agent, key, record)

    def retract_message(self, entry: int, header: Header, body: bytes) -> None:
        self._choose_entry(header.object_id, content_digest(body), entry)

    def on_damaged(self, entry: int) -> None:
        """Retract a message whose entry cannot be read. Without its id, this scans the tables."""
        sql = """SELECT id, content FROM messages WHERE entry = ?1
                 UNION SELECT id, content FROM repeats WHERE entry = ?1"""
        for id_, content in self._db.execute(sql, (entry,)).fetchall():
            self._choose_entry(id_, content, entry)

    def add_ack(self, entry: int, header: Header, own: bool) -> None:
        inbox, ids = self._inbox(header.sender), sorted(set(header.acked_ids))
        self.known_ids.add(ids)
        insert(self._db, "acks", [(id_, entry, inbox.id, header.ack_status) for id_ in ids])
        shown_here = own and header.ack_status == ACK_STATUS_SHOWN
        # If the clock has gone back, this may find that an expired message is unread again.
        self._announce_again(inbox, self._restage(inbox, ids, shown_here), entry)

    def retract_ack(self, entry: int, header: Header) -> None:
        ids = sorted(set(header.acked_ids))
        self._db.executemany(
            "DELETE FROM acks WHERE id = ? AND entry = ?", [(i, entry) for i in ids]
        )
        inbox = self._inbox(header.sender)
        self._announce_again(inbox, self._restage(inbox, ids), entry)

    def on_orphaned(self, first: int, last: int) -> dict[int, tuple[bytes, bytes]]:
        acks = f"acks WHERE entry BETWEEN {first} AND {last}"
        acked = self._db.execute(f"SELECT inbox, id FROM {acks}").fetchall()
        self._db.execute(f"DELETE FROM {acks}")
        self._restage_all(acked)
        return {}

    def expire(self) -> int | None:
        """Expire what is due, and undo that if the clock went back. Returns the next expiry."""
        select = f"SELECT key >> {LOW_BITS}, id FROM messages INDEXED BY messages_by_expiry"
        due = f"""{select} WHERE stage IN (0, 1) AND expires_at_ms <= ?1
                  UNION ALL {select} WHERE stage = 3 AND expires_at_ms > ?1 AND ?2"""
        now_ms = self._tx.now_ms
        self._restage_all(self._db.execute(due, (now_ms, now_ms >= UNSET_BEFORE_MS)).fetchall())
        soonest = """SELECT min(expires_at_ms) FROM messages INDEXED BY messages_by_expiry
                     WHERE stage = ? AND expires_at_ms IS NOT NULL"""
        times = (self._db.execute(soonest, (stage,)).fetchone()[0] for stage in (NEW, SHOWN))
        return min(filter(None, times), default=None)

    def flush(self) -> None:
        if not (self._touched or self._arrived or self._withdrawn):
            return
        changes = self._tx.changes.of(MailChanges)
        for inbox in self._touched:
            sql = "UPDATE inboxes SET high_watermark = ?, unread = ? WHERE id = ?"
            self._db.execute(sql, (inbox.high_watermark, inbox.unread, inbox.id))
            changes.inboxes[inbox.agent] = self._counts(inbox)
        self._touched.clear()
        changes.arrivals, self._arrived = list(self._arrived.values()), {}
        changes.withdrawn, self._withdrawn = list(self._withdrawn.values()), {}

    def before_replay(self) -> None:
        self._db.execute("DELETE FROM inboxes WHERE id NOT IN (SELECT inbox FROM acks)")
        self._db.execute("UPDATE inboxes SET high_watermark = 0, unread = 0")

    def after_replay(self) -> None:
        """Reapply this node's "shown" acks, since any replayed before their mail did nothing."""
        sql = f"""UPDATE messages SET stage = {SHOWN} WHERE stage = {NEW} AND EXISTS (
                      SELECT 1 FROM acks JOIN logs ON logs.id = acks.entry >> {LOW_BITS}
                      WHERE acks.id = messages.id AND inbox = messages.key >> {LOW_BITS}
                      AND acks.status = {ACK_STATUS_SHOWN} AND substr(name, 1, {KEY_BYTES}) = ?)"""
        self._db.execute(sql, (self._tx.me,))

    def _counts(self, inbox: _Inbox) -> InboxCounts:
        return InboxCounts(inbox.high_watermark, inbox.unread)

    def _inbox(self, agent: str) -> _Inbox:
        inbox = self._by_agent.get(agent)
        if inbox is None:
            id_ = self._db.execute("INSERT INTO inboxes VALUES (NULL, ?, 0, 0)", (agent,)).lastrowid
            assert id_ is not None
            inbox = self._by_agent[agent] = self._by_id[id_] = _Inbox(id_, agent)
        self._touched.add(inbox)
        return inbox

    def _listed_and_acked(self, ids: list[bytes]) -> tuple[set[Row], dict[Row, int]]:
        """The (id, content) pairs that are listed, and the highest ack for each (id, inbox)."""
        listed: set[Row] = set()
        acked: dict[Row, int] = {}
        for marks, chunk in in_lists(ids):
            sql = f"SELECT id, content FROM messages WHERE id IN ({marks})"
            listed.update(self._db.execute(sql, chunk))
            sql = f"SELECT id, inbox, status FROM acks WHERE id IN ({marks})"
            for id_, inbox, status in self._db.execute(sql, chunk):
                acked[id_, inbox] = max(status, acked.get((id_, inbox), 0))
        return listed, acked

    def _choose_entry(self, id_: bytes, content: bytes, without: int | None) -> None:
        """List a message under the earliest entry that carries it, so that all nodes agree.

        The entry `without` no longer counts. If no other is left, the message is removed.
        """
        db, message = self._db, (id_, content)
        self._tx.changes.of(MailChanges).fresh.pop(id_, None)
        sql = "SELECT key, entry, stage FROM messages WHERE id = ? AND content = ?"
        key, listed, stage = db.execute(sql, message).fetchone()
        inbox = self._inbox(self._by_id[key >> LOW_BITS].agent)
        db.execute("INSERT INTO repeats VALUES (?, ?, ?)", (id_, listed, content))
        db.execute("DELETE FROM repeats WHERE id = ? AND entry = ?", (id_, without))
        sql = f"""SELECT entry, {HEADER} FROM repeats LEFT JOIN entries ON key = entry
                  WHERE id = ? AND content = ?"""
        headers = {row[0]: intact_header(*row) or _UNREADABLE for row in db.execute(sql, message)}
        if not headers:
            db.execute("DELETE FROM messages WHERE key = ?", (key,))
            self._count(inbox, key, id_, stage, ACKED)
            return
        first = min(headers, key=lambda e: (headers[e].clock, self._tx.logs.of_entry(e).name, e))
        db.execute("DELETE FROM repeats WHERE id = ? AND entry = ?", (id_, first))
        if first != listed:
            sql = """UPDATE messages SET entry = ?, expires_at_ms = ?,
                     clock = CASE WHEN conversation IS NOT NULL THEN ? END WHERE key = ?"""
            header = headers[first]
            db.execute(sql, (first, header.expires_at_ms or None, header.clock, key))
            self._announce_again(inbox, self._restage(inbox, [id_]), first)
            if key in self._unannounced:
                self._arrive_late(inbox.agent, key, first)

    def _restage(self, inbox: _Inbox, ids: Sequence[bytes], show: bool = False) -> list[int]:
        """Update the stages of these messages. Returns the keys of those that are unread again."""
        now_ms, changes, revived = self._tx.now_ms, self._tx.changes.of(MailChanges), []
        updates: dict[tuple[int, int], list[int]] = defaultdict(list)
        for key, id_, stage, status, expires_at_ms, highest in self._rows_with_acks(inbox, ids):
            new_stage = _stage(highest, expires_at_ms, now_ms, show or stage % KEPT == SHOWN)
            if stage >= KEPT and new_stage < ACKED:
                new_stage += KEPT
            if (new_stage, highest) != (stage, status):
                updates[new_stage, highest].append(key)
                changes.restaged.append(id_)
                changes.fresh.pop(id_, None)
                self._count(inbox, key, id_, stage, new_stage)
                if new_stage < ACKED <= stage:
                    revived.append(key)
            if expires_at_ms and new_stage < ACKED:
                changes.expiry_ms = min(changes.expiry_ms or expires_at_ms, expires_at_ms)
        for change, keys in updates.items():
            for marks, chunk in in_lists(keys):
                sql = f"""UPDATE messages SET stage = ?1, status = ?2, settled_at_ms =
                          CASE WHEN ?1 IN ({ACKED}, {EXPIRED}) THEN coalesce(settled_at_ms, ?3) END
                          WHERE key IN ({marks})"""
                self._db.execute(sql, (*change, stamp(self._db, now_ms), *chunk))
        return sorted(revived)

    def _restage_all(self, messages: Iterable[Row]) -> None:
        """Update the stages of messages that are given as (inbox id, message id)."""
        by_inbox: dict[_Inbox, list[bytes]] = defaultdict(list)
        for inbox_id, id_ in messages:
            by_inbox[self._by_id[inbox_id]].append(id_)
        for inbox, ids in by_inbox.items():
            self._announce_again(inbox, self._restage(inbox, ids), None)

    def _announce_again(self, inbox: _Inbox, keys: list[int], cause: int | None) -> None:
        if inbox.agent in self._local_agents:
            for key in keys:
                # If it was withdrawn in this same commit, just cancel that: nobody has been told.
                if not self._withdrawn.pop(key, None):
                    self._arrive_late(inbox.agent, key, cause)

    def _arrive_late(self, agent: str, key: int, cause: int | None) -> None:
        """Report the arrival of a message that was listed earlier.

        The arrival gets the log position of `cause`. A catch-up keeps it back if that is backlog.
        """
        sql = f"""SELECT stage, {PLAIN_BODY}, entry, {HEADER} FROM messages m
                  LEFT JOIN entries e ON e.key = entry WHERE m.key = ?"""
        stage, body, *stored = self._db.execute(sql, (key,)).fetchone()
        header, cause = intact_header(*stored), cause or stored[0]
        if not (header and matches_hash(header, body)):
            self._unannounced.add(key)
            entry = stored[0]
            self._tx.changes.suspects.append((self._tx.logs.of_entry(entry).name, entry & LOW_MASK))
        elif not body:
            self._unannounced.add(key)
        elif stage < ACKED:
            self._unannounced.discard(key)
            mail, log = decode(Mail, body[SALT_BYTES:]), self._tx.logs.of_entry(cause)
            self._arrived[key] = _arrival(agent, key, header, mail, log, cause)

    def _rows_with_acks(self, inbox: _Inbox, ids: Sequence[bytes]) -> Iterable[Row]:
        rows: list[Row] = []
        for marks, chunk in in_lists(sorted(set(ids))):
            sql = f"""SELECT key, id, stage, status, expires_at_ms FROM messages
                      WHERE key >> {LOW_BITS} = ? AND id IN ({marks})"""
            rows += self._db.execute(sql, (inbox.id, *chunk))
        highest: dict[bytes, int] = {}
        for marks, chunk in in_lists(sorted({row[1] for row in rows})):
            sql = f"""SELECT id, max(status) FROM acks
                      WHERE inbox = ? AND id IN ({marks}) GROUP BY id"""
            highest.update(self._db.execute(sql, (inbox.id, *chunk)))
        return [(*row, highest.get(row[1], 0)) for row in rows]

    def _count(self, inbox: _Inbox, key: int, id_: bytes, before: int, after: int) -> None:
        """Update the unread count for a change of stage, and note a withdrawal if it is one."""
        change = (after < ACKED) - (before < ACKED)
        inbox.unread += change
        self._touched.add(inbox)
        if change < 0 and inbox.agent in self._local_agents and not self._arrived.pop(key, None):
            self._withdrawn[key] = (inbox.agent, id_)
