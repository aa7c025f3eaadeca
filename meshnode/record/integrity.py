"""Checks stored entries against their checksums, chains and signatures. It changes nothing.

A seal is a position in a log, with a signature of the chain's hash there.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.entries import decode_header, hash_body
from meshnode.model.names import LogName
from meshnode.record.sqlite.database import LOW_MASK
from meshnode.replication.chain import extend, fits, genesis, signs_head
from meshnode.trust.terms import Head
from meshnode.wire.v1.log_pb2 import Header

HEADER = "CAST(header AS BLOB), checksum"
PLAIN_BODY = "CAST(body AS BLOB)"
"""Columns to select. They are cast, since damage can change a value's type too."""
BODY = f"""CASE WHEN body = x'' THEN coalesce((
    SELECT substr(CAST(slots.bytes AS BLOB), 9, size) FROM placed JOIN slots ON slots.id = slot
    WHERE placed.entry = entries.key), x'') ELSE {PLAIN_BODY} END"""
BODY_BYTES = """CASE WHEN length(body) = 0
    THEN (SELECT size FROM placed WHERE placed.entry = entries.key) ELSE length(body) END"""
"""Unlike `PLAIN_BODY`, these two also find a body that is stored in a slot."""

DAMAGED = "its header is damaged on this node's disk, and is being fetched again"
"""The value of `entries.held` that hides an entry whose header is damaged."""


class Part(Enum):
    HEADER = "header"
    BODY = "body"
    SEAL = "signature"


class Flaw(NamedTuple):
    position: int
    part: Part
    true_hash: bytes | None = None
    """The right hash, for a seal whose signature is valid and whose stored hash is wrong."""


class Seal(NamedTuple):
    head: Head
    signature: bytes


def checksum(key: int, header: bytes) -> int:
    """A CRC with which to check one header without its chain. It detects damage, not forgery."""
    return zlib.crc32(header, key & 0xFFFF_FFFF)


def intact_header(key: int, raw: bytes | None, stored_checksum: object) -> Header | None:
    """The decoded header, or None if it is missing or fails its checksum."""
    return decode_header(raw) if raw is not None and checksum(key, raw) == stored_checksum else None


def matches_hash(header: Header, body: bytes | None) -> bool:
    """Whether the body matches its header's hash. An absent body does not count as damaged."""
    return body is None or hash_body(body) == header.body_hash


def seal_before(db: sqlite3.Connection, log: LogName, base: int, position: int) -> Head:
    """The head at the last seal before this position, or the start of the log."""
    sql = """SELECT entry, CAST(hash AS BLOB) FROM seals WHERE entry >= ? AND entry < ?
             ORDER BY entry DESC LIMIT 1"""
    row = db.execute(sql, (base, base + position)).fetchone()
    return Head(row[0] - base, row[1] or b"") if row else genesis(log)


def seal_from(db: sqlite3.Connection, base: int, position: int) -> Seal | None:
    """The first seal at or after this position."""
    sql = """SELECT entry, CAST(hash AS BLOB), CAST(signature AS BLOB) FROM seals
             WHERE entry BETWEEN ? AND ? ORDER BY entry LIMIT 1"""
    row = db.execute(sql, (base + position, base | LOW_MASK)).fetchone()
    return Seal(Head(row[0] - base, row[1] or b""), row[2] or b"") if row else None


def checked_runs(
    db: sqlite3.Connection, log: LogName, base: int, first: int = 1
) -> Iterator[tuple[range, list[Flaw]]]:
    """Yields the positions that each seal signs and their flaws, from the seal for `first` on."""
    start = seal_before(db, log, base, first)
    while seal := seal_from(db, base, start.position + 1):
        end = seal.head.position
        # No batch is longer than this, so a seal further on has a damaged position.
        positions = range(start.position + 1, min(end, start.position + limits.BATCH_ENTRIES) + 1)
        flaws, chained = _check_entries(db, base, positions, start.hash)
        start = seal.head
        if chained is not None:
            if not signs_head(log, Head(end, chained), seal.signature):
                flaws.append(Flaw(end, Part.SEAL))
            elif chained != seal.head.hash:
                flaws.append(Flaw(end, Part.SEAL, chained))
                start = Head(end, chained)
        yield positions, flaws


def _check_entries(
    db: sqlite3.Connection, base: int, positions: range, previous: bytes
) -> tuple[list[Flaw], bytes | None]:
    """The flaws, and the chain's final hash, which is None if a header or a seal is lost."""
    sql = f"SELECT key, {HEADER}, {BODY} FROM entries WHERE key BETWEEN ? AND ? ORDER BY key"
    flaws, headers = [], {}
    for key, raw, stored, body in db.execute(sql, (base + positions[0], base + positions[-1])):
        if (header := intact_header(key, raw, stored)) is not None:
            headers[key - base] = raw
            if not matches_hash(header, body):
                flaws.append(Flaw(key - base, Part.BODY))
    flaws += (Flaw(position, Part.HEADER) for position in positions if position not in headers)
    if len(headers) < len(positions):
        return flaws, None
    if not fits(list(headers.values()), ()):  # Too long for one batch, so a seal is missing.
        return [*flaws, Flaw(positions[-1], Part.SEAL)], None
    return flaws, extend(previous, headers.values())
