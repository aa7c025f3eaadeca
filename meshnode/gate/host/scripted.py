"""An agent that is a script: the official MCP client, making exactly the calls it is given."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any, TextIO

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from meshnode.lab.mesh import PATIENCE_S

Document = dict[str, Any]


class ScriptedAgent:
    def __init__(self, stack: ExitStack, transport: Any) -> None:
        self._portal = stack.enter_context(start_blocking_portal())
        self._client = stack.enter_context(
            self._portal.wrap_async_context_manager(Client(transport))
        )

    def perform(self, calls: list[Document]) -> list[Document]:
        """All at once."""
        pending = [
            self._portal.start_task_soon(self._client.call_tool, call["name"], call["arguments"])
            for call in calls
        ]
        return [outcome(each.result().model_dump(mode="json", by_alias=True)) for each in pending]


def outcome(result: Document) -> Document:
    """The document that a tool returned, or its refusal with `error` and `code`."""
    text = result["content"][0]["text"]
    try:
        return dict(json.loads(text))
    except ValueError:
        return {"error": text, "code": "failed"}


def over_stdio(command: list[str], log: TextIO) -> Any:
    server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    return stdio_client(server, log)


@asynccontextmanager
async def over_http(url: str, key: str) -> AsyncIterator[Any]:
    headers = {"X-API-Key": key}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE_S, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams
