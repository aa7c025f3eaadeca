"""The index process. Its standard input is a socket to the node, and it ends when that closes."""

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
from typing import TYPE_CHECKING, Any, NoReturn

from meshnode.model.errors import StorageError
from meshnode.model.home import Home
from meshnode.search import files, protocol
from meshnode.search.answering import Answering
from meshnode.search.files import DamagedError
from meshnode.search.keeper import Keeper
from meshnode.search.protocol import Query, Seeker
from meshnode.search.seeking import Seeking
from meshnode.search.source import Source
from meshnode.search.words import Words

if TYPE_CHECKING:
    from meshnode.search.meaning import Meaning

log = logging.getLogger(__name__)

QUERY_THREADS = 8


class Channel(logging.Handler):
    """The way to the node, for any thread. The node alone writes its log."""

    def __init__(self) -> None:
        super().__init__()
        self._socket = socket.socket(fileno=0)
        self._sending = threading.Lock()
        self.lines = self._socket.makefile("rb")

    def send(self, kind: str, *fields: object) -> None:
        with self._sending, suppress(OSError):  # the reader sees the same end
            self._socket.sendall(protocol.line(kind, *fields))

    def emit(self, record: logging.LogRecord) -> None:
        self.send(protocol.LOG, record.levelno, self.format(record))


def serve(home: Home, model: str | None) -> NoReturn:
    channel = Channel()
    logging.getLogger("meshnode").addHandler(channel)
    logging.getLogger("meshnode").setLevel(logging.INFO)
    _or_end(lambda: Worker(home, model, channel).listen())
    os._exit(0)


class Worker:
    def __init__(self, home: Home, model: str | None, channel: Channel) -> None:
        self._channel = channel
        _take_folder(home)
        path = home.index / files.WORDS
        try:
            words = Words(path)
        except DamagedError as damage:
            _discard(damage)
            words = Words(path)
        self._meaning = self._start_meaning(home, model)
        self._keeper = Keeper(Source(home.store), words, self._meaning)
        self._answering = Answering(path, self._keeper, self._meaning)
        self._queries = ThreadPoolExecutor(QUERY_THREADS)
        self._seeking = Seeking(home.store, self._meaning)
        self._seekers: list[Seeker] = []
        self._matching = ThreadPoolExecutor(1)
        _start(self._keep)

    def listen(self) -> None:
        with suppress(ConnectionError):
            for line in self._channel.lines:
                if line.endswith(b"\n"):
                    self._on_message(json.loads(line))

    def _on_message(self, message: list[Any]) -> None:
        match message:
            case protocol.CHANGED, ids:
                self._keeper.on_changed(map(bytes.fromhex, ids))
            case [protocol.REVIEW]:
                self._keeper.review()
            case [protocol.FINISH]:
                self._keeper.finish()
            case protocol.QUERY, number, fields:
                query, ticket = Query.from_json(fields), self._keeper.ticket
                answer = partial(self._answer, number, query, ticket, time.monotonic())
                self._queries.submit(_or_end, answer)
            case protocol.SEEKERS, seekers:
                self._seekers = list(map(Seeker.from_json, seekers))
            case protocol.MATCH, number, memories:
                self._matching.submit(_or_end, partial(self._match, number, memories))

    def _match(self, number: int, memories: list[tuple[str, bool]]) -> None:
        self._channel.send(protocol.ANSWER, number, self._seeking.match(self._seekers, memories))

    def _answer(self, number: int, query: Query, ticket: int, came_at: float) -> None:
        answer = self._answering.answer(query, ticket, came_at)
        self._channel.send(protocol.ANSWER, number, answer.to_json())

    def _keep(self) -> None:
        self._keeper.run()
        if self._meaning:
            self._meaning.finish()
        os._exit(0)

    def _start_meaning(self, home: Home, model: str | None) -> "Meaning | None":
        if model is None:
            files.discard(home.index / files.VECTORS)  # nothing would erase from it
            return None
        from meshnode.search.meaning import Meaning

        meaning = Meaning(home, model, partial(self._channel.send, protocol.MODEL))
        _start(meaning.load_model)
        _start(meaning.run)
        return meaning


def _take_folder(home: Home) -> None:
    """Waits until a predecessor has gone. The home itself is never made here."""
    home.index.mkdir(0o700, exist_ok=True)
    fcntl.flock(os.open(home.index, os.O_RDONLY), fcntl.LOCK_EX)


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=_or_end, args=(work,), daemon=True).start()


def _or_end(work: Callable[[], None]) -> None:
    """A failure in any thread ends the process, and the node starts another."""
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
