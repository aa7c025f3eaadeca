"""The SDK's stdio transport, with the answers that are owed when stdin closes.

The SDK would cancel every call then, so a script that pipes in a send would get an error for a
message that was stored.
"""

from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from meshnode.model.tasks import until

LAST_ANSWERS_S = 5.0

_WAITS = ("memory_wait", "memory_ask")
"""These end with stdin. Their client may be dead, and must not take mail."""


class Pipes:
    def __init__(self) -> None:
        self._owed: list[object] = []

    async def serve(self, server: Server[Any]) -> None:
        to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
        async with stdio_server() as (stdin, stdout), anyio.create_task_group() as tasks:
            tasks.start_soon(self._pass_in, stdin, to_server)
            tasks.start_soon(self._pass_out, from_server, stdout)
            await server.run(incoming, outgoing, server.create_initialization_options())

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
