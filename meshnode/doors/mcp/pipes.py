"""The SDK's stdio transport, with bounded lines, and with the answers that are owed at the end.

The SDK would cancel every call when stdin closes, so a script that pipes in a send would get an
error for a message that was stored.
"""

import json
import re
import sys
from collections.abc import AsyncIterator
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from meshnode.doors.http import http_limits
from meshnode.model.concurrency import until
from meshnode.model.decoding import lines_of, why_too_large

LAST_ANSWERS_S = 5.0

_WAITS = ("memory_wait", "memory_ask")
"""These end with stdin. Their client may be dead, and must not take mail."""

_ID = rb'"id"\s*:\s*(-?[1-9]\d{0,17}|0|"[ !#-\[\]-~]*")\s*'
_PLAIN_MEMBER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
_FIRST_ID = re.compile(rb"^\s*\{\s*(?:%b,\s*)*%b," % (_PLAIN_MEMBER, _ID))
_LAST_ID = re.compile(rb",\s*%b(?:,\s*%b)*\}\s*$" % (_ID, _PLAIN_MEMBER))


class Pipes:
    def __init__(self) -> None:
        self._owed: list[object] = []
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
        """Those within the bounds of a body over HTTP. Any other is refused without parsing."""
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
                        if (params or {}).get("name") not in _WAITS:
                            self._owed.append(id_)
                    case types.JSONRPCNotification(
                        method="notifications/cancelled", params={"requestId": id_}
                    ):
                        self._settle(id_)
                await to_server.send(item)
            await until(lambda: not self._owed, LAST_ANSWERS_S)

    async def _pass_out(
        self, from_server: MemoryObjectReceiveStream[SessionMessage], stdout: Any
    ) -> None:
        async with from_server, stdout:
            async for item in from_server:
                await stdout.send(item)
                self._settle(getattr(item.message, "id", None))

    def _settle(self, id_: object) -> None:
        if id_ in self._owed:
            self._owed.remove(id_)


def _refusal(line: bytes, cause: str) -> types.JSONRPCError:
    """Clients put the id before the params or after them, so it is at one end of the line."""
    found = _FIRST_ID.search(line[:1024]) or _LAST_ID.search(line[-1024:])
    message = f"The request {cause}. Send less at a time."
    error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
    return types.JSONRPCError(jsonrpc="2.0", id=found and json.loads(found[1]), error=error)
