"""Wakes over HTTP: the node's event stream, and a separate poll of the inbox in case that fails."""

import asyncio
import logging
import random
from collections.abc import Sequence

from meshnode.client import requests, results
from meshnode.client.endpoint import Endpoint
from meshnode.client.remote.aio import AsyncHttpTransport
from meshnode.client.remote.stream import NoStreamError, WakeStream
from meshnode.client.results import Wake
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, UnavailableError

log = logging.getLogger(__name__)

FIRST_RECONNECT_S = 0.1
LONGEST_RECONNECT_S = 5.0


class RemoteWakes:
    """The stream and the poll run in their own tasks, so cancelling `step` loses no wake."""

    def __init__(self, endpoint: Endpoint, poll_s: float, namespaces: Sequence[str]) -> None:
        self._transport = AsyncHttpTransport(endpoint)
        self._stream = WakeStream(endpoint, namespaces)
        self._needs_stream = bool(namespaces)
        self._poll_s = poll_s
        self._stream_task: asyncio.Task[Wake] | None = None
        self._poll_task: asyncio.Task[Wake] | None = None
        self._start_task: asyncio.Task[Wake] | None = None
        self._closed = False
        self._last_warning = ""

    @property
    def agent_id(self) -> str:
        return self._transport.agent_id

    async def start(self) -> Wake | None:
        """Returns the welcome, or None if the listener is closed before that arrives."""
        start_task = self._start_task = self._start_task or asyncio.create_task(self._welcome())
        await asyncio.wait([start_task])
        self._start_task = None
        return None if self._closed else start_task.result()

    async def step(self) -> Wake | None:
        stream_task = self._stream_task = self._stream_task or asyncio.create_task(
            self._read_stream()
        )
        poll_task = self._poll_task = self._poll_task or asyncio.create_task(self._backstop())
        await asyncio.wait([stream_task, poll_task], return_when=asyncio.FIRST_COMPLETED)
        if self._closed:
            return None
        if poll_task.done():
            self._poll_task = None
            return poll_task.result()
        self._stream_task = None
        return stream_task.result()

    async def close(self) -> None:
        self._closed = True
        tasks = [task for task in (self._start_task, self._stream_task, self._poll_task) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stream.close()
        await self._transport.close()

    async def _welcome(self) -> Wake:
        try:
            if not (await self._transport.node_info()).agent_id:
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
            await self._transport.close()  # nobody closes a listener that failed to start

    async def _read_stream(self) -> Wake:
        pause_s = FIRST_RECONNECT_S
        while True:
            if not self._stream.is_open:
                # The jitter keeps a node's listeners from all reconnecting at once.
                await asyncio.sleep(pause_s * random.uniform(0.5, 1))
                pause_s = min(2 * pause_s, LONGEST_RECONNECT_S)
            try:
                return await self._stream.read()
            except MeshnodeError as error:
                self._raise_if_denied(error)

    async def _backstop(self) -> Wake:
        while True:
            await asyncio.sleep(self._poll_s)
            try:
                wake = await self._poll("backstop")
            except MeshnodeError as error:
                self._raise_if_denied(error)
                continue
            if wake.inbox_count:
                return wake

    def _raise_if_denied(self, error: MeshnodeError) -> None:
        """Other errors are retried, since a proxy may answer anything while its node is down."""
        if isinstance(error, DeniedError):
            raise error
        if not isinstance(error, UnavailableError) and str(error) != self._last_warning:
            self._last_warning = str(error)
            log.warning("The listener goes on trying. %s", error)

    async def _poll(self, reason: str) -> Wake:
        counted, state = [await self._transport.call(request) for request in requests.poll()]
        node = await self._transport.node_info()
        return results.wake(node.agent_id, node.hub_id, results.polled(reason, counted, state))
