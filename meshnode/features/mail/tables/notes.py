"""What this node notes about its agents' mail. None of it is in a log, or leaves the node."""

from collections.abc import Iterable, Sequence

from meshnode.features.mail.tables.catch_up import read_backlog
from meshnode.features.mail.tables.inboxes import INBOX_ID, KEPT, NEW, SHOWN, keys_in
from meshnode.record.kinds import Tables
from meshnode.record.sqlite.database import in_lists

MARKED = "stage < 2 AND (policy OR priority OR depth)"
"""The condition of the partial index `messages_marked`. Most mail does not meet it."""


class MailNotes(Tables):
    def unshow(self, agent: str) -> None:
        """Mark the agent's unread mail as not yet shown, so that a new session is told of it."""
        sql = f"""UPDATE messages INDEXED BY messages_unread SET stage = {NEW}
                  WHERE stage = {SHOWN} AND stage < 2 AND key BETWEEN ? AND ?"""
        self._db.execute(sql, self._keys(agent))
        if read_backlog(self._db):
            sql = f"UPDATE messages SET stage = {KEPT} WHERE stage > {KEPT} AND key BETWEEN ? AND ?"
            self._db.execute(sql, self._keys(agent))

    def note_failure(self, agent: str, ids: Sequence[bytes], failure: str) -> None:
        """Record why a worker gave up on these messages."""
        for marks, chunk in in_lists(ids):
            sql = f"""UPDATE messages INDEXED BY messages_by_id SET failure = ?
                      WHERE key BETWEEN ? AND ? AND id IN ({marks})"""
            self._db.execute(sql, (failure, *self._keys(agent), *chunk))

    def pause(self, name: str) -> None:
        """Stop mail from starting an agent's turns. The empty name stands for every agent."""
        self._db.execute("INSERT INTO pauses VALUES (?)", (name,))

    def resume(self, name: str, agents: Iterable[str], deepest: int) -> None:
        """End a pause. Unread mail whose reply depth is above `deepest` gets the depth 0."""
        self._db.execute("DELETE FROM pauses WHERE agent = ?", (name,))
        sql = f"""UPDATE messages INDEXED BY messages_unread SET depth = 0
                  WHERE stage IN ({NEW}, {SHOWN}) AND stage < 2
                  AND key BETWEEN ? AND ? AND depth > ?"""
        for agent in agents:
            self._db.execute(sql, (*self._keys(agent), deepest))

    def before_rebuild(self) -> None:
        self._db.execute(f"""CREATE TEMP TABLE saved_mail_notes AS
            SELECT id, content, depth, recipient_state, failure,
                stage = {NEW} AND status > 0 AS forgotten
            FROM messages WHERE conversation IS NOT NULL OR recipient_state IS NOT NULL
            OR failure IS NOT NULL OR (stage = {NEW} AND status > 0)""")

    def after_replay(self) -> None:
        """Restore the notes, and redo `unshow` for mail that replayed acks have marked as shown."""
        self._db.execute(f"""UPDATE messages
            SET depth = n.depth, recipient_state = n.recipient_state, failure = n.failure,
                stage = CASE WHEN forgotten AND stage = {SHOWN} THEN {NEW} ELSE stage END
            FROM temp.saved_mail_notes n
            WHERE messages.id = n.id AND messages.content = n.content""")
        self._db.execute("DROP TABLE temp.saved_mail_notes")

    def _keys(self, agent: str) -> tuple[int, int]:
        return keys_in(self._db.execute(INBOX_ID, (agent,)).fetchall())
