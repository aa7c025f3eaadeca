"""The oldest SQLite that meshnode works with, and what that version lacks.

SQLite 3.34 has no RETURNING, no ON CONFLICT without a target, no DROP COLUMN, no MATERIALIZED and
no STRICT tables. Its JSON and mathematical functions may be missing too.
"""

import sqlite3
import sys
from collections.abc import Sequence
from typing import Any

from meshnode.model.errors import StorageError

OLDEST = (3, 34)


def check_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST:
        raise StorageError(
            f"This Python ({sys.executable}) uses SQLite {sqlite3.sqlite_version}, and meshnode"
            f" needs {OLDEST[0]}.{OLDEST[1]} or later. The store was not changed. Install meshnode"
            " with a Python that has a newer SQLite, such as one from uv or conda-forge."
        )


def delete_returning(
    db: sqlite3.Connection, column: str, rows: str, parameters: Sequence[object]
) -> list[Any]:
    """Deletes `rows`, which is a table and a WHERE clause, and returns that column of each."""
    values = [value for (value,) in db.execute(f"SELECT {column} FROM {rows}", parameters)]
    if values:
        db.execute(f"DELETE FROM {rows}", parameters)
    return values
