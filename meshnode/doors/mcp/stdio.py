"""MCP on stdin and stdout, as a client of a node that may not be running."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from meshnode.client.aio.client import AsyncClient
from meshnode.doors.mcp.pipes import Pipes
from meshnode.doors.mcp.server import Context, make_server
from meshnode.doors.mcp.tools import Document, Tool
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.wire.v1.api_pb2 import Request, Response

RESTART_S = 5.0
"""How long a call waits for a node that has gone. A wait for mail does so until its timeout."""

Acting = Callable[[], dict[str, Any]]
"""Gives the arguments of a client, or says why there are none."""


class _PatientClient(AsyncClient):
    has_answered = False

    async def _call(self, request: Request) -> Response:
        """A write that may have been stored raises another error, and is not repeated."""
        deadline = time.monotonic() + (RESTART_S if self.has_answered else 0)
        while True:
            try:
                return await super()._call(request)
            except UnavailableError:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(self._transport.retry_s)


class _Session:
    def __init__(self, acting: Acting) -> None:
        self._acting = acting
        self._client: _PatientClient | None = None
        self._connecting = asyncio.Lock()
        self._running: set[asyncio.Task[Document]] = set()

    async def run(self, context: Context, tool: Tool, given: Mapping[str, Any]) -> Document:
        """In a task that is cancelled once. The SDK would also cancel its closing of a wait."""
        task = asyncio.create_task(self._run(tool, given))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(task)
        finally:
            task.cancel()

    async def close(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)
        if self._client:
            await self._client.close()

    async def _run(self, tool: Tool, given: Mapping[str, Any]) -> Document:
        async with self._connecting:
            self._client = self._client or await self._connect()
        return await tool.run(self._client, given)

    async def _connect(self) -> _PatientClient:
        """Tried anew at each call until it works, so that a remedy needs no new session."""
        client = _PatientClient(**self._acting())
        try:
            await client.agents()
        except BaseException:
            await client.close()
            raise
        client.has_answered = True
        return client


async def serve(acting: Acting) -> None:
    """Until stdin closes."""
    session = _Session(acting)
    try:
        await Pipes().serve(make_server(session.run))
    except ExceptionGroup as faults:
        if not faults.subgroup(OSError):
            raise
        if not faults.subgroup(ConnectionError):  # the client has gone, which is no failure
            raise MeshnodeError(
                "stdin could not be read, or stdout written. Start `meshnode mcp` with pipes."
            ) from None
    finally:
        await session.close()
