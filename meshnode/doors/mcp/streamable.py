"""Hands an authenticated HTTP request to the MCP SDK, and runs its tool inside the node."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any, NoReturn

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message

from meshnode.client import outcomes
from meshnode.client.aio.client import AsyncClient
from meshnode.doors.http import http_limits
from meshnode.doors.http.replies import JSON, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.mcp.server import Context, all_tools, make_server
from meshnode.doors.mcp.tools import Document, Tool
from meshnode.model.errors import DeniedError, OutcomeUnknownError, UnavailableError
from meshnode.wire.v1.api_pb2 import Request, Response


class Streamable:
    def __init__(self) -> None:
        self._server = make_server(all_tools(), _run)
        # The SDK warns of clients' mistakes, so any caller could fill the log.
        logging.getLogger("mcp").setLevel(logging.ERROR)

    async def answer(self, http: HttpRequest, body: bytes) -> Reply:
        """Every task that the SDK starts for the request has ended when this returns."""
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


class _InNode:
    """A client's transport that calls the node directly, as the caller of one HTTP request."""

    retry_s = 0.0
    interruptions = 0

    def __init__(self, http: HttpRequest) -> None:
        self._http = http
        self.agent_id = http.caller

    async def identify(self) -> None:
        self._http.agent()

    async def call(self, request: Request) -> Response:
        try:
            self._http.check_still_wanted()
            return await self._http.call(request)
        except OutcomeUnknownError as cause:
            raise outcomes.after_loss(request, cause) from None

    async def wait(self, request: Request) -> Response:
        self._http.release_slot()
        try:
            return await self.call(request)
        except UnavailableError:
            self.interruptions += 1  # The node is stopping, so the client must not try again.
            raise

    def as_operator(self) -> NoReturn:
        raise DeniedError("A tool acts only as its caller.")

    async def close(self) -> None:
        pass


async def _run(context: Context, tool: Tool, given: Mapping[str, Any]) -> Document:
    assert context.request is not None
    return await tool.run(AsyncClient._over(_InNode(context.request.scope["http"])), given)
