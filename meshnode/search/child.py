"""The node's end of the index process: starts it, tells it of changes, asks it, and ends it."""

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
from meshnode.search.protocol import BACKLOG_IDS, Answer, Match, Query, Seeker

log = logging.getLogger(__name__)

FORWARD_S = 0.25
"""Changes are gathered for so long, unless a query comes."""
ANSWER_S = 30.0
FINISH_S = 5.0
"""At a stop, how long the index gets to erase what was deleted."""
RESTART_S = (0.05, 10.0)
"""The first pause, and the longest."""
STEADY_S = 30.0
"""A process that lasted so long was not failing from its start."""
ATTEMPTS = 3
"""A query outlives a crash and the discovery of damage, but may itself be what ends the process."""
_UNSENT_BYTES = 4 * limits.MIB


class IndexProcess:
    def __init__(self, home: Home) -> None:
        self.model_failed = False
        self._home = home
        self._wanted = asyncio.Event()
        self._started = asyncio.Event()
        self._writer: asyncio.StreamWriter | None = None
        self._changed: list[bytes] = []
        self._needs_review = False
        self._has_removals = False
        self._is_over = False
        self._forwarding: asyncio.TimerHandle | None = None
        self._numbers = count()
        self._asked: dict[int, asyncio.Future[list[Any] | None]] = {}
        self._seekers_told: Sequence[Seeker] | None = None
        self._last_error = ""

    def want(self) -> None:
        self._wanted.set()

    def on_changed(self, ids: Iterable[bytes], *, any_removed: bool) -> None:
        self.want()
        self._has_removals |= any_removed
        if self._writer is None:
            return  # a process begins with a review
        self._changed += ids
        if len(self._changed) > BACKLOG_IDS:
            self._changed, self._needs_review = [], True
        self._forward_soon()

    async def ask(self, query: Query) -> Answer:
        """The answer covers every change that `on_changed` was told of, or has a warning."""
        return Answer.from_json(await self._request(protocol.QUERY, query.to_json()))

    async def match(
        self, seekers: Sequence[Seeker], memories: Sequence[tuple[str, bool]]
    ) -> tuple[int, list[Match]]:
        """See `Seeking.match`."""
        done, matches = await self._request(protocol.MATCH, memories, seekers)
        return done, list(map(Match._make, matches))

    async def _request(
        self, kind: str, fields: object, seekers: Sequence[Seeker] | None = None
    ) -> list[Any]:
        self.want()
        try:
            async with asyncio.timeout(ANSWER_S):
                for _ in range(ATTEMPTS):
                    if answer := await self._ask_once(kind, fields, seekers):
                        return answer
            problem = "The search index keeps failing."
        except TimeoutError:
            problem = f"The search index has not answered in {ANSWER_S:g} s."
        remedy = self._last_error or f"Try again, and see {self._home.log}."
        raise UnavailableError(f"{problem} {remedy}")

    async def run(self, model: str | None) -> None:
        """From when it is first wanted, until cancelled. It can be run again after an error."""
        self._is_over = False
        self._started.clear()
        try:
            await self._wanted.wait()
            await self._keep_running(model)
        finally:
            self._is_over = True
            self._started.set()

    async def _keep_running(self, model: str | None) -> None:
        pause_s = RESTART_S[0]
        while True:
            began = time.monotonic()
            try:
                ending = f"ended with status {await self._run_once(model)}"
            except OSError as fault:
                ending = f"could not be started: {fault}"
            if time.monotonic() - began > STEADY_S:
                pause_s = RESTART_S[0]
            if pause_s < RESTART_S[1]:
                log.warning("the index process %s, and is started again", ending)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, RESTART_S[1])

    async def _ask_once(
        self, kind: str, fields: object, seekers: Sequence[Seeker] | None
    ) -> list[Any] | None:
        """None if the process ended first."""
        while self._writer is None:
            if self._is_over:
                raise UnavailableError("The node is stopping. Ask again when it is back.")
            await self._started.wait()
        if self._is_backed_up():
            raise UnavailableError("The search index is overloaded. Try again in a moment.")
        number = next(self._numbers)
        self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            self._forward()
            if seekers and seekers is not self._seekers_told:
                self._seekers_told = seekers
                self._send(protocol.SEEKERS, seekers)
            self._send(kind, number, fields)
            return await self._asked[number]
        finally:
            del self._asked[number]

    async def _run_once(self, model: str | None) -> int:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = self._spawn(theirs, model)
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

    def _spawn(self, channel: socket.socket, model: str | None) -> "subprocess.Popen[bytes]":
        """It inherits no descriptor but stderr, and its own group keeps Ctrl-C from it."""
        arguments = [str(os.getpid()), str(self._home.path), *filter(None, [model])]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "meshnode.search", *arguments],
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
                        if (asked := self._asked.get(number)) and not asked.done():
                            asked.set_result(fields)
                    case protocol.MODEL, is_loaded:
                        self.model_failed = not is_loaded
                    case protocol.LOG, level, text:
                        log.log(level, "%s", text)
                        if level >= logging.ERROR and "\n" not in text:
                            self._last_error = text

    def _on_ended(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        self._writer, self._changed, self._needs_review = None, [], False
        self._seekers_told = None
        self._started.clear()
        for asked in self._asked.values():
            if not asked.done():
                asked.set_result(None)

    def _forward_soon(self) -> None:
        if self._forwarding is None:
            self._forwarding = asyncio.get_running_loop().call_later(FORWARD_S, self._on_timer)

    def _on_timer(self) -> None:
        self._forwarding = None
        if self._is_backed_up():
            self._forward_soon()
        else:
            self._forward()

    def _forward(self) -> None:
        if self._needs_review:
            self._send(protocol.REVIEW)
        elif self._changed:
            self._send(protocol.CHANGED, [id_.hex() for id_ in self._changed])
        self._changed, self._needs_review = [], False

    def _is_backed_up(self) -> bool:
        writer = self._writer
        return writer is not None and writer.transport.get_write_buffer_size() > _UNSENT_BYTES

    def _send(self, kind: str, *fields: object) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(protocol.line(kind, *fields))
