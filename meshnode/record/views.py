"""Carries admitted entries into and out of the views."""

import sqlite3
from collections.abc import Iterable, Mapping

from meshnode.features.agents.tables import AgentView
from meshnode.features.mail.tables.catch_up import KeepingInboxView
from meshnode.features.mail.tables.inboxes import Letter
from meshnode.features.memory.tables.tombstones import Tombstones
from meshnode.features.memory.tables.versions import MemoryView
from meshnode.model.names import NodeKey, origin_of
from meshnode.record.admitted import Admitted
from meshnode.record.changes import Changes
from meshnode.record.logs import Log, Logs
from meshnode.record.sqlite.database import Row, insert
from meshnode.wire.v1.log_pb2 import (
    KIND_ACK,
    KIND_AGENT,
    KIND_MEMORY,
    KIND_MEMORY_DELETE,
    KIND_MESSAGE,
    AgentRecord,
    Header,
    Mail,
)


class Views:
    def __init__(
        self, db: sqlite3.Connection, logs: Logs, me: NodeKey, states: Mapping[str, str]
    ) -> None:
        self._db = db
        self.me = me
        self.agents = AgentView(db, me)
        self.inboxes = KeepingInboxView(db, logs, self.agents.local, states)
        self.memories = MemoryView(db, logs)
        self.tombstones = Tombstones(db, self.memories)

    def add(self, log: Log, entries: Iterable[Admitted], now_ms: int, changes: Changes) -> None:
        """Entries of one log, in order. Those without their bodies are noted as missing."""
        origin = origin_of(log.name)
        letters: list[Letter] = []
        versions: list[Admitted] = []
        missing: list[Row] = []
        for each in entries:
            entry, header, body, content = each.entry, each.header, each.body, each.content
            if isinstance(content, Mail):
                letters.append((entry, header, body, content))
            elif header.kind == KIND_ACK:
                self.inboxes.add_ack(entry, header, origin == self.me, now_ms, changes)
            elif isinstance(content, AgentRecord):
                if origin == self.me and header.sender not in self.agents.local:
                    self.inboxes.announce(header.sender, entry)
                self.agents.add(entry, header.sender, origin, content)
            elif header.kind == KIND_MEMORY:
                versions.append(each)
            elif header.kind == KIND_MEMORY_DELETE:
                self.tombstones.add(entry, header, changes)
            elif not body:
                missing.append((self._missing_under(log, header), entry))
        if versions:
            versions = self.tombstones.spare(versions, changes)
            self.memories.add(versions)
            wanted = (each for each in versions if not (each.body or each.erased))
            missing += ((self._missing_under(log, each.header), each.entry) for each in wanted)
        if letters:
            self.inboxes.add_letters(log, letters, now_ms, changes)
        insert(self._db, "missing", missing)

    def retract(
        self, log: Log, entry: int, header: Header, body: bytes, now_ms: int, changes: Changes
    ) -> None:
        """Undo `add`, for an entry as it was then."""
        if header.kind == KIND_AGENT:
            self.agents.retract(entry, header.sender)  # its record outlasts damage to its body
        elif header.kind == KIND_MEMORY:
            self.memories.retract(entry)
        if header.kind == KIND_ACK:
            self.inboxes.retract_ack(entry, header, now_ms, changes)
        elif header.kind == KIND_MEMORY_DELETE:
            self.tombstones.retract(entry)
        elif not body:
            row = (self._missing_under(log, header), entry)
            self._db.execute("DELETE FROM missing WHERE namespace = ? AND entry = ?", row)
            self._db.execute("DELETE FROM erased_at WHERE entry = ?", (entry,))
        elif header.kind == KIND_MESSAGE:
            self.inboxes.retract_letter(entry, header, body, now_ms, changes)

    def retract_span(self, span: tuple[int, int]) -> None:
        """Entries that leave their log. None is admitted, but a damaged one has kept its effect."""
        for table, view in (("versions", self.memories), ("deletes", self.tombstones)):
            sql = f"SELECT entry FROM {table} WHERE entry BETWEEN ? AND ?"
            for (entry,) in self._db.execute(sql, span).fetchall():
                view.retract(entry)

    def flush(self, changes: Changes) -> None:
        self.inboxes.flush(changes)
        self.memories.flush(changes)
        changes.agents = self.agents.take_changes()

    def _missing_under(self, log: Log, header: Header) -> str:
        return "" if origin_of(log.name) == self.me else header.namespace
