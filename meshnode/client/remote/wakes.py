"""Wakes over HTTP: the node's stream, and a poll that does not depend on it."""

import asyncio
import logging
import random
from collections.abc import Sequence

from meshnode.client import requests, responses
from meshnode.client.remote.aio import AsyncHttpCalls
from meshnode.client.remote.endpoint import Endpoint
from meshnode.client.remote.stream import NoStreamError, WakeStream
from meshnode.client.results import Wake
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, UnavailableError

log = logging.getLogger(__name__)

FIRST_RECONNECT_S = 0.1
LONGEST_RECONNECT_S = 5.0


class RemoteWakes:
    """The stream and the poll are tasks that outlive a cancelled `step`, so it loses nothing."""

    def __init__(self, endpoint: Endpoint, poll_s: float, namespaces: Sequence[str]) -> None:
        self._calls = AsyncHttpCalls(endpoint)
        self._stream = WakeStream(endpoint, namespaces)
        self._needs_stream = bool(namespaces)
        self._poll_s = poll_s
        self._hearing: asyncio.Task[Wake] | None = None
        self._polling: asyncio.Task[Wake] | None = None
        self._starting: asyncio.Task[Wake] | None = None
        self._closed = False
        self._last_warning = ""

    @property
    def agent_id(self) -> str:
        return self._calls.agent_id

    async def start(self) -> Wake | None:
        """Returns the welcome, unless it is closed first."""
        starting = self._starting = self._starting or asyncio.create_task(self._welcome())
        await asyncio.wait([starting])
        self._starting = None
        return None if self._closed else starting.result()

    async def step(self) -> Wake | None:
        hearing = self._hearing = self._hearing or asyncio.create_task(self._hear())
        polling = self._polling = self._polling or asyncio.create_task(self._backstop())
        await asyncio.wait([hearing, polling], return_when=asyncio.FIRST_COMPLETED)
        if self._closed:
            return None
        if polling.done():
            self._polling = None
            return polling.result()
        self._hearing = None
        return hearing.result()

    async def close(self) -> None:
        self._closed = True
        tasks = [task for task in (self._starting, self._hearing, self._polling) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stream.close()
        await self._calls.close()

    async def _welcome(self) -> Wake:
        try:
            if not (await self._calls.greet()).agent_id:
                raise InvalidError(
                    "This is an operator's key. Say which agent listens: give its id, or set"
                    " MESHNODE_AGENT."
                )
            try:
                return await self._stream.read()
            except NoStreamError:
                if self._needs_stream:
                    raise
            return await self._poll("welcome")
        finally:
            await self._calls.close()  # nobody closes a listener that failed to start

    async def _hear(self) -> Wake:
        pause_s = FIRST_RECONNECT_S
        while True:
            if not self._stream.is_open:
                # Spread, so that a node's listeners do not all come back at once.
                await asyncio.sleep(pause_s * random.uniform(0.5, 1))
                pause_s = min(2 * pause_s, LONGEST_RECONNECT_S)
            try:
                return await self._stream.read()
            except MeshnodeError as error:
                self._bear(error)

    async def _backstop(self) -> Wake:
        while True:
            await asyncio.sleep(self._poll_s)
            try:
                wake = await self._poll("backstop")
            except MeshnodeError as error:
                self._bear(error)
                continue
            if wake.inbox_count:
                return wake

    def _bear(self, error: MeshnodeError) -> None:
        """Only a denial is final. A proxy may say anything while the node behind it is away."""
        if isinstance(error, DeniedError):
            raise error
        if not isinstance(error, UnavailableError) and str(error) != self._last_warning:
            self._last_warning = str(error)
            log.warning("The listener goes on trying. %s", error)

    async def _poll(self, reason: str) -> Wake:
        counted, state = [await self._calls.call(request) for request in requests.poll()]
        node = await self._calls.greet()
        return responses.wake(node.agent_id, node.hub_id, responses.polled(reason, counted, state))
