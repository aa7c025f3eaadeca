"""Stores the memories' vectors in a file, and keeps a copy in RAM for queries.

Each vector has a slot, which is a row of fixed size. Rows are only appended or overwritten in
place, so SQLite never moves one and leaves an old copy. Zeroing a slot therefore erases its vector
without a VACUUM.
"""

import struct
import threading
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from meshnode.model.mail import ID_BYTES
from meshnode.search.embedder import Vector
from meshnode.search.files import DamagedError, IndexFile

_FORMAT = "vectors 1"
"""Change this whenever the layout of a slot changes, or the way in which text is chunked."""
_SCHEMA = "CREATE TABLE slots (slot INTEGER PRIMARY KEY, bytes BLOB NOT NULL)"
_SLOT_PREFIX = struct.Struct(f"<I{ID_BYTES}s16s")
"""A CRC-32 of the rest, the memory's id and the digest of its text. The vector follows."""
_STORED = np.dtype(np.float16).newbyteorder("<")
_BLOCK_ROWS = 4096


class Cosines:
    """The cosine similarity of one query to each chunk that was stored at that moment."""

    def __init__(
        self, by_slot: Vector, owners: list[bytes | None], slots: dict[bytes, list[int]]
    ) -> None:
        self._by_slot = by_slot
        self._owners = owners
        self._slots = slots

    def of(self, id_: bytes) -> float:
        """The highest similarity among the memory's chunks."""
        owners = self._owners
        # `_slots` is shared with the store, and may have changed since the comparison.
        slots = [s for s in self._slots.get(id_, ()) if s < len(owners) and owners[s] == id_]
        return max(map(self._by_slot.item, slots), default=0.0)

    def nearest(self, chunks: int, floor: float) -> tuple[list[bytes], bool]:
        """The memories of the nearest chunks, and whether no other chunk reaches `floor`."""
        slots = np.flatnonzero(self._by_slot >= floor)
        if not (is_all := len(slots) <= chunks):
            slots = slots[np.argpartition(self._by_slot[slots], -chunks)[-chunks:]]
        owners = (self._owners[slot] for slot in slots.tolist())
        return list(dict.fromkeys(filter(None, owners))), is_all


class VectorStore(IndexFile):
    """Any thread may call `compare`; one thread calls the rest. Only `save` writes vectors out."""

    def __init__(self, path: Path) -> None:
        self.digests: dict[bytes, bytes] = {}
        """For each memory, the digest of the text from which its vectors were made."""
        super().__init__(path)
        self.prepare(_FORMAT, _SCHEMA)
        self._lock = threading.Lock()
        self._blocks: list[NDArray[np.float32]] = []
        self._owners: list[bytes | None] = []
        self._slots: dict[bytes, list[int]] = {}
        self._free: list[int] = []
        self._unsaved: dict[int, bytes] = {}
        with self.transaction():
            self.model, width = self.get_meta("model"), self.get_meta("width")
            self._width = width if isinstance(width, int) else 0
            self.set_meta("format", _FORMAT)  # A write removes a journal left by a crash.
        self._load()

    def use_model(self, model: str, width: int) -> None:
        """Sets the model. If it differs from the previous one, all vectors are deleted."""
        if (model, width) == (self.model, self._width):
            return
        with self.errors():
            self.db.executescript("BEGIN; DELETE FROM slots; COMMIT; VACUUM")
        with self._lock:
            self._blocks, self._owners, self._free = [], [], []
            self.digests, self._slots, self._unsaved = {}, {}, {}
        with self.transaction():
            self.set_meta("model", model)
            self.set_meta("width", width)
        self.model, self._width = model, width

    def put(self, id_: bytes, digest: bytes, vectors: Iterable[Vector]) -> None:
        self.drop([id_])
        with self._lock:
            for vector in (each.astype(_STORED) for each in vectors):
                slot = self._free.pop() if self._free else self._new_slot()
                self._fill(slot, id_, digest, vector)
                rest = id_ + digest + vector.tobytes()
                self._unsaved[slot] = zlib.crc32(rest).to_bytes(4, "little") + rest

    def drop(self, ids: Iterable[bytes]) -> None:
        with self._lock:
            for id_ in ids:
                self.digests.pop(id_, None)
                for slot in self._slots.pop(id_, ()):
                    self._blocks[slot // _BLOCK_ROWS][slot % _BLOCK_ROWS] = 0
                    self._owners[slot] = None
                    self._free.append(slot)
                    self._unsaved[slot] = self._empty_slot()

    def save(self) -> None:
        if not self._unsaved:
            return
        sql = "INSERT INTO slots VALUES (?1, ?2) ON CONFLICT (slot) DO UPDATE SET bytes = ?2"
        with self.transaction():
            self.db.executemany(sql, sorted(self._unsaved.items()))
        self._unsaved = {}

    def compare(self, query: Vector) -> Cosines:
        with self._lock:
            count = len(self._owners)
            by_slot = np.empty(count, np.float32)
            for start, block in zip(range(0, count, _BLOCK_ROWS), self._blocks, strict=True):
                np.matmul(block[: count - start], query, out=by_slot[start : start + _BLOCK_ROWS])
            return Cosines(by_slot, self._owners.copy(), self._slots)

    def _load(self) -> None:
        empty = self._empty_slot()
        damaged = set()
        with self.errors():
            sql = "SELECT slot, CAST(bytes AS BLOB) FROM slots ORDER BY slot"
            for slot, stored in self.db.execute(sql):
                if len(stored or b"") != len(empty) or slot != self._new_slot():
                    raise DamagedError(self.path, "its slots are out of shape")
                checksum, id_, digest = _SLOT_PREFIX.unpack_from(stored)
                if checksum == zlib.crc32(stored[4:]):
                    self._fill(
                        slot, id_, digest, np.frombuffer(stored, _STORED, -1, _SLOT_PREFIX.size)
                    )
                    continue
                self._free.append(slot)
                if stored != empty:
                    self._unsaved[slot] = empty
                    damaged.add(id_)
        self.drop(damaged)

    def _new_slot(self) -> int:
        if len(self._owners) % _BLOCK_ROWS == 0:
            self._blocks.append(np.zeros((_BLOCK_ROWS, self._width), np.float32))
        self._owners.append(None)
        return len(self._owners) - 1

    def _fill(self, slot: int, id_: bytes, digest: bytes, vector: NDArray[np.float16]) -> None:
        self._blocks[slot // _BLOCK_ROWS][slot % _BLOCK_ROWS] = vector
        self._owners[slot] = id_
        self._slots.setdefault(id_, []).append(slot)
        self.digests[id_] = digest

    def _empty_slot(self) -> bytes:
        return bytes(_SLOT_PREFIX.size + self._width * _STORED.itemsize)
