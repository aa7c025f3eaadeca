"""The stored logs: their ids, heads and forks."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from meshnode.model.entries import decode_header
from meshnode.model.errors import InvalidError
from meshnode.model.names import MESH_NAMESPACE, LogName, NodeKey, origin_of
from meshnode.record.integrity import (
    BODY,
    DAMAGED,
    HEADER,
    intact_header,
    matches_hash,
    seal_before,
    seal_from,
)
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK
from meshnode.replication.chain import Batch, Fork, extend, genesis
from meshnode.trust.admission import MembershipRules, header_fault
from meshnode.trust.membership import MembershipEntry
from meshnode.trust.records import MEMBERSHIP_KINDS, decode_membership
from meshnode.trust.terms import Cut, Head
from meshnode.wire.v1.log_pb2 import Header

_MEMBERSHIP_RULES = MembershipRules()

_LOAD = f"""
SELECT id, name, fork_position, fork_proof, entry & {LOW_MASK}, CAST(hash AS BLOB),
       (SELECT max(key) & {LOW_MASK} FROM entries
        WHERE key BETWEEN id << {LOW_BITS} AND id << {LOW_BITS} | {LOW_MASK})
FROM logs LEFT JOIN seals
ON entry = (SELECT max(entry) FROM seals WHERE entry BETWEEN id << {LOW_BITS}
            AND id << {LOW_BITS} | {LOW_MASK})
"""


@dataclass(slots=True)
class Log:
    name: LogName
    base: int
    """Add a position to get an entry's key."""
    head: Head
    fork: Fork | None = None

    @property
    def keys(self) -> tuple[int, int]:
        return self.base, self.base | LOW_MASK


class Logs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.by_name: dict[LogName, Log] = {}
        self.by_origin: dict[NodeKey, list[Log]] = defaultdict(list)
        self._by_base: dict[int, Log] = {}
        for id_, name, fork_position, proof, position, hash_, last in db.execute(_LOAD).fetchall():
            head = Head(position, hash_) if position else genesis(name)
            fork = Fork(name, fork_position, proof) if proof else None
            log = Log(name, id_ << LOW_BITS, head, fork)
            if last and last > head.position:  # The last seal is lost, but its entries are not.
                log.head = Head(last, extend(head.hash, self.headers(log, head.position + 1, last)))
            self._remember(log)

    def of_entry(self, key: int) -> Log:
        return self._by_base[key & ~LOW_MASK]

    def head(self, name: LogName) -> Head:
        return self.by_name[name].head if name in self.by_name else genesis(name)

    def cut(self, origin: NodeKey) -> Cut:
        """The current heads of all of an origin's logs."""
        return {log.name: log.head for log in self.by_origin[origin] if log.head.position}

    def ensure(self, name: LogName) -> Log:
        if name not in self.by_name:
            id_ = self._db.execute("INSERT INTO logs (name) VALUES (?)", (name,)).lastrowid
            assert id_ is not None
            self._remember(Log(name, id_ << LOW_BITS, genesis(name)))
        return self.by_name[name]

    def seal(self, log: Log, batch: Batch) -> None:
        row = (log.base + batch.last, batch.head.hash, batch.signature)
        self._db.execute("INSERT INTO seals VALUES (?, ?, ?)", row)
        log.head = batch.head

    def note_membership(self, key: int, header: Header) -> bool:
        """If this stored entry is a grant or a revocation, keep a spare copy and return True."""
        if header.kind not in MEMBERSHIP_KINDS or header.namespace != MESH_NAMESPACE:
            return False
        self._db.execute(
            """INSERT INTO membership SELECT key, header, checksum, body FROM entries WHERE key = ?
               ON CONFLICT (entry) DO UPDATE SET spare_header = excluded.spare_header,
                   spare_checksum = excluded.spare_checksum,
                   spare_body = coalesce(excluded.spare_body, spare_body)""",
            (key,),
        )
        return True

    def add_fork(self, fork: Fork) -> bool:
        """Returns whether it was stored. Only the earliest fork of a log is."""
        log = self.ensure(fork.log)
        if log.fork and log.fork.position <= fork.position:
            return False
        log.fork = fork
        row = (fork.position, fork.proof, fork.log)
        self._db.execute("UPDATE logs SET fork_position = ?, fork_proof = ? WHERE name = ?", row)
        return True

    def headers(self, log: Log, first: int, last: int) -> list[bytes]:
        sql = "SELECT CAST(header AS BLOB) FROM entries WHERE key BETWEEN ? AND ?"
        return [header for (header,) in self._db.execute(sql, (log.base + first, log.base + last))]

    def batch_from(self, log: Log, position: int) -> Batch:
        """The stored headers from a position to the next seal."""
        head, signature = seal_from(self._db, log.base, position) or (log.head, b"")
        headers = self.headers(log, position, head.position)
        previous = self.hash_at(log.name, position - 1) or b""
        fields, bodies = list(map(decode_header, headers)), [b""] * len(headers)
        return Batch(log.name, position, previous, headers, fields, bodies, head, signature)

    # Admission and the derivation of the policy call the methods below.

    def hash_at(self, log: LogName, position: int) -> bytes | None:
        head = self.head(log)
        if position >= head.position:
            return head.hash if position == head.position else None
        stored = self.by_name[log]
        start = seal_before(self._db, log, stored.base, position + 1)
        return extend(start.hash, self.headers(stored, start.position + 1, position))

    def fork_of(self, log: LogName) -> int | None:
        stored = self.by_name.get(log)
        return stored.fork.position if stored and stored.fork else None

    def membership_of(self, origin: NodeKey) -> Iterator[MembershipEntry]:
        sql = f"""SELECT entry, held, {HEADER}, {BODY},
                         CAST(spare_header AS BLOB), spare_checksum, CAST(spare_body AS BLOB)
                  FROM membership LEFT JOIN entries ON key = entry WHERE entry BETWEEN ? AND ?"""
        for log in self.by_origin[origin]:
            for key, held, *copies in self._db.execute(sql, log.keys).fetchall():
                intact = _if_intact(key, *copies[:3]) or _if_intact(key, *copies[3:])
                if intact is None:
                    continue  # Its body has yet to be fetched.
                header, body = intact
                if header_fault(_MEMBERSHIP_RULES, header):
                    continue  # It is held as malformed.
                try:
                    record = decode_membership(header.kind, body)
                except InvalidError:
                    continue  # It is held as malformed.
                yield MembershipEntry(
                    log.name, key - log.base, header.clock, record, held in (None, DAMAGED)
                )

    def _remember(self, log: Log) -> None:
        self.by_name[log.name] = self._by_base[log.base] = log
        self.by_origin[origin_of(log.name)].append(log)


def _if_intact(
    key: int, raw: bytes | None, checksum: object, body: bytes | None
) -> tuple[Header, bytes] | None:
    header = intact_header(key, raw, checksum)
    return (header, body) if header and body and matches_hash(header, body) else None
