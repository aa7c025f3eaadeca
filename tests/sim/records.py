"""What a disk holds, read with plain SQL and in terms that can be compared between nodes."""

from typing import NamedTuple

from meshnode.store.database import LOW_BITS, LOW_MASK


class Entry(NamedTuple):
    key: int
    log: bytes
    position: int
    header: bytes
    held: str | None
    erased: bool
    body: bytes | None


def entries_on(disk):
    sql = f"""SELECT key, name, key & {LOW_MASK}, header, held, erased, body
              FROM entries JOIN logs ON id = key >> {LOW_BITS} ORDER BY key"""
    return list(map(Entry._make, disk.rows(sql)))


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
}


def views_on(disk):
    """All that a rebuild must reproduce."""
    views = {name: set(disk.rows(sql)) for name, sql in _VIEWS.items()}
    return {"messages": messages_on(disk), **views}
