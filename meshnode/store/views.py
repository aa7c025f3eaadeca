"""Checks an entry's body, and carries admitted entries into and out of the views."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from meshnode.model.entries import MEMBERSHIP_KINDS, decode_mail
from meshnode.model.errors import InvalidError
from meshnode.model.names import NodeKey, origin_of
from meshnode.store.agents import AgentView
from meshnode.store.changes import Changes
from meshnode.store.database import Row, insert
from meshnode.store.inboxes import InboxView, Letter
from meshnode.store.logs import Log, Logs
from meshnode.trust.admission import Judge
from meshnode.trust.records import decode_agent, decode_membership
from meshnode.wire.v1.log_pb2 import KIND_ACK, KIND_AGENT, KIND_MESSAGE, AgentRecord, Header, Mail


@dataclass(slots=True)
class Admitted:
    entry: int
    header: Header
    body: bytes
    content: Mail | AgentRecord | None


def admit(judge: Judge, log: Log, entry: int, header: Header, body: bytes) -> Admitted | str:
    """The entry ready for the views, or the reason why it is held."""
    if reason := judge.refusal(header, entry - log.base):
        return reason
    admitted = decoded(log, entry, header, body)
    if header.kind in MEMBERSHIP_KINDS and body and not isinstance(admitted, str):
        needs = decode_membership(header.kind, body).needs
        if needs > judge.role_at(entry - log.base):
            return "only a root can make or unmake an admin"
    return admitted


def decoded(log: Log, entry: int, header: Header, body: bytes) -> Admitted | str:
    """The part of admission that no policy changes."""
    content: Mail | AgentRecord | None = None
    try:
        if body and header.kind == KIND_MESSAGE:
            content = decode_mail(header, body)
        elif body and header.kind == KIND_AGENT:
            content = decode_agent(origin_of(log.name), header.sender, body)
        elif body:
            decode_membership(header.kind, body)
    except InvalidError as fault:
        return f"malformed: {fault}"
    return Admitted(entry, header, body, content)


class Views:
    def __init__(self, db: sqlite3.Connection, logs: Logs, me: NodeKey) -> None:
        self._db = db
        self.me = me
        self.agents = AgentView(db, me)
        self.inboxes = InboxView(db, logs, self.agents.local)

    def add(self, log: Log, entries: Iterable[Admitted], now_ms: int, changes: Changes) -> None:
        """Entries of one log, in order. Those without their bodies are noted as missing."""
        origin = origin_of(log.name)
        letters: list[Letter] = []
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
            elif not body:
                missing.append((self._missing_under(log, header), entry))
        if letters:
            self.inboxes.add_letters(log, letters, now_ms, changes)
        insert(self._db, "missing", missing)

    def retract(
        self, log: Log, entry: int, header: Header, body: bytes, now_ms: int, changes: Changes
    ) -> None:
        """Undo `add`, for an entry as it was then."""
        if header.kind == KIND_AGENT:
            self.agents.retract(entry, header.sender)  # its record outlasts damage to its body
        if header.kind == KIND_ACK:
            self.inboxes.retract_ack(entry, header, now_ms, changes)
        elif not body:
            row = (self._missing_under(log, header), entry)
            self._db.execute("DELETE FROM missing WHERE namespace = ? AND entry = ?", row)
            self._db.execute("DELETE FROM erased_at WHERE entry = ?", (entry,))
        elif header.kind == KIND_MESSAGE:
            self.inboxes.retract_letter(entry, header, body, now_ms, changes)

    def flush(self, changes: Changes) -> None:
        self.inboxes.flush(changes)
        changes.agents = self.agents.take_changes()

    def _missing_under(self, log: Log, header: Header) -> str:
        return "" if origin_of(log.name) == self.me else header.namespace
