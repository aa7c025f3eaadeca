"""Keeps unread mail back (hides it) during a catch-up, because its ack may be yet to arrive.

Such a message has `KEPT` added to its stage, so it is in no count, index or page of unread mail.
`features/mail/catch_up.py` decides what is backlog, and when the catch-up is over.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from meshnode.features.mail.backlog import Backlog
from meshnode.features.mail.tables.inboxes import KEPT, NEW, SHOWN, InboxTables, MailChanges, _Inbox
from meshnode.model import limits
from meshnode.model.mail import InboxCounts
from meshnode.record.kinds import Transaction
from meshnode.record.sqlite.database import (
    LOW_BITS,
    LOW_MASK,
    Row,
    in_lists,
    key_range,
    trust_epoch,
)

RELEASE_ROWS = 2000
RELEASE_BYTES = 8 * limits.MIB
"""A commit reads each message that it releases, so these limit how long other writes wait."""


@dataclass(slots=True)
class _Kept:
    """The kept mail of one inbox."""

    count: int
    first_key: int
    """No kept message has a lower key."""
    is_overtaken: bool
    """Later mail has been readable, so a cursor may have passed the kept mail's numbers."""


class Inboxes(InboxTables):
    """The inboxes, which can keep mail back until a catch-up is over."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        self._backlog = read_backlog(tx.db)
        """The entries that the catch-up has to fetch. Mail is kept back only while this is set."""
        self._kept: dict[_Inbox, _Kept] = {}
        self._released: set[int] = set()
        """The keys of the messages that this commit releases."""
        if self._backlog:
            sql = f"""SELECT count(*), min(key) FROM messages WHERE stage >= {KEPT}
                      GROUP BY key >> {LOW_BITS}"""
            for count, key in tx.db.execute(sql):
                self._kept[self._by_id[key >> LOW_BITS]] = _Kept(count, key, is_overtaken=True)

    def note_backlog(self, backlog: Backlog) -> None:
        """From here on, keep back the unread mail that the entries of this backlog bring."""
        self._db.execute("REPLACE INTO meta VALUES ('backlog', ?)", (backlog.to_bytes(),))
        self._backlog = backlog

    def keep(self, agent: str, through: int = LOW_MASK) -> None:
        """Keep back the agent's unread mail, up to the message with the number `through`."""
        if self._backlog and (inbox := self._by_agent.get(agent)) and inbox.unread:
            low, _ = key_range(inbox.id)
            sql = """SELECT key, id FROM messages INDEXED BY messages_unread
                     WHERE stage IN (0, 1) AND stage < 2 AND key BETWEEN ? AND ?"""
            if rows := self._db.execute(sql, (low, low + through)).fetchall():
                self._keep(inbox, rows).is_overtaken |= inbox.unread > 0

    def release(self) -> bool:
        """Make some kept mail readable. Returns True once none is left, which ends the backlog."""
        sql = f"""SELECT m.key, id, expires_at_ms, coalesce(length(body), 0) FROM messages m
                  LEFT JOIN entries e ON e.key = entry
                  WHERE m.key BETWEEN ? AND ? AND stage IN ({KEPT + NEW}, {KEPT + SHOWN})
                  ORDER BY m.key LIMIT ?"""
        rows_left, bytes_left = RELEASE_ROWS, RELEASE_BYTES
        for inbox, kept in list(self._kept.items()):
            _, high = key_range(inbox.id)
            rows = []
            for row in self._db.execute(sql, (kept.first_key, high, rows_left)).fetchall():
                if bytes_left <= 0:
                    break
                rows.append(row[:-1])
                rows_left, bytes_left = rows_left - 1, bytes_left - row[-1]
            self._release(inbox, kept, rows)
            if rows_left <= 0 or bytes_left <= 0:
                return False
            del self._kept[inbox]
        self._db.execute("DELETE FROM meta WHERE name = 'backlog'")
        trust_epoch(self._db, replace=True)
        self._backlog = None
        return True

    def _on_agent_local(self, agent: str, record: int) -> None:
        self.keep(agent)
        super()._on_agent_local(agent, record)

    def flush(self) -> None:
        if self._backlog:
            goals, rows = self._backlog.goals, defaultdict(list)
            for key, arrival in self._arrived.items():
                if arrival.position <= goals.get(arrival.log, 0) and key not in self._released:
                    rows[self._by_id[key >> LOW_BITS]].append((key, arrival.message_id))
                    self._tx.changes.of(MailChanges).kept.append(arrival)
            for inbox, found in rows.items():
                self._keep(inbox, found)
            for key in self._arrived.keys() - self._released:
                if kept := self._kept.get(self._by_id[key >> LOW_BITS]):
                    kept.is_overtaken = True
        self._released.clear()
        super().flush()

    def _counts(self, inbox: _Inbox) -> InboxCounts:
        kept = self._kept.get(inbox)
        return InboxCounts(inbox.high_watermark, inbox.unread, kept.count if kept else 0)

    def _keep(self, inbox: _Inbox, rows: Sequence[tuple[int, bytes]]) -> _Kept:
        keys = [key for key, _ in rows]
        kept = self._kept.setdefault(inbox, _Kept(0, keys[0], is_overtaken=False))
        kept.first_key = min(kept.first_key, *keys)
        for marks, chunk in in_lists(keys):
            sql = f"UPDATE messages SET stage = stage + {KEPT} WHERE key IN ({marks})"
            self._db.execute(sql, chunk)
        for key, id_ in rows:
            self._count(inbox, key, id_, NEW, KEPT)
        return kept

    def _release(self, inbox: _Inbox, kept: _Kept, rows: Sequence[Row]) -> None:
        """A row is a key, an id and an expiry. Overtaken mail is renumbered, past every cursor."""
        low, _ = key_range(inbox.id)
        moves = []
        for key, id_, _ in rows:
            kept.first_key = new_key = key
            if kept.is_overtaken:
                inbox.high_watermark += 1
                new_key = low + inbox.high_watermark
            moves.append((new_key, key))
            self._released.add(new_key)
            self._count(inbox, new_key, id_, KEPT, NEW)
        update = f"UPDATE messages SET stage = stage - {KEPT}"
        if kept.is_overtaken:
            self._db.executemany(f"{update}, key = ? WHERE key = ?", moves)
        elif rows:
            sql = f"{update} WHERE key BETWEEN ? AND ? AND stage >= {KEPT}"
            self._db.execute(sql, (rows[0][0], rows[-1][0]))
        self._announce_again(inbox, [key for key, _ in moves], None)
        self._restage(inbox, [id_ for _, id_, expiry in rows if expiry])

    def _count(self, inbox: _Inbox, key: int, id_: bytes, before: int, after: int) -> None:
        super()._count(inbox, key, id_, before, after)
        if change := (after >= KEPT) - (before >= KEPT):
            self._kept[inbox].count += change


def read_backlog(db: sqlite3.Connection) -> Backlog | None:
    """The backlog of a catch-up that has not ended, if there is one."""
    row = db.execute("SELECT value FROM meta WHERE name = 'backlog'").fetchone()
    return Backlog.from_bytes(row[0]) if row else None
