"""Rules out, cheaply, that a message id is known: listed in an inbox, erased or acked."""

import sqlite3
from collections.abc import Sequence

from meshnode.model.mail import ID_BYTES

_MOST_NEIGHBOURS = 128
"""How many known ids `maybe_known` reads between the lowest and the highest id of a batch."""
_NEIGHBOURS = """SELECT id FROM messages WHERE id BETWEEN ?1 AND ?2
                  UNION ALL SELECT id FROM erasures WHERE id BETWEEN ?1 AND ?2
                  UNION ALL SELECT id FROM acks WHERE id BETWEEN ?1 AND ?2"""
_MAY_BE_KNOWN = f"""SELECT 1 WHERE EXISTS ({_NEIGHBOURS} LIMIT 1 OFFSET {_MOST_NEIGHBOURS})
                    OR EXISTS (SELECT 1 FROM ({_NEIGHBOURS}) WHERE instr(?3, id))"""
_NEXT_KNOWN = """SELECT (SELECT min(id) FROM messages WHERE id >= ?1),
                        (SELECT min(id) FROM erasures WHERE id >= ?1),
                        (SELECT min(id) FROM acks WHERE id >= ?1)"""
_PAST_ALL = b"\xff" * (ID_BYTES + 1)


class KnownIds:
    """Remembers a range with no known id. Ids rise with time, so the next is usually in it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._start = self._end = b""
        """The range includes its start, but not its end."""

    def are_new(self, ids: Sequence[bytes]) -> bool:
        """True only if none of the ids is known."""
        lowest, highest = min(ids), max(ids)
        if not self._start <= lowest < self._end:
            following = self._db.execute(_NEXT_KNOWN, (lowest,)).fetchall()[0]
            self._start, self._end = lowest, min(filter(None, following), default=_PAST_ALL)
        return highest < self._end or not maybe_known(self._db, ids)

    def add(self, ids: Sequence[bytes]) -> None:
        """Call this for every id that becomes known."""
        if inside := [id_ for id_ in ids if self._start <= id_ < self._end]:
            self._start = max(inside) + b"\0"


def maybe_known(db: sqlite3.Connection, ids: Sequence[bytes]) -> Sequence[bytes]:
    """Returns no ids if one query shows that none is listed, erased or acked, and otherwise all.

    New ids begin with their time, so the range that they span usually holds few other ids. If it
    holds many, all ids are returned, because looking up each costs less than reading the range.
    """
    if ids and db.execute(_MAY_BE_KNOWN, (min(ids), max(ids), b"".join(ids))).fetchall():
        return ids
    return ()
