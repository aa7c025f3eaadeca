"""Damage done to a disk behind its node's back."""

from dataclasses import dataclass

from tests.sim.records import entries_on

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
    admitted: tuple[bytes, int] | None
    """Its log and position, unless it was held."""
    garbled: bytes | None
    """What has become of its header, if that is the part."""


def injure(disk, key, part, random):
    """Flip one bit of a part of an entry or of its seal, or delete a whole row."""
    entry = next(each for each in entries_on(disk) if each.key == key)
    sql = """SELECT header FROM entries
             WHERE key BETWEEN ?1 AND (SELECT min(entry) FROM seals WHERE entry >= ?1)"""
    run = tuple(raw for (raw,) in disk.rows(sql, (key,)))
    garbled = None
    if part in _ROWS:
        disk.db.execute("DELETE FROM {} WHERE {} = ?".format(*_ROWS[part]), (key,))
    elif part == "body" and disk.rows("SELECT 1 FROM placed WHERE entry = ?", (key,)):
        slot = "id = (SELECT slot FROM placed WHERE entry = ?)"
        ((was,),) = disk.rows(f"SELECT bytes FROM slots WHERE {slot}", (key,))
        value = was.replace(entry.body, _flipped(entry.body, random))
        disk.db.execute(f"UPDATE slots SET bytes = ? WHERE {slot}", (value, key))
    else:
        table, column = _COLUMNS[part]
        ((was,),) = disk.rows(f"SELECT {part} FROM {table} WHERE {column} = ?", (key,))
        value = _flipped(was, random)
        disk.db.execute(f"UPDATE {table} SET {part} = ? WHERE {column} = ?", (value, key))
        garbled = value if part == "header" else None
    admitted = None if entry.held else (entry.log, entry.position)
    disk.injuries.append(Injury(key, part, entry.header, entry.body, run, admitted, garbled))


def _flipped(value, random):
    if isinstance(value, int):
        return value ^ 1 << random.randrange(32)
    flipped = bytearray(value)
    flipped[random.randrange(len(value))] ^= 1 << random.randrange(8)
    return bytes(flipped)


def targets(disk, part):
    """The keys of the entries that have this part."""
    if part in SEAL_PARTS:
        sql = "SELECT entry FROM seals JOIN entries ON key = entry"
    else:
        sql = "SELECT key FROM entries" + " WHERE body IS NOT NULL" * (part == "body")
    return [key for (key,) in disk.rows(sql)]
