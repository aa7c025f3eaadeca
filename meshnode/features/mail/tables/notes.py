"""What this host notes about its agents' mail. None of it is logged, or leaves the node."""

import sqlite3
from collections.abc import Iterable, Sequence

from meshnode.features.mail.tables.catch_up import forget_epoch, read_backlog
from meshnode.features.mail.tables.inboxes import INBOX_ID, KEPT, NEW, SHOWN, keys_in
from meshnode.record.sqlite.database import in_lists

MARKED = "stage < 2 AND (policy OR priority OR depth)"
"""The condition of the index `messages_marked`. Most mail is outside it."""


def unshow(db: sqlite3.Connection, agent: str) -> None:
    sql = f"""UPDATE messages INDEXED BY messages_unread SET stage = {NEW}
              WHERE stage = {SHOWN} AND stage < 2 AND key BETWEEN ? AND ?"""
    db.execute(sql, _keys(db, agent))
    if read_backlog(db):
        sql = f"UPDATE messages SET stage = {KEPT} WHERE stage > {KEPT} AND key BETWEEN ? AND ?"
        db.execute(sql, _keys(db, agent))


def note_failure(db: sqlite3.Connection, agent: str, ids: Sequence[bytes], failure: str) -> None:
    for marks, chunk in in_lists(ids):
        sql = f"""UPDATE messages INDEXED BY messages_by_id SET failure = ?
                  WHERE key BETWEEN ? AND ? AND id IN ({marks})"""
        db.execute(sql, (failure, *_keys(db, agent), *chunk))


def pause(db: sqlite3.Connection, name: str) -> None:
    db.execute("INSERT INTO pauses VALUES (?)", (name,))


def resume(db: sqlite3.Connection, name: str, agents: Iterable[str], deepest: int) -> None:
    """Unread mail that is too deep counts from 0 again, and so do the replies to it."""
    db.execute("DELETE FROM pauses WHERE agent = ?", (name,))
    sql = f"""UPDATE messages INDEXED BY messages_unread SET depth = 0
              WHERE stage IN ({NEW}, {SHOWN}) AND stage < 2 AND key BETWEEN ? AND ? AND depth > ?"""
    for agent in agents:
        db.execute(sql, (*_keys(db, agent), deepest))


def set_notes_aside(db: sqlite3.Connection) -> None:
    """Before a rebuild, which cannot derive them."""
    db.execute(f"""CREATE TEMP TABLE notes AS
                   SELECT id, content, depth, recipient_state, failure,
                       stage = {NEW} AND status > 0 AS forgotten
                   FROM messages WHERE conversation IS NOT NULL OR recipient_state IS NOT NULL
                   OR failure IS NOT NULL OR (stage = {NEW} AND status > 0)""")


def put_notes_back(db: sqlite3.Connection) -> None:
    """A receipt says that mail was shown, but not that a new session has begun since."""
    db.execute(f"""UPDATE messages
                   SET depth = n.depth, recipient_state = n.recipient_state, failure = n.failure,
                       stage = CASE WHEN forgotten AND stage = {SHOWN} THEN {NEW} ELSE stage END
                   FROM temp.notes n WHERE messages.id = n.id AND messages.content = n.content""")
    db.execute("DROP TABLE temp.notes")
    forget_epoch(db)


def _keys(db: sqlite3.Connection, agent: str) -> tuple[int, int]:
    return keys_in(db.execute(INBOX_ID, (agent,)).fetchall())
