"""What a disk holds, read with plain SQL and in terms that can be compared between nodes."""

from typing import NamedTuple

from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK

BODY = """iif(body = x'', (SELECT substr(bytes, 9, size) FROM placed JOIN slots ON slots.id = slot
                           WHERE placed.entry = key), body)"""
"""A memory's is in a slot."""


class Entry(NamedTuple):
    key: int
    log: bytes
    position: int
    header: bytes
    held: str | None
    erased: bool
    body: bytes | None


def entries_on(disk):
    sql = f"""SELECT key, name, key & {LOW_MASK}, header, held, erased, {BODY}
              FROM entries JOIN logs ON id = key >> {LOW_BITS} ORDER BY key"""
    return list(map(Entry._make, disk.rows(sql)))


def image_of(disk):
    """Every blob of every row."""
    tables = disk.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
    rows = (row for (table,) in tables for row in disk.rows(f"SELECT * FROM {table}"))
    return b"".join(value for row in rows for value in row if isinstance(value, bytes))


def forks_on(disk):
    return dict(disk.rows("SELECT name, fork_position FROM logs WHERE fork_position"))


def messages_on(disk):
    """Whether a message was shown is each node's own affair, and so is its number."""
    return set(
        disk.rows(
            f"""SELECT m.id, content, agent, max(stage, 1), status
                FROM messages m JOIN inboxes i ON i.id = key >> {LOW_BITS}"""
        )
    )


_VIEWS = {
    "verdicts": "SELECT key, held, erased, body IS NULL FROM entries",
    "entries of messages": "SELECT id, content, entry, expires_at_ms, conversation FROM messages",
    "repeats": "SELECT * FROM repeats",
    "acks": "SELECT a.id, entry, agent, status FROM acks a JOIN inboxes i ON i.id = inbox",
    "unread counts": "SELECT agent, unread FROM inboxes WHERE unread",
    "agents": "SELECT * FROM agents",
    "missing": "SELECT * FROM missing",
    "membership": "SELECT * FROM membership",
    "erasures": "SELECT * FROM erasures",
    **{
        table: f"SELECT * FROM {table}"
        for table in ("memories", "versions", "parents", "held_versions", "deletes", "tombstones")
    },
}


def views_on(disk):
    """All that a rebuild must reproduce."""
    views = {name: set(disk.rows(sql)) for name, sql in _VIEWS.items()}
    return {"messages": messages_on(disk), **views}
