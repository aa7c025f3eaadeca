"""Keeps a vector for every memory, behind the word index, and says how far that has come.

numpy and the model's libraries are imported by this module's threads, so that the first search
does not wait for them, and a broken installation costs only recall by meaning.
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
from meshnode.search.chunks import chunks_of
from meshnode.search.files import DamagedError
from meshnode.search.source import Source

if TYPE_CHECKING:
    from meshnode.search.embedder import Embedder
    from meshnode.search.vectors import Cosines, Vectors

log = logging.getLogger(__name__)

LOADING_S = 15.0
"""A recall waits for the model until so long after the start. A download may take far longer."""
RELOAD_S = (1.0, 600.0)
"""After a failure to load: the first pause, and the longest."""
FRESH_S = 3.0
FRESH_MEMORIES = 64
"""A recall waits so long for the vectors of so many. It does not wait for a backlog."""
STEP_CHUNKS = 16
RETRY_S = 2.0


class Meaning:
    """`load_model` and `run` each take a thread. The rest is for any."""

    def __init__(self, home: Home, model: str, on_attempt: Callable[[bool], None]) -> None:
        self._home = home
        self._model = model
        self._on_attempt = on_attempt
        self._loaded_by = time.monotonic() + LOADING_S
        self._state = threading.Condition()
        self._embedder: Embedder | None = None
        self._ready: tuple[Embedder, Vectors] | None = None
        """Set once the vectors are the model's own, and have been compared with the memories."""
        self._failure = ""
        self._trouble = ""
        self._all: Mapping[bytes, bytes] | None = None
        self._has_begun = False
        self._news: dict[bytes, bytes | None] = {}
        self._waiting: dict[bytes, bytes] = {}
        """Memories without vectors, with their digests. The newest is last, and is served first."""
        self._is_finishing = False
        self._ended = threading.Event()

    def begin(self, digests: Mapping[bytes, bytes]) -> None:
        with self._state:
            self._all = digests
            self._state.notify_all()

    def follow(self, digests: Mapping[bytes, bytes | None]) -> None:
        with self._state:
            self._news.update(digests)
            self._state.notify_all()

    def finish(self) -> None:
        """Returns when the vectors of deleted memories are erased."""
        with self._state:
            self._is_finishing = True
            self._state.notify_all()
        self._ended.wait()

    def wait(self) -> tuple[bool, str]:
        """Whether `compare` can be used, and what a recall should warn of."""
        with self._state:
            patience_s = self._loaded_by - time.monotonic()
            self._state.wait_for(lambda: self._ready or self._failure or self._trouble, patience_s)
            if not self._ready:
                loading = (
                    f"The model {self._model} is still loading, or downloading. Ask again later."
                )
                why = self._failure or self._trouble or loading
                return False, f"This recall went by words alone. {why}"
            missing = len(self._news) + len(self._waiting)
            if 0 < missing <= FRESH_MEMORIES:
                fresh = {*self._news, *self._waiting}
                self._state.wait_for(lambda: not self._lacking(fresh) or self._trouble, FRESH_S)
                missing = self._lacking(fresh)
            if not missing:
                return True, ""
            remedy = self._trouble or "The node is embedding them: ask again later."
            return True, f"Memories that only their words can find so far: {missing:,}. {remedy}"

    def wait_for_model(self) -> "Embedder | None":
        with self._state:
            patience_s = self._loaded_by - time.monotonic()
            self._state.wait_for(lambda: self._embedder or self._failure, patience_s)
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

    def run(self) -> None:
        try:
            if vectors := self._open_vectors():
                self._keep(vectors, Source(self._home.store))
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
            if not self._failure:
                log.warning("recall goes by words alone. %s", failure)
            embedder = None
        else:
            log.info("the model %s is loaded", self._model)
        self._on_attempt(embedder is not None)
        with self._state:
            self._embedder, self._failure = embedder, "" if embedder else failure
            self._state.notify_all()
        return embedder is not None

    def _open_vectors(self) -> "Vectors | None":
        path = self._home.index / files.VECTORS
        try:
            from meshnode.search.vectors import Vectors
        except ImportError:  # `load_model` reports it
            files.discard(path)
            return None
        while True:
            try:
                return Vectors(path)
            except DamagedError as damage:
                log.warning("%s", damage)
                files.discard(path)
            except StorageError as fault:
                self._on_trouble(str(fault))

    def _keep(self, vectors: "Vectors", source: Source) -> None:
        is_last = False
        while not is_last:
            with self._state:
                self._state.wait_for(self._has_work)
                is_last = self._is_finishing
                self._take_news(vectors)
            try:
                if self._embedder and self._has_begun and not is_last:
                    self._adopt(self._embedder, vectors)
                    vectors.save()  # so that nothing piles up while the disk is full
                    self._embed_some(self._embedder, vectors, source)
                vectors.save()
                self._trouble = ""
            except StorageError as fault:
                self._on_trouble(str(fault))

    def _has_work(self) -> bool:
        if not self._has_begun:
            return self._all is not None or self._is_finishing
        can_embed = self._embedder and (self._waiting or not self._ready)
        return bool(self._news or can_embed or self._trouble or self._is_finishing)

    def _take_news(self, vectors: "Vectors") -> None:
        news, self._news = self._news, {}
        if self._all is not None:
            news = {**dict.fromkeys(vectors.digests.keys() - self._all), **self._all, **news}
            self._all, self._has_begun = None, True
        for id_, digest in news.items():
            self._waiting.pop(id_, None)
            if digest != vectors.digests.get(id_):
                vectors.drop([id_])
                if digest:
                    self._waiting[id_] = digest
        self._state.notify_all()

    def _adopt(self, embedder: "Embedder", vectors: "Vectors") -> None:
        if self._ready:
            return
        with self._state:
            if vectors.model != embedder.identity:
                self._waiting = {**vectors.digests, **self._waiting}
            vectors.use(embedder.identity, embedder.width)
            self._ready = embedder, vectors
            self._state.notify_all()

    def _embed_some(self, embedder: "Embedder", vectors: "Vectors", source: Source) -> None:
        """A memory that has changed meanwhile is passed over: news of it is on its way."""
        step: list[bytes] = []
        embedded = 0
        for id_, shown in source.read(list(islice(reversed(self._waiting), STEP_CHUNKS))).items():
            step.append(id_)
            if shown and shown.digest == self._waiting[id_]:
                chunks = chunks_of(shown.version.title, shown.version.content)
                vectors.put(id_, shown.digest, list(map(embedder.embed, chunks)))
                embedded += len(chunks)
            if embedded >= STEP_CHUNKS or self._news:
                break
        with self._state:
            for id_ in step:
                del self._waiting[id_]
            self._state.notify_all()

    def _lacking(self, ids: set[bytes]) -> int:
        return sum(id_ in self._news or id_ in self._waiting for id_ in ids)

    def _on_trouble(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.error("vectors cannot be kept: %s", trouble)
        with self._state:
            self._trouble = trouble
            self._state.notify_all()
        time.sleep(RETRY_S)
