"""Tells, in one read, that the store has never seen any of a batch's message ids."""

import sqlite3
from collections.abc import Sequence

_MOST_NEIGHBOURS = 128

_NEIGHBOURS = """SELECT id FROM messages WHERE id BETWEEN ?1 AND ?2
                  UNION ALL SELECT id FROM erasures WHERE id BETWEEN ?1 AND ?2
                  UNION ALL SELECT id FROM acks WHERE id BETWEEN ?1 AND ?2"""
_MAY_BE_KNOWN = f"""SELECT 1 WHERE EXISTS ({_NEIGHBOURS} LIMIT 1 OFFSET {_MOST_NEIGHBOURS})
                    OR EXISTS (SELECT 1 FROM ({_NEIGHBOURS}) WHERE instr(?3, id))"""


def maybe_known(db: sqlite3.Connection, ids: Sequence[bytes]) -> Sequence[bytes]:
    """None of the ids, if none is listed, erased or acked. Otherwise, or in doubt, all of them.

    New ids begin with their time, so the range that they span holds few others. If it holds many,
    reading it would cost more than looking up each id.
    """
    if ids and db.execute(_MAY_BE_KNOWN, (min(ids), max(ids), b"".join(ids))).fetchall():
        return ids
    return ()
