"""The official MCP client on either transport, driven from tests that block."""

import json
import os
import sys
from contextlib import asynccontextmanager, contextmanager

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from meshnode.lab.mesh import PATIENCE_S
from tests.e2e.http.steps import url_of


class Session:
    """The client checks each result against the tool's output schema."""

    def __init__(self, portal, client):
        self._portal = portal
        self.client = client

    def tools(self):
        return self._portal.call(self.client.list_tools).tools

    def start(self, tool, **arguments):
        """A future of the raw result. Cancelling it cancels the call."""
        return self._portal.start_task_soon(self.client.call_tool, f"memory_{tool}", arguments)

    def call(self, tool, **arguments):
        return result_of(self.start(tool, **arguments))

    def refused(self, code, tool, **arguments):
        return refusal_of(self.start(tool, **arguments), code)


def result_of(future):
    result = future.result(PATIENCE_S)
    assert not result.is_error, result.content
    assert [json.loads(each.text) for each in result.content] == [result.structured_content]
    return result.structured_content


def refusal_of(future, code):
    result = future.result(PATIENCE_S)
    assert result.is_error, result.structured_content
    error = json.loads(result.content[0].text)
    assert error["code"] == code, error
    return error["error"]


@contextmanager
def _session(transport, mode):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(transport, mode=mode)) as client,
    ):
        yield Session(portal, client)


def over_stdio(command, *, mode="auto", cwd=None, **variables):
    """`mode` is "legacy" for the protocol as it was before 2026, with its handshake."""
    server = StdioServerParameters(
        command=command[0], args=command[1:], env={**os.environ, **variables}, cwd=cwd
    )
    return _session(stdio_client(server, sys.__stderr__), mode)


def over_http(node, key, *, mode="auto", acting=None):
    headers = {"Authorization": f"Bearer {key}", **({"X-Agent-Id": acting} if acting else {})}

    @asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(headers=headers, timeout=PATIENCE_S, trust_env=False) as http,
            streamable_http_client(f"{url_of(node)}/mcp", http_client=http) as streams,
        ):
            yield streams

    return _session(transport(), mode)


def request(id_, method, **params):
    return {"jsonrpc": "2.0", "id": id_, "method": method, "params": params}


def tool_call(id_, tool, **arguments):
    return request(id_, "tools/call", name=f"memory_{tool}", arguments=arguments)


INITIALIZE = request(
    0,
    "initialize",
    protocolVersion="2025-06-18",
    capabilities={},
    clientInfo={"name": "test", "version": "1"},
)
