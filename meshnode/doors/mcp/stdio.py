"""MCP on stdin and stdout, as a client of a node that may not be running."""

import asyncio
import json
import re
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from meshnode.client.aio.client import AsyncClient
from meshnode.doors.http import http_limits
from meshnode.doors.mcp.server import Context, all_tools, make_server
from meshnode.doors.mcp.tools import Document, Tool
from meshnode.model.concurrency import until
from meshnode.model.decoding import lines_of, why_too_large
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.wire.v1.api_pb2 import Request, Response

RESTART_S = 5.0
"""How long a call waits for a stopped node to return. A wait for mail uses its own timeout."""
LAST_ANSWERS_S = 5.0
"""How long the calls in progress get to finish after stdin has closed."""

_ID = rb'"id"\s*:\s*(-?[1-9]\d{0,17}|0|"[ !#-\[\]-~]*")\s*'
_PLAIN_MEMBER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
_FIRST_ID = re.compile(rb"^\s*\{\s*(?:%b,\s*)*%b," % (_PLAIN_MEMBER, _ID))
_LAST_ID = re.compile(rb",\s*%b(?:,\s*%b)*\}\s*$" % (_ID, _PLAIN_MEMBER))

Acting = Callable[[], dict[str, Any]]
"""Returns the arguments for a client, or raises an error that says what is missing."""


class _RetryingClient(AsyncClient):
    """Once the node has answered any call, later calls are retried while the node restarts."""

    has_answered = False

    async def _call(self, request: Request) -> Response:
        """A write that may have been stored raises OutcomeUnknownError, so it is not retried."""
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
        self._client: _RetryingClient | None = None
        self._connecting = asyncio.Lock()
        self._running: set[asyncio.Task[Document]] = set()

    async def run(self, context: Context, tool: Tool, given: Mapping[str, Any]) -> Document:
        """Runs the tool in its own task, because the SDK would cancel even a wait's clean-up."""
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

    async def _connect(self) -> _RetryingClient:
        """Each call tries this until it works, so a repaired set-up needs no new session."""
        client = _RetryingClient(**self._acting())
        try:
            await client.agents()
        except BaseException:
            await client.close()
            raise
        client.has_answered = True
        return client


async def serve(acting: Acting) -> None:
    """Returns when stdin closes."""
    session, tools = _Session(acting), all_tools()
    pipes = _Pipes([name for name, tool in tools.items() if tool.waits])
    try:
        await pipes.serve(make_server(tools, session.run))
    except ExceptionGroup as faults:
        if not faults.subgroup(OSError):
            raise
        if not faults.subgroup(ConnectionError):  # the client has gone, which is no failure
            raise MeshnodeError(
                "stdin could not be read, or stdout written. Start `meshnode mcp` with pipes."
            ) from None
    finally:
        await session.close()


class _Pipes:
    """The SDK's stdio transport, plus a limit on a line's size and time to finish after EOF.

    The SDK would cancel every call at once, so a script that pipes in a send would get an error for
    a message that was stored. Only `waits`, the tools that wait, are cancelled at once: their
    client may be dead, and they must not mark its mail as shown.
    """

    def __init__(self, waits: list[str]) -> None:
        self._waits = waits
        self._unanswered: list[object] = []
        self._stdout: Any = None

    async def serve(self, server: Server[Any]) -> None:
        to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
        lines: Any = self._lines()  # the SDK only iterates over the file that it is given
        async with stdio_server(lines) as (stdin, stdout), anyio.create_task_group() as tasks:
            self._stdout = stdout
            tasks.start_soon(self._pass_in, stdin, to_server)
            tasks.start_soon(self._pass_out, from_server, stdout)
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _lines(self) -> AsyncIterator[str]:
        """Yields the lines of stdin. One past the limits of an HTTP body is refused unparsed."""
        lines = lines_of(sys.stdin.buffer, http_limits.JSON_BYTES)
        while (line := await anyio.to_thread.run_sync(next, lines, None)) is not None:
            if cause := why_too_large(line, http_limits.JSON_BYTES, http_limits.JSON_VALUES):
                await self._stdout.send(SessionMessage(_refusal(line, cause)))
            else:
                yield line.decode(errors="replace")

    async def _pass_in(
        self, stdin: Any, to_server: MemoryObjectSendStream[SessionMessage | Exception]
    ) -> None:
        async with stdin, to_server:
            async for item in stdin:
                match getattr(item, "message", None):
                    case types.JSONRPCRequest(id=id_, params=params):
                        if (params or {}).get("name") not in self._waits:
                            self._unanswered.append(id_)
                    case types.JSONRPCNotification(
                        method="notifications/cancelled", params={"requestId": id_}
                    ):
                        self._mark_answered(id_)
                await to_server.send(item)
            await until(lambda: not self._unanswered, LAST_ANSWERS_S)

    async def _pass_out(
        self, from_server: MemoryObjectReceiveStream[SessionMessage], stdout: Any
    ) -> None:
        async with from_server, stdout:
            async for item in from_server:
                await stdout.send(item)
                self._mark_answered(getattr(item.message, "id", None))

    def _mark_answered(self, id_: object) -> None:
        if id_ in self._unanswered:
            self._unanswered.remove(id_)


def _refusal(line: bytes, cause: str) -> types.JSONRPCError:
    """The error for a line too large to parse. Its id is sought at the line's start and end."""
    found = _FIRST_ID.search(line[:1024]) or _LAST_ID.search(line[-1024:])
    message = f"The request {cause}. Send less at a time."
    error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
    return types.JSONRPCError(jsonrpc="2.0", id=found and json.loads(found[1]), error=error)
