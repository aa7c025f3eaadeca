"""Checks a whole store, read-only, so a node may be writing to it meanwhile."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from meshnode.model.names import LogName
from meshnode.record.integrity import Flaw, Part, checked_runs
from meshnode.record.kinds import Registry, Tables
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, check_version
from meshnode.record.sqlite.read_only import read_store

Progress = Callable[[int, int], None]
"""Called with the number of entries that are done, and their total."""

_LOGS = f"""
SELECT CAST(name AS BLOB), id << {LOW_BITS}, coalesce((SELECT max(key) & {LOW_MASK} FROM entries
    WHERE key BETWEEN id << {LOW_BITS} AND id << {LOW_BITS} | {LOW_MASK}), 0) FROM logs
"""


@dataclass(slots=True)
class Findings:
    logs: int = 0
    entries: int = 0
    signatures: int = 0
    flaws: list[tuple[LogName, Flaw]] = field(default_factory=list)
    """Damage in the logs, which a peer's copy can repair."""
    faults: list[str] = field(default_factory=list)
    """Descriptions of damage in the file's own structure, or in the views."""


def verify_store(path: Path, registry: Registry, progress: Progress) -> Findings:
    return read_store(path, lambda db: _verify(db, path, registry, progress))


def _verify(db: sqlite3.Connection, path: Path, registry: Registry, progress: Progress) -> Findings:
    applied = check_version(db, path, registry.steps)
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
    # The checks are written for the latest tables, which a node makes at its next start.
    if all(applied.get(name, 0) == len(steps) for name, steps in registry.steps.items()):
        findings.faults += view_faults(db, registry.tables)
    return findings


def view_faults(db: sqlite3.Connection, tables: Sequence[type[Tables]]) -> list[str]:
    """Finds faults by comparing the views, which lack checksums, with each other and the logs."""
    checks = {what: sql for each in tables for what, sql in each.checks.items()}
    listings = ["membership", *(table for each in tables for table in each.listing)]
    checks["entries that are admitted but not listed"] = f"""
        SELECT count(*) FROM entries WHERE held IS NULL AND body IS NOT NULL AND key NOT IN
        ({" UNION ALL ".join(f"SELECT entry FROM {table}" for table in listings)})"""
    counts = {what: db.execute(sql).fetchone()[0] for what, sql in checks.items()}
    return [f"{what}: {count}" for what, count in counts.items() if count]
