"""Loads the embedding model, and embeds each memory after its words have been indexed.

numpy and the model's libraries are imported in this module's threads. The first search therefore
does not wait for them, and if they are broken only recall by meaning is lost.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from meshnode.model.errors import StorageError
from meshnode.model.home import Home
from meshnode.search import files
from meshnode.search.files import DamagedError
from meshnode.search.source import MemorySource, SourceMemory
from meshnode.search.text import chunks_of

if TYPE_CHECKING:
    from meshnode.search.embedder import Embedder
    from meshnode.search.vectors import Cosines, VectorStore

log = logging.getLogger(__name__)

LOADING_S = 15.0
"""A query waits for the model only until the indexer is this old, since a download can be slow."""
RELOAD_S = (1.0, 600.0)
"""The first and the longest pause before the model is loaded again after a failure."""
EMBED_WAIT_S = 3.0
EMBED_WAIT_MEMORIES = 64
"""A recall waits `EMBED_WAIT_S` for missing vectors, unless more memories than this lack them."""
STEP_CHUNKS = 16
RETRY_S = 2.0


class VectorIndexer:
    """`load_model` and `run` each need their own thread. Any thread may call the other methods."""

    def __init__(self, home: Home, model: str, on_attempt: Callable[[bool], None]) -> None:
        self._home = home
        self._model = model
        self._on_attempt = on_attempt
        self._load_deadline = time.monotonic() + LOADING_S
        self._state = threading.Condition()
        self._embedder: Embedder | None = None
        self._ready: tuple[Embedder, VectorStore] | None = None
        """Set once the model is loaded, and vectors of other models or old texts are dropped."""
        self._load_error = ""
        self._storage_error = ""
        self._initial: Mapping[bytes, bytes] | None = None
        self._has_initial = False
        self._changed: dict[bytes, bytes | None] = {}
        self._waiting: dict[bytes, bytes] = {}
        """The digests of memories without vectors. The newest is last, and is embedded first."""
        self._is_finishing = False
        self._ended = threading.Event()

    def on_start(self, digests: Mapping[bytes, bytes]) -> None:
        """Takes the digest of every memory's text, once the word index is up to date."""
        with self._state:
            self._initial = digests
            self._state.notify_all()

    def on_changed(self, memories: Mapping[bytes, SourceMemory | None]) -> None:
        with self._state:
            self._changed |= {id_: each.digest if each else None for id_, each in memories.items()}
            self._state.notify_all()

    def finish(self) -> None:
        """Returns when the vectors of deleted memories are erased."""
        with self._state:
            self._is_finishing = True
            self._state.notify_all()
        self._ended.wait()

    def wait_until_ready(self) -> tuple[bool, str]:
        """Returns whether `compare` can be used, and a warning for the recall if there is one."""
        with self._state:
            self._state.wait_for(
                lambda: self._ready or self._load_error or self._storage_error,
                self._load_deadline - time.monotonic(),
            )
            if not self._ready:
                loading = f"The model {self._model} is still loading, or downloading."
                why = self._load_error or self._storage_error or f"{loading} Ask again later."
                return False, f"This recall went by words alone. {why}"
            missing = len(self._changed) + len(self._waiting)
            if 0 < missing <= EMBED_WAIT_MEMORIES:
                fresh = {*self._changed, *self._waiting}
                self._state.wait_for(
                    lambda: not self._count_missing(fresh) or self._storage_error, EMBED_WAIT_S
                )
                missing = self._count_missing(fresh)
            if not missing:
                return True, ""
            remedy = self._storage_error or "The node is embedding them: ask again later."
            return True, f"Memories that only their words can find so far: {missing:,}. {remedy}"

    def wait_for_model(self) -> "Embedder | None":
        with self._state:
            timeout_s = self._load_deadline - time.monotonic()
            self._state.wait_for(lambda: self._embedder or self._load_error, timeout_s)
            return self._embedder

    def compare(self, text: str) -> "Cosines":
        assert self._ready
        embedder, vectors = self._ready
        return vectors.compare(embedder.embed(text))

    def load_model(self) -> None:
        pause_s = RELOAD_S[0]
        while not self._try_to_load():
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, RELOAD_S[1])

    def run(self, open_source: Callable[[], MemorySource]) -> None:
        try:
            if vectors := self._open_vectors():
                self._work(vectors, open_source())
        finally:
            self._ended.set()

    def _try_to_load(self) -> bool:
        try:
            from meshnode.search.embedder import Embedder

            embedder = Embedder(self._model, self._home.path)
        except Exception as fault:  # tokenizers and onnxruntime raise nothing narrower
            cause = (str(fault).strip() or type(fault).__name__).splitlines()[0][:300].rstrip(".")
            failure = (
                f"The model {self._model} cannot be loaded: {cause}. The node keeps trying. Check"
                f" the network, or set `model` under [recall] in {self._home.config} to another"
                ' name, to a folder or to "off", and restart the node.'
            )
            if not self._load_error:
                log.warning("recall goes by words alone. %s", failure)
            embedder = None
        else:
            log.info("the model %s is loaded", self._model)
        self._on_attempt(embedder is not None)
        with self._state:
            self._embedder, self._load_error = embedder, "" if embedder else failure
            self._state.notify_all()
        return embedder is not None

    def _open_vectors(self) -> "VectorStore | None":
        path = self._home.index / files.VECTORS
        try:
            from meshnode.search.vectors import VectorStore
        except ImportError:  # `load_model` reports it
            files.discard(path)
            return None
        while True:
            try:
                return VectorStore(path)
            except DamagedError as damage:
                damage.discard_file()
            except StorageError as fault:
                self._on_storage_error(str(fault))

    def _work(self, vectors: "VectorStore", source: MemorySource) -> None:
        is_last = False
        while not is_last:
            with self._state:
                self._state.wait_for(self._has_work)
                is_last = self._is_finishing
                self._apply_changes(vectors)
            try:
                if self._embedder and self._has_initial and not is_last:
                    self._make_ready(self._embedder, vectors)
                    vectors.save()  # On a full disk this raises before more vectors pile up.
                    self._embed_some(self._embedder, vectors, source)
                vectors.save()
                self._storage_error = ""
            except StorageError as fault:
                self._on_storage_error(str(fault))

    def _has_work(self) -> bool:
        if not self._has_initial:
            return self._initial is not None or self._is_finishing
        can_embed = self._embedder and (self._waiting or not self._ready)
        return bool(self._changed or can_embed or self._storage_error or self._is_finishing)

    def _apply_changes(self, vectors: "VectorStore") -> None:
        changed, self._changed = self._changed, {}
        if self._initial is not None:
            removed = dict.fromkeys(vectors.digests.keys() - self._initial)
            changed = {**removed, **self._initial, **changed}
            self._initial, self._has_initial = None, True
        for id_, digest in changed.items():
            self._waiting.pop(id_, None)
            if digest != vectors.digests.get(id_):
                vectors.drop([id_])
                if digest:
                    self._waiting[id_] = digest
        self._state.notify_all()

    def _make_ready(self, embedder: "Embedder", vectors: "VectorStore") -> None:
        if self._ready:
            return
        with self._state:
            if vectors.model != embedder.identity:
                self._waiting = {**vectors.digests, **self._waiting}
            vectors.use_model(embedder.identity, embedder.width)
            self._ready = embedder, vectors
            self._state.notify_all()

    def _embed_some(
        self, embedder: "Embedder", vectors: "VectorStore", source: MemorySource
    ) -> None:
        """Embeds some waiting memories. It skips a changed one, which `on_changed` will bring."""
        step: list[bytes] = []
        embedded = 0
        for id_, memory in source.read(list(islice(reversed(self._waiting), STEP_CHUNKS))).items():
            step.append(id_)
            if memory and memory.digest == self._waiting[id_]:
                chunks = chunks_of(memory.version.title, memory.version.content)
                vectors.put(id_, memory.digest, list(map(embedder.embed, chunks)))
                embedded += len(chunks)
            if embedded >= STEP_CHUNKS or self._changed:
                break
        with self._state:
            for id_ in step:
                del self._waiting[id_]
            self._state.notify_all()

    def _count_missing(self, ids: set[bytes]) -> int:
        return sum(id_ in self._changed or id_ in self._waiting for id_ in ids)

    def _on_storage_error(self, error: str) -> None:
        if error != self._storage_error:
            log.error("vectors cannot be kept: %s", error)
        with self._state:
            self._storage_error = error
            self._state.notify_all()
        time.sleep(RETRY_S)
