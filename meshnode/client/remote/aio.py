"""The HTTP transport for asyncio."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from meshnode.client import outcomes
from meshnode.client.endpoint import Endpoint
from meshnode.client.identity import client_closed
from meshnode.client.remote.async_session import AsyncHttpSession
from meshnode.client.remote.exchange import NodeInfo
from meshnode.model.errors import MeshnodeError
from meshnode.wire.v1.api_pb2 import Request, Response

T = TypeVar("T")

CALLS_AT_ONCE = 64
"""Each call takes a connection, so calls beyond this number queue. Long polls are exempt."""


class AsyncHttpTransport(AsyncHttpSession):
    """Adds a limit on concurrent calls, and a `close` that ends the calls in progress."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.interruptions = 0
        self._in_progress: set[asyncio.Task[Any]] = set()
        self._semaphore = asyncio.Semaphore(CALLS_AT_ONCE)

    @property
    def agent_id(self) -> str:
        return self._info.agent_id if self._info else self._endpoint.agent_id

    async def identify(self) -> None:
        if not self.agent_id:
            await self.node_info()

    async def node_info(self) -> NodeInfo:
        return self._info or await self._until_closed(self._fetch_info(), client_closed())

    async def call(self, request: Request) -> Response:
        interrupted = outcomes.after_loss(request, client_closed())
        return await self._until_closed(self._call_within_limit(request), interrupted)

    async def wait(self, request: Request) -> Response:
        """Cancelling closes its connection, so that the node marks no mail as shown."""
        return await self._until_closed(self._call(request), client_closed())

    async def close(self) -> None:
        self.interruptions += 1
        if tasks := list(self._in_progress):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._pool.aclose()

    async def _until_closed(self, work: Coroutine[Any, Any, T], interrupted: MeshnodeError) -> T:
        """Run `work` in a task, which `close` can cancel without cancelling the caller."""
        caller, task = asyncio.current_task(), asyncio.create_task(work)
        self._in_progress.add(task)
        try:
            return await task
        except asyncio.CancelledError:
            if caller and caller.cancelling():
                raise
            raise interrupted from None
        finally:
            self._in_progress.discard(task)

    async def _call_within_limit(self, request: Request) -> Response:
        async with self._semaphore:
            return await self._call(request)
