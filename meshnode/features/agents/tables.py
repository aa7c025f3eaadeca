"""The view of agent records."""

import sqlite3

from meshnode.model.globs import split_list
from meshnode.model.names import NodeKey
from meshnode.record.changes import Registration
from meshnode.wire.v1.log_pb2 import AgentRecord


class AgentView:
    def __init__(self, db: sqlite3.Connection, me: NodeKey) -> None:
        self._db = db
        self._me = me
        rows = db.execute("SELECT agent FROM agents WHERE origin = ?", (me,))
        self.local: set[str] = {agent for (agent,) in rows}
        self._touched: set[str] = set()

    def add(self, entry: int, agent: str, origin: NodeKey, record: AgentRecord) -> None:
        fields = (record.generation, record.public_key, record.agent_type, record.revoked)
        row = (entry, agent, origin, *fields, ",".join(record.namespaces))
        self._db.execute("REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self._touched.add(agent)
        if origin == self._me:
            self.local.add(agent)

    def retract(self, entry: int, agent: str) -> None:
        self._db.execute("DELETE FROM agents WHERE entry = ?", (entry,))
        self._touched.add(agent)

    def take_changes(self) -> dict[str, dict[NodeKey, Registration]]:
        touched, self._touched = self._touched, set()
        return {agent: self._registrations(agent) for agent in touched}

    def everyone(self) -> dict[str, dict[NodeKey, Registration]]:
        agents = self._db.execute("SELECT DISTINCT agent FROM agents").fetchall()
        return {agent: self._registrations(agent) for (agent,) in agents}

    def _registrations(self, agent: str) -> dict[NodeKey, Registration]:
        """For each node the last record wins; the order is total, so every node picks the same."""
        sql = """SELECT origin, generation, public_key, agent_type, revoked, namespaces FROM agents
                 WHERE agent = ? ORDER BY generation, revoked, public_key, agent_type, namespaces"""
        return {
            origin: Registration(origin, generation, key, type_, bool(revoked), split_list([globs]))
            for origin, generation, key, type_, revoked, globs in self._db.execute(sql, (agent,))
        }
