"""Checks a whole store, read-only, so a node may be writing to it meanwhile."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from meshnode.features.mail.tables.inboxes import ACKED, KEPT, NEW, SHOWN
from meshnode.model.names import LogName
from meshnode.record.copies import read_store
from meshnode.record.repair.integrity import Flaw, Part, checked_runs
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, check_version
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ

Progress = Callable[[int, int], None]
"""So much is done, of so much."""

_LOGS = f"""
SELECT CAST(name AS BLOB), id << {LOW_BITS}, coalesce((SELECT max(key) & {LOW_MASK} FROM entries
    WHERE key BETWEEN id << {LOW_BITS} AND id << {LOW_BITS} | {LOW_MASK}), 0) FROM logs
"""

_VIEW_CHECKS = {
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
    "entries that are admitted but not listed": """
        SELECT count(*) FROM entries WHERE held IS NULL AND body IS NOT NULL AND key NOT IN (
            SELECT entry FROM messages UNION ALL SELECT entry FROM repeats
            UNION ALL SELECT entry FROM agents UNION ALL SELECT entry FROM membership
            UNION ALL SELECT entry FROM versions)""",
    "memories that do not follow from their versions": """
        SELECT count(*) FROM memories m WHERE NOT EXISTS (SELECT 1 FROM versions v
            WHERE (v.entry, v.id, v.version, v.namespace, v.created_us, v.labels)
                = (m.entry, m.id, m.version, m.namespace, m.created_us, m.labels))""",
    "versions whose memory is not listed, or is deleted": """
        SELECT count(*) FROM versions WHERE id IN (SELECT id FROM tombstones)
        OR (labels IS NOT NULL AND id NOT IN (SELECT id FROM memories))""",
    "versions that are wrongly marked as replaced or as current": """
        SELECT count(*) FROM versions v
        WHERE replaced != EXISTS (SELECT 1 FROM parents WHERE id = v.id AND version = v.version)""",
    "deletes without a tombstone": """
        SELECT count(*) FROM deletes WHERE id NOT IN (SELECT id FROM tombstones)""",
}
"""No checksum covers the views, so they are compared with each other and with the record."""


@dataclass(slots=True)
class Findings:
    logs: int = 0
    entries: int = 0
    signatures: int = 0
    flaws: list[tuple[LogName, Flaw]] = field(default_factory=list)
    """Those that a peer's copy can mend, whether found now or earlier."""
    faults: list[str] = field(default_factory=list)
    """In the file's own structure, or in the views."""


def verify_store(path: Path, progress: Progress) -> Findings:
    return read_store(path, lambda db: _verify(db, path, progress))


def _verify(db: sqlite3.Connection, path: Path, progress: Progress) -> Findings:
    check_version(db, path)
    findings = Findings()
    logs = db.execute(_LOGS).fetchall()
    total = sum(length for _, _, length in logs)
    for name, base, length in logs:
        signed = 0
        for positions, flaws in checked_runs(db, name, base):
            findings.flaws += ((name, flaw) for flaw in flaws)
            findings.signatures += 1
            findings.entries += len(positions)
            signed = positions[-1]
            progress(findings.entries, total)
        if signed < length:
            findings.faults.append(f"a log has {length - signed} entries past its last signature")
    findings.logs = sum(length > 0 for _, _, length in logs)
    sql = f"""SELECT name, entry & {LOW_MASK} FROM damaged
              JOIN logs ON id = entry >> {LOW_BITS} WHERE part = 'body'"""
    findings.flaws += ((name, Flaw(position, Part.BODY)) for name, position in db.execute(sql))
    checked = db.execute("PRAGMA integrity_check(10)").fetchall()
    findings.faults += (line for (line,) in checked if line != "ok")
    findings.faults += view_faults(db)
    return findings


def view_faults(db: sqlite3.Connection) -> list[str]:
    counts = {what: db.execute(sql).fetchone()[0] for what, sql in _VIEW_CHECKS.items()}
    return [f"{what}: {count}" for what, count in counts.items() if count]
