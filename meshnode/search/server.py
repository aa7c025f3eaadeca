"""The index process. Its standard input is a socket to the node, and it exits when that closes."""

import fcntl
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from meshnode.model.errors import StorageError
from meshnode.model.home import Home
from meshnode.search import files, protocol
from meshnode.search.files import DamagedError
from meshnode.search.interests import InterestMatcher
from meshnode.search.protocol import Query, Subscriber
from meshnode.search.ranking import Ranker
from meshnode.search.source import MemorySource
from meshnode.search.vector_indexer import VectorIndexer
from meshnode.search.word_index import WordIndex
from meshnode.search.word_indexer import WordIndexer

log = logging.getLogger(__name__)

QUERY_THREADS = 8


class Channel(logging.Handler):
    """Sends messages and log records to the node, from any thread. Only the node writes the log."""

    def __init__(self) -> None:
        super().__init__()
        self._socket = socket.socket(fileno=0)
        self._sending = threading.Lock()
        self.lines = self._socket.makefile("rb")

    def send(self, kind: str, *fields: object) -> None:
        with self._sending, suppress(OSError):  # `listen` also sees that the socket has closed.
            self._socket.sendall(protocol.encode(kind, *fields))

    def emit(self, record: logging.LogRecord) -> None:
        self.send(protocol.LOG, record.levelno, self.format(record))


def serve(home: Home, model: str | None, open_source: Callable[[], MemorySource]) -> NoReturn:
    channel = Channel()
    logging.getLogger("meshnode").addHandler(channel)
    logging.getLogger("meshnode").setLevel(logging.INFO)
    _exit_on_error(lambda: IndexServer(home, model, open_source, channel).listen())
    os._exit(0)


class IndexServer:
    def __init__(
        self,
        home: Home,
        model: str | None,
        open_source: Callable[[], MemorySource],
        channel: Channel,
    ) -> None:
        self._channel = channel
        _lock_folder(home)
        path = home.index / files.WORDS
        try:
            words = WordIndex(path)
        except DamagedError as damage:
            _discard(damage)
            words = WordIndex(path)
        self._vector_indexer: VectorIndexer | None = None
        if model is None:
            files.discard(home.index / files.VECTORS)  # Nothing would erase deleted memories there.
        else:
            self._vector_indexer = VectorIndexer(home, model, partial(channel.send, protocol.MODEL))
            _start_thread(self._vector_indexer.load_model)
            _start_thread(partial(self._vector_indexer.run, open_source))
        self._word_indexer = WordIndexer(open_source(), words, self._vector_indexer)
        self._ranker = Ranker(path, self._word_indexer, self._vector_indexer)
        self._queries = ThreadPoolExecutor(QUERY_THREADS)
        self._matcher = InterestMatcher(open_source(), self._vector_indexer)
        self._subscribers: list[Subscriber] = []
        self._matching = ThreadPoolExecutor(1)
        _start_thread(self._index_words)

    def listen(self) -> None:
        with suppress(ConnectionError):
            for line in self._channel.lines:
                if line.endswith(b"\n"):
                    self._on_message(json.loads(line))

    def _on_message(self, message: list[Any]) -> None:
        match message:
            case protocol.CHANGED, ids:
                self._word_indexer.on_changed(map(bytes.fromhex, ids))
            case [protocol.RESCAN]:
                self._word_indexer.rescan()
            case [protocol.FINISH]:
                self._word_indexer.finish()
            case protocol.QUERY, number, fields:
                query, request = Query.from_json(fields), self._word_indexer.requested
                answer = partial(self._answer, number, query, request, time.monotonic())
                self._queries.submit(_exit_on_error, answer)
            case protocol.SUBSCRIBERS, subscribers:
                self._subscribers = list(map(Subscriber.from_json, subscribers))
            case protocol.MATCH, number, memories:
                self._matching.submit(_exit_on_error, partial(self._match, number, memories))

    def _match(self, number: int, memories: list[tuple[str, bool]]) -> None:
        self._channel.send(
            protocol.ANSWER, number, self._matcher.match(self._subscribers, memories)
        )

    def _answer(self, number: int, query: Query, request: int, received_at: float) -> None:
        answer = self._ranker.answer(query, request, received_at)
        self._channel.send(protocol.ANSWER, number, answer.to_json())

    def _index_words(self) -> None:
        self._word_indexer.run()
        if self._vector_indexer:
            self._vector_indexer.finish()
        os._exit(0)


def _lock_folder(home: Home) -> None:
    """Waits until an earlier index process has exited. A home that was removed is not recreated."""
    home.index.mkdir(0o700, exist_ok=True)
    fcntl.flock(os.open(home.index, os.O_RDONLY), fcntl.LOCK_EX)


def _start_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=_exit_on_error, args=(work,), daemon=True).start()


def _exit_on_error(work: Callable[[], None]) -> None:
    """Runs the work. An error in any thread ends the process, and the node starts a new one."""
    try:
        return work()
    except DamagedError as damage:
        with suppress(OSError):
            _discard(damage)
    except StorageError as fault:
        log.error("%s", fault)
    except OSError as fault:
        log.error("%s. Check the disk's space, health and permissions.", fault)
    except Exception:
        log.exception("the search index failed")
    os._exit(1)


def _discard(damage: DamagedError) -> None:
    log.warning("%s", damage)
    files.discard(damage.path)
