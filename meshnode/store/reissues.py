"""Finds this node's own entries that a fork holds, so that it can append them to a new log."""

import sqlite3
from collections import deque

from meshnode.model import limits
from meshnode.model.entries import decode_header
from meshnode.model.names import NodeKey
from meshnode.store.logs import Logs
from meshnode.trust.admission import FORKED
from meshnode.wire.v1.log_pb2 import Header


class Reissues:
    """Keeps nothing on disk: an entry is due until an admitted one has the same header."""

    def __init__(self, db: sqlite3.Connection, logs: Logs, me: NodeKey) -> None:
        self._db = db
        self._logs = logs
        self._me = me
        self._searched: dict[int, tuple[int, int]] = {}
        self._seen: set[int] = set()
        self._due: deque[int] = deque()

    def take(self) -> list[tuple[Header, bytes]]:
        """As many as fit a batch. Each is handed out once, unless a commit fails."""
        if not self._due:
            self._find()
        taken: list[tuple[Header, bytes]] = []
        size = 0
        while self._due and len(taken) < limits.BATCH_ENTRIES:
            sql = "SELECT header, coalesce(body, x'') FROM entries WHERE key = ?"
            raw, body = self._db.execute(sql, (self._due[0],)).fetchone()
            size += len(raw) + len(body)
            if taken and size > limits.BATCH_HEADER_BYTES:
                break
            self._due.popleft()
            header = decode_header(raw)
            if body or not header.body_hash:
                taken.append((header, body))
        return taken

    def _find(self) -> None:
        own = self._logs.by_origin[self._me]
        fresh: dict[bytes, int] = {}
        for log in own:
            if log.fork and self._searched.get(log.base) != (log.fork.position, log.head.position):
                self._searched[log.base] = (log.fork.position, log.head.position)
                sql = "SELECT key, header FROM entries WHERE key BETWEEN ? AND ? AND held = ?"
                span = (log.base + log.fork.position, log.keys[1])
                for key, raw in self._db.execute(sql, (*span, FORKED)):
                    if key not in self._seen:
                        self._seen.add(key)
                        fresh[raw] = key
        if fresh:
            for log in own:
                sql = "SELECT header FROM entries WHERE key BETWEEN ? AND ? AND held IS NULL"
                for (raw,) in self._db.execute(sql, log.keys):
                    fresh.pop(raw, None)
            self._due.extend(fresh.values())
