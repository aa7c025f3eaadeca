"""Hands one HTTP request, which has passed the door's guard, to the SDK."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message

from meshnode.doors.http import http_limits
from meshnode.doors.http.replies import JSON, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.mcp.inside import InsideClient
from meshnode.doors.mcp.server import Context, make_server
from meshnode.doors.mcp.tools import Document, Tool


class Streamable:
    def __init__(self) -> None:
        self._server = make_server(_run)
        # Its warnings are about clients' mistakes, with which any key could fill the log.
        logging.getLogger("mcp").setLevel(logging.ERROR)

    async def answer(self, http: HttpRequest, body: bytes) -> Reply:
        """All that the SDK starts for the request has ended when this returns."""
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body, "more_body": False})
        outgoing: list[Message] = []

        async def keep(message: Message) -> None:
            outgoing.append(message)

        transport = StreamableHTTPSessionManager(
            self._server,
            json_response=True,
            stateless=True,
            max_request_body_size=http_limits.JSON_BYTES,
        )
        async with transport.run():
            await transport.handle_request(http.scope, incoming.get, keep)
        head, *rest = outgoing
        media_type = dict(head["headers"]).get(b"content-type", JSON.encode()).decode()
        return Reply(head["status"], [each.get("body", b"") for each in rest], (), media_type)


async def _run(context: Context, tool: Tool, given: Mapping[str, Any]) -> Document:
    assert context.request is not None
    return await tool.run(InsideClient(context.request.scope["http"]), given)
