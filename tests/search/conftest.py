import hashlib

import pytest

from meshnode.search.source import Filter, SourceMemory
from meshnode.search.word_index import WordIndex, WordSearcher
from meshnode.wire.v1.log_pb2 import MemoryVersion

ANY = Filter(now_ms=1)


def id_of(name):
    return hashlib.sha1(str(name).encode()).digest()


def shown(content, namespace="global", **fields):
    version = MemoryVersion(content=content, **fields)
    return SourceMemory(namespace, "", (b"version", "alice", None), version)


class Index:
    """A word index without a node. Its memories go by names."""

    def __init__(self, folder):
        self.path = folder / "words.db"
        self.words = WordIndex(self.path)
        self.searcher = WordSearcher(self.path)
        self._names = {}

    def put(self, memories):
        """By name: a text, a `SourceMemory`, or None to remove it."""
        self._names |= {id_of(name): name for name in memories}
        self.words.apply(
            {id_of(n): shown(m) if isinstance(m, str) else m for n, m in memories.items()}
        )

    def search(self, text, select=ANY, count=20):
        return self.named(self.searcher.with_all(text, select, count))

    def recall(self, text, select=ANY, count=20):
        return self.named(self.searcher.with_any(text, select, count))

    def named(self, hits):
        return [self._names[hit.id] for hit in hits]

    def bytes_on_disk(self):
        return b"".join(path.read_bytes() for path in self.path.parent.iterdir())


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path)
