"""The node's side of the index process: runs it, and sends it changes and queries."""

import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from meshnode.model import limits
from meshnode.model.concurrency import until
from meshnode.model.errors import UnavailableError
from meshnode.model.home import Home
from meshnode.search import protocol
from meshnode.search.protocol import BACKLOG_IDS, Answer, Match, Query, Subscriber

log = logging.getLogger(__name__)

FORWARD_S = 0.25
"""Changes are collected for this long before they are sent, unless a query comes first."""
ANSWER_S = 30.0
FINISH_S = 5.0
"""When the node stops, the process gets this long to erase deleted memories."""
RESTART_S = (0.05, 10.0)
"""The first and the longest pause before a restart. The pause doubles each time."""
STABLE_S = 30.0
"""After a process has run for this long, the pause before a restart is the shortest again."""
ATTEMPTS = 3
"""A request is retried if the process exits, but not for ever: it may be causing the exits."""
_UNSENT_BYTES = 4 * limits.MIB


class IndexClient:
    def __init__(self, home: Home, module: str, model: str | None) -> None:
        """`module` is what the child process runs with `python -m`. It calls `server.serve`."""
        self._arguments = [module, str(os.getpid()), str(home.path), *filter(None, [model])]
        self.model_failed = False
        self._home = home
        self._wanted = asyncio.Event()
        self._started = asyncio.Event()
        self._writer: asyncio.StreamWriter | None = None
        self._changed: list[bytes] = []
        self._needs_rescan = False
        self._has_removals = False
        self._is_stopped = False
        self._forward_timer: asyncio.TimerHandle | None = None
        self._numbers = count()
        self._pending: dict[int, asyncio.Future[list[Any] | None]] = {}
        self._subscribers_sent: Sequence[Subscriber] | None = None
        self._last_error = ""

    def start(self) -> None:
        """Lets `run` start the process, if it has not done so yet."""
        self._wanted.set()

    def on_changed(self, ids: Iterable[bytes], *, any_removed: bool) -> None:
        self.start()
        self._has_removals |= any_removed
        if self._writer is None:
            return  # A new process begins with a rescan, which finds these changes.
        self._changed += ids
        if len(self._changed) > BACKLOG_IDS:
            self._changed, self._needs_rescan = [], True
        self._forward_soon()

    async def query(self, query: Query) -> Answer:
        """The answer reflects every change passed to `on_changed` so far, or has a warning."""
        return Answer.from_json(await self._request(protocol.QUERY, query))

    async def match(
        self, subscribers: Sequence[Subscriber], memories: Sequence[tuple[str, bool]]
    ) -> tuple[int, list[Match]]:
        """Compares memories with interests. Returns how many it got through, and the matches."""
        done, matches = await self._request(protocol.MATCH, memories, subscribers)
        return done, list(map(Match._make, matches))

    async def _request(
        self, kind: str, fields: object, subscribers: Sequence[Subscriber] | None = None
    ) -> list[Any]:
        self.start()
        try:
            async with asyncio.timeout(ANSWER_S):
                for _ in range(ATTEMPTS):
                    if answer := await self._request_once(kind, fields, subscribers):
                        return answer
            problem = "The search index keeps failing."
        except TimeoutError:
            problem = f"The search index has not answered in {ANSWER_S:g} s."
        remedy = self._last_error or f"Try again, and see {self._home.log}."
        raise UnavailableError(f"{problem} {remedy}")

    async def run(self) -> None:
        """Waits for `start`, then keeps the process running. Call it again after an error."""
        self._is_stopped = False
        self._started.clear()
        try:
            await self._wanted.wait()
            await self._keep_running()
        finally:
            self._is_stopped = True
            self._started.set()

    async def _keep_running(self) -> None:
        pause_s = RESTART_S[0]
        while True:
            began = time.monotonic()
            try:
                ending = f"ended with status {await self._run_once()}"
            except OSError as fault:
                ending = f"could not be started: {fault}"
            if time.monotonic() - began > STABLE_S:
                pause_s = RESTART_S[0]
            if pause_s < RESTART_S[1]:
                log.warning("the index process %s, and is started again", ending)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, RESTART_S[1])

    async def _request_once(
        self, kind: str, fields: object, subscribers: Sequence[Subscriber] | None
    ) -> list[Any] | None:
        """Returns None if the process exits before it answers."""
        while self._writer is None:
            if self._is_stopped:
                raise UnavailableError("The node is stopping. Ask again when it is back.")
            await self._started.wait()
        if self._is_backed_up():
            raise UnavailableError("The search index is overloaded. Try again in a moment.")
        number = next(self._numbers)
        self._pending[number] = asyncio.get_running_loop().create_future()
        try:
            self._forward()
            if subscribers and subscribers is not self._subscribers_sent:
                self._subscribers_sent = subscribers
                self._send(protocol.SUBSCRIBERS, subscribers)
            self._send(kind, number, fields)
            return await self._pending[number]
        finally:
            del self._pending[number]

    async def _run_once(self) -> int:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = self._spawn(theirs)
            try:
                reader, self._writer = await asyncio.open_unix_connection(
                    sock=ours.dup(), limit=limits.RESPONSE_BYTES
                )
                self._started.set()
                await self._listen(reader)
            except asyncio.CancelledError:
                if self._has_removals and self._writer:
                    self._forward()
                    self._send(protocol.FINISH)
                    await until(lambda: process.poll() is not None, FINISH_S)
                raise
            finally:
                process.kill()
                self._on_ended()
                await until(lambda: process.poll() is not None, FINISH_S)
        return process.returncode

    def _spawn(self, channel: socket.socket) -> "subprocess.Popen[bytes]":
        """The child inherits only stderr. It has its own process group, so Ctrl-C misses it."""
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", *self._arguments],
            stdin=channel.fileno(),
            stdout=subprocess.DEVNULL,
            process_group=0,
        )
        log.info("the index process has started: pid %d", process.pid)
        return process

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                match json.loads(await reader.readuntil()):
                    case protocol.ANSWER, number, fields:
                        self._last_error = ""
                        if (pending := self._pending.get(number)) and not pending.done():
                            pending.set_result(fields)
                    case protocol.MODEL, is_loaded:
                        self.model_failed = not is_loaded
                    case protocol.LOG, level, text:
                        log.log(level, "%s", text)
                        if level >= logging.ERROR and "\n" not in text:
                            self._last_error = text

    def _on_ended(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        self._writer, self._changed, self._needs_rescan = None, [], False
        self._subscribers_sent = None
        self._started.clear()
        for pending in self._pending.values():
            if not pending.done():
                pending.set_result(None)

    def _forward_soon(self) -> None:
        if self._forward_timer is None:
            self._forward_timer = asyncio.get_running_loop().call_later(FORWARD_S, self._on_timer)

    def _on_timer(self) -> None:
        self._forward_timer = None
        if self._is_backed_up():
            self._forward_soon()
        else:
            self._forward()

    def _forward(self) -> None:
        if self._needs_rescan:
            self._send(protocol.RESCAN)
        elif self._changed:
            self._send(protocol.CHANGED, [id_.hex() for id_ in self._changed])
        self._changed, self._needs_rescan = [], False

    def _is_backed_up(self) -> bool:
        writer = self._writer
        return writer is not None and writer.transport.get_write_buffer_size() > _UNSENT_BYTES

    def _send(self, kind: str, *fields: object) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(protocol.encode(kind, *fields))
