"""Damage done to a disk behind its node's back."""

from dataclasses import dataclass

_COLUMNS = {
    "body": ("entries", "key"),
    "header": ("entries", "key"),
    "checksum": ("entries", "key"),
    "hash": ("seals", "entry"),
    "signature": ("seals", "entry"),
}
_ROWS = {"entry row": ("entries", "key"), "seal row": ("seals", "entry")}
PARTS = (*_COLUMNS, *_ROWS)
SEAL_PARTS = ("hash", "signature", "seal row")


@dataclass(frozen=True)
class Injury:
    key: int
    part: str
    header: bytes
    body: bytes | None
    run: tuple[bytes, ...]
    """The sound headers from this entry to its seal."""


def injure(disk, key, part, random):
    """Flip one bit of a part of an entry or of its seal, or delete a whole row."""
    ((header, body),) = disk.rows("SELECT header, body FROM entries WHERE key = ?", (key,))
    sql = """SELECT header FROM entries
             WHERE key BETWEEN ?1 AND (SELECT min(entry) FROM seals WHERE entry >= ?1)"""
    run = tuple(raw for (raw,) in disk.rows(sql, (key,)))
    disk.injuries.append(Injury(key, part, header, body, run))
    if part in _ROWS:
        disk.db.execute("DELETE FROM {} WHERE {} = ?".format(*_ROWS[part]), (key,))
        return
    table, column = _COLUMNS[part]
    ((value,),) = disk.rows(f"SELECT {part} FROM {table} WHERE {column} = ?", (key,))
    if isinstance(value, int):
        value ^= 1 << random.randrange(32)
    else:
        value = bytearray(value)
        value[random.randrange(len(value))] ^= 1 << random.randrange(8)
    disk.db.execute(f"UPDATE {table} SET {part} = ? WHERE {column} = ?", (value, key))


def targets(disk, part):
    """The keys of the entries that have this part."""
    if part in SEAL_PARTS:
        sql = "SELECT entry FROM seals JOIN entries ON key = entry"
    else:
        sql = "SELECT key FROM entries" + " WHERE body IS NOT NULL" * (part == "body")
    return [key for (key,) in disk.rows(sql)]
