"""What this host notes about its agents' mail. None of it is logged, or leaves the node."""

from collections.abc import Iterable, Sequence

from meshnode.features.mail.tables.catch_up import read_backlog
from meshnode.features.mail.tables.inboxes import INBOX_ID, KEPT, NEW, SHOWN, keys_in
from meshnode.record.kinds import Tables
from meshnode.record.sqlite.database import in_lists

MARKED = "stage < 2 AND (policy OR priority OR depth)"
"""The condition of the index `messages_marked`. Most mail is outside it."""


class MailNotes(Tables):
    def unshow(self, agent: str) -> None:
        sql = f"""UPDATE messages INDEXED BY messages_unread SET stage = {NEW}
                  WHERE stage = {SHOWN} AND stage < 2 AND key BETWEEN ? AND ?"""
        self._db.execute(sql, self._keys(agent))
        if read_backlog(self._db):
            sql = f"UPDATE messages SET stage = {KEPT} WHERE stage > {KEPT} AND key BETWEEN ? AND ?"
            self._db.execute(sql, self._keys(agent))

    def note_failure(self, agent: str, ids: Sequence[bytes], failure: str) -> None:
        for marks, chunk in in_lists(ids):
            sql = f"""UPDATE messages INDEXED BY messages_by_id SET failure = ?
                      WHERE key BETWEEN ? AND ? AND id IN ({marks})"""
            self._db.execute(sql, (failure, *self._keys(agent), *chunk))

    def pause(self, name: str) -> None:
        self._db.execute("INSERT INTO pauses VALUES (?)", (name,))

    def resume(self, name: str, agents: Iterable[str], deepest: int) -> None:
        """Unread mail that is too deep counts from 0 again, and so do the replies to it."""
        self._db.execute("DELETE FROM pauses WHERE agent = ?", (name,))
        sql = f"""UPDATE messages INDEXED BY messages_unread SET depth = 0
                  WHERE stage IN ({NEW}, {SHOWN}) AND stage < 2
                  AND key BETWEEN ? AND ? AND depth > ?"""
        for agent in agents:
            self._db.execute(sql, (*self._keys(agent), deepest))

    def before_rebuild(self) -> None:
        self._db.execute(f"""CREATE TEMP TABLE notes AS
            SELECT id, content, depth, recipient_state, failure,
                stage = {NEW} AND status > 0 AS forgotten
            FROM messages WHERE conversation IS NOT NULL OR recipient_state IS NOT NULL
            OR failure IS NOT NULL OR (stage = {NEW} AND status > 0)""")

    def after_replay(self) -> None:
        """An ack says that mail was shown. Only a note says that `unshow` has undone that since."""
        self._db.execute(f"""UPDATE messages
            SET depth = n.depth, recipient_state = n.recipient_state, failure = n.failure,
                stage = CASE WHEN forgotten AND stage = {SHOWN} THEN {NEW} ELSE stage END
            FROM temp.notes n WHERE messages.id = n.id AND messages.content = n.content""")
        self._db.execute("DROP TABLE temp.notes")

    def _keys(self, agent: str) -> tuple[int, int]:
        return keys_in(self._db.execute(INBOX_ID, (agent,)).fetchall())
