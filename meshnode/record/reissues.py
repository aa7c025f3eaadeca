"""Finds this node's own entries that a fork has hidden, to reissue (append) them to a new log."""

import hashlib
import sqlite3
from collections import deque
from collections.abc import Iterable

from meshnode.model import limits
from meshnode.model.names import NodeKey
from meshnode.record.integrity import BODY, HEADER, intact_header, matches_hash
from meshnode.record.logs import Logs
from meshnode.replication.chain import Batch
from meshnode.trust.admission import FORKED
from meshnode.wire.v1.log_pb2 import Header


class Reissues:
    """An entry is due until an admitted one has the same header, so nothing needs to be saved."""

    def __init__(self, db: sqlite3.Connection, logs: Logs, me: NodeKey) -> None:
        self._db = db
        self._logs = logs
        self._me = me
        self._searched: dict[int, tuple[int, int]] = {}
        self._due: deque[int] = deque()
        self._handed_out: set[bytes] = set()
        self._offered: set[bytes] = set()
        """Digests of the headers that `find_reissues` has searched for."""

    def take(self) -> list[tuple[Header, bytes]]:
        """As many due entries as fit a batch. Each is returned once, unless a commit fails."""
        if not self._due:
            self._find()
        taken: list[tuple[Header, bytes]] = []
        size = 0
        while self._due and len(taken) < limits.BATCH_ENTRIES:
            sql = f"SELECT {HEADER}, {BODY} FROM entries WHERE key = ?"
            row = self._db.execute(sql, (self._due[0],)).fetchone()
            raw, checksum, body = row or (b"", None, None)
            size += len(raw) + len(body or b"")
            if taken and size > limits.BATCH_HEADER_BYTES:
                break
            header = intact_header(self._due.popleft(), raw, checksum)
            if header and matches_hash(header, body) and self._claim(raw, header, body):
                taken.append((header, body or b""))
        return taken

    def find_reissues(self, batch: Batch) -> list[tuple[Header, bytes]]:
        """Given a peer's batch from the fork's other branch, the entries in it that are due."""
        entries = [
            (raw, header, body)
            for raw, header, body in zip(batch.headers, batch.fields, batch.bodies, strict=True)
            if (body or not header.body_hash) and hashlib.sha256(raw).digest() not in self._offered
        ]
        if not entries:  # Search once per header, so that a peer cannot force repeated searches.
            return []
        self._offered.update(hashlib.sha256(raw).digest() for raw, _, _ in entries)
        due = self._not_admitted(raw for raw, _, _ in entries)
        return [(h, body) for raw, h, body in entries if raw in due and self._claim(raw, h, body)]

    def _claim(self, raw: bytes, header: Header, body: bytes | None) -> bool:
        """Mark an entry as handed out. False if it already was, or if it lacks its body."""
        digest = hashlib.sha256(raw).digest()
        if digest in self._handed_out or (header.body_hash and not body):
            return False
        self._handed_out.add(digest)
        return True

    def _find(self) -> None:
        held: dict[bytes, int] = {}
        for log in self._logs.by_origin[self._me]:
            if log.fork and self._searched.get(log.base) != (log.fork.position, log.head.position):
                self._searched[log.base] = (log.fork.position, log.head.position)
                sql = "SELECT header, key FROM entries WHERE key BETWEEN ? AND ? AND held = ?"
                span = (log.base + log.fork.position, log.keys[1])
                held.update(self._db.execute(sql, (*span, FORKED)))
        if held:
            due = self._not_admitted(held)
            self._due.extend(key for raw, key in held.items() if raw in due)

    def _not_admitted(self, headers: Iterable[bytes]) -> set[bytes]:
        left = set(headers)
        for log in self._logs.by_origin[self._me]:
            sql = "SELECT header FROM entries WHERE key BETWEEN ? AND ? AND held IS NULL"
            left.difference_update(raw for (raw,) in self._db.execute(sql, log.keys))
        return left
