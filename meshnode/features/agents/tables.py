"""The table that is derived from agent records: which key each agent has on each node."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field

from meshnode.model.globs import split_list
from meshnode.model.names import NodeKey
from meshnode.record.changes import Cache, Changes
from meshnode.record.kinds import Tables, Transaction
from meshnode.wire.v1.log_pb2 import AgentRecord


@dataclass(frozen=True, slots=True)
class Registration:
    """An agent's record in force on one node."""

    node: NodeKey
    generation: int
    public_key: bytes
    agent_type: str
    revoked: bool
    namespaces: tuple[str, ...] = ()


@dataclass(slots=True)
class AgentChanges:
    agents: dict[str, dict[NodeKey, Registration]] = field(default_factory=dict)
    """All the registrations of each agent whose records a commit has changed."""


class Registrations(dict[str, dict[NodeKey, Registration]], Cache):
    """Every known agent's registrations, by agent and node."""

    def follow(self, changes: Changes) -> None:
        if changed := changes.get(AgentChanges):
            self.update(changed.agents)


class AgentStates(dict[str, str], Cache):
    """The state, such as busy or idle, of each of this node's agents that is not offline.

    The event loop keeps it current, and the store's writer saves the recipient's state with mail.
    """


class AgentTables(Tables):
    by_entry = listing = ("agents",)

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        rows = self._db.execute("SELECT agent FROM agents WHERE origin = ?", (tx.me,))
        self.local: set[str] = {agent for (agent,) in rows}
        """The agents that have been registered on this node."""
        self.before_local: list[Callable[[str, int], None]] = []
        """Called with an agent and its record's entry, just before the agent joins `local`."""
        self._touched: set[str] = set()

    def add(self, entry: int, agent: str, origin: NodeKey, record: AgentRecord) -> None:
        if origin == self._tx.me and agent not in self.local:
            for callback in self.before_local:
                callback(agent, entry)
            self.local.add(agent)
        fields = (record.generation, record.public_key, record.agent_type, record.revoked)
        row = (entry, agent, origin, *fields, ",".join(record.namespaces))
        self._db.execute("REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self._touched.add(agent)

    def retract(self, entry: int, agent: str) -> None:
        self._db.execute("DELETE FROM agents WHERE entry = ?", (entry,))
        self._touched.add(agent)

    def on_orphaned(self, first: int, last: int) -> dict[int, tuple[bytes, bytes]]:
        sql = "SELECT entry, agent FROM agents WHERE entry BETWEEN ? AND ?"
        for entry, agent in self._db.execute(sql, (first, last)).fetchall():
            self.retract(entry, agent)
        return {}

    def flush(self) -> None:
        if self._touched:
            changed = {agent: _registrations(self._db, agent) for agent in self._touched}
            self._tx.changes.of(AgentChanges).agents.update(changed)
            self._touched.clear()

    def fill_caches(self) -> None:
        self._tx.cache(Registrations).update(all_registrations(self._db))


def all_registrations(db: sqlite3.Connection) -> dict[str, dict[NodeKey, Registration]]:
    agents = db.execute("SELECT DISTINCT agent FROM agents").fetchall()
    return {agent: _registrations(db, agent) for (agent,) in agents}


def _registrations(db: sqlite3.Connection, agent: str) -> dict[NodeKey, Registration]:
    """The agent's latest record from each node. The order is total, so all nodes pick the same."""
    sql = """SELECT origin, generation, public_key, agent_type, revoked, namespaces FROM agents
             WHERE agent = ? ORDER BY generation, revoked, public_key, agent_type, namespaces"""
    return {
        origin: Registration(origin, generation, key, type_, bool(revoked), split_list([globs]))
        for origin, generation, key, type_, revoked, globs in db.execute(sql, (agent,))
    }
