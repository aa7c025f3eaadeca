"""The index process. Its standard input is a socket to the node, and it exits when that closes."""

import fcntl
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from meshnode.model.errors import StorageError
from meshnode.model.home import Home
from meshnode.model.interests import StoredInterest
from meshnode.search import files, protocol
from meshnode.search.files import DamagedError
from meshnode.search.interests import InterestMatcher
from meshnode.search.protocol import Query, Subscriber
from meshnode.search.ranking import Ranker
from meshnode.search.source import Filter, MemorySource
from meshnode.search.vector_indexer import VectorIndexer
from meshnode.search.word_index import WordIndex
from meshnode.search.word_indexer import WordIndexer

log = logging.getLogger(__name__)

QUERY_THREADS = 8


class Channel(logging.Handler):
    """The socket to the node. Any thread may send. Log records are sent to the node too."""

    def __init__(self) -> None:
        super().__init__()
        self._socket = socket.socket(fileno=0)
        self._sending = threading.Lock()

    def receive(self) -> Iterator[list[Any]]:
        with suppress(ConnectionError):
            lines = self._socket.makefile("rb")
            yield from (json.loads(line) for line in lines if line.endswith(b"\n"))

    def send(self, kind: str, *fields: object) -> None:
        with self._sending, suppress(OSError):  # `receive` also sees that the socket has closed.
            self._socket.sendall(protocol.encode(kind, *fields))

    def emit(self, record: logging.LogRecord) -> None:
        self.send(protocol.LOG, record.levelno, self.format(record))


def serve(home: Home, model: str | None, open_source: Callable[[], MemorySource]) -> NoReturn:
    channel = Channel()
    logging.getLogger("meshnode").addHandler(channel)
    logging.getLogger("meshnode").setLevel(logging.INFO)
    _exit_on_error(partial(_serve, home, model, open_source, channel))
    os._exit(0)


def _serve(
    home: Home, model: str | None, open_source: Callable[[], MemorySource], channel: Channel
) -> None:
    home.index.mkdir(0o700, exist_ok=True)
    # This waits until an earlier index process has exited.
    fcntl.flock(os.open(home.index, os.O_RDONLY), fcntl.LOCK_EX)
    path = home.index / files.WORDS
    try:
        word_index = WordIndex(path)
    except DamagedError as damage:
        damage.discard_file()
        word_index = WordIndex(path)
    vectors = VectorIndexer(home, model, partial(channel.send, protocol.MODEL)) if model else None
    if vectors:
        _start_thread(vectors.load_model)
        _start_thread(partial(vectors.run, open_source))
    else:
        files.discard(home.index / files.VECTORS)  # Otherwise deleted memories would stay in it.
    words = WordIndexer(open_source(), word_index, vectors)
    ranker, matcher = Ranker(path, words, vectors), InterestMatcher(open_source(), vectors)
    query_threads, match_thread = ThreadPoolExecutor(QUERY_THREADS), ThreadPoolExecutor(1)
    subscribers: list[Subscriber] = []

    def index_words() -> None:
        words.run()
        if vectors:
            vectors.finish()
        os._exit(0)

    def answer(number: int, query: Query, request: int, received_at: float) -> None:
        channel.send(protocol.ANSWER, number, ranker.answer(query, request, received_at).to_json())

    def match(number: int, memories: list[tuple[str, bool]]) -> None:
        channel.send(protocol.ANSWER, number, matcher.match(subscribers, memories))

    _start_thread(index_words)
    for message in channel.receive():
        match message:
            case protocol.CHANGED, ids:
                words.on_changed(map(bytes.fromhex, ids))
            case [protocol.RESCAN]:
                words.rescan()
            case [protocol.FINISH]:
                words.finish()
            case protocol.QUERY, number, (text, select, limit, recall):
                query = Query(text, Filter(*select), limit, recall)
                work = partial(answer, number, query, words.requested, time.monotonic())
                query_threads.submit(_exit_on_error, work)
            case protocol.SUBSCRIBERS, listed:
                subscribers = [
                    Subscriber(agent, readable, [StoredInterest(*each) for each in own])
                    for agent, readable, own in listed
                ]
            case protocol.MATCH, number, memories:
                match_thread.submit(_exit_on_error, partial(match, number, memories))


def _start_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=_exit_on_error, args=(work,), daemon=True).start()


def _exit_on_error(work: Callable[[], None]) -> None:
    """Runs the work. An error in any thread ends the process, and the node starts a new one."""
    try:
        return work()
    except DamagedError as damage:
        with suppress(OSError):
            damage.discard_file()
    except StorageError as fault:
        log.error("%s", fault)
    except OSError as fault:
        log.error("%s. Check the disk's space, health and permissions.", fault)
    except Exception:
        log.exception("the search index failed")
    os._exit(1)
