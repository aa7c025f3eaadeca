"""One node of a campaign, as the gate sees it. Each method names the door that it uses."""

import json
from typing import Any
from urllib.parse import urlencode

from meshnode.gate.drivers.sites import Site
from meshnode.gate.journal import CheckFailedError, Document, quoted
from meshnode.gate.line import Line

NAMESPACES = "gate/**"
"""All that the invited nodes may write."""


class Member:
    def __init__(self, name: str, site: Site, line: Line) -> None:
        self.name = name
        self.site = site
        self.line = line
        self.agent = f"{name}:agent"
        self.host: Document = {}
        self.card = ""
        self.api_key = ""
        self.pid: int | None = None
        self.is_altered = False
        self.bad_exit: int | None = None

    async def call(self, operation: str, /, **arguments: object) -> Any:
        return await self.line.call(operation, node=self.name, **arguments)

    async def start(self, **settings: object) -> None:
        self.pid = (await self.call("start", **settings))["pid"]
        self.is_altered = bool(settings)

    async def stop(self, *, hard: bool = False) -> int | None:
        self.pid = None
        status: int | None = await self.call("stop", hard=hard)
        if status and not hard:
            self.bad_exit = status
        return status

    async def restart(self, **settings: object) -> None:
        await self.stop()
        await self.start(**settings)

    async def mcp(self, tool: str, **arguments: object) -> Document:
        """By the node's agent."""
        return (await self.mcp_each(tool, [arguments]))[0]

    async def mcp_each(self, tool: str, each: list[Document]) -> list[Document]:
        calls = [{"name": f"memory_{tool}", "arguments": arguments} for arguments in each]
        return list(await self.call("act", calls=calls))

    async def mcp_http(self, tool: str, **arguments: object) -> Document:
        call = {"name": f"memory_{tool}", "arguments": arguments}
        return dict((await self.call("mcp_http", key=self.api_key, calls=[call]))[0])

    async def sdk(self, method: str, *, acting: str = "", **arguments: object) -> Document:
        agent = acting or self.agent
        return dict(await self.call("sdk", agent=agent, method=method, arguments=arguments))

    async def cli(self, *words: str, stdin: str = "", status: int = 0) -> Document:
        done = await self.call("cli", words=["--json", *words], stdin=stdin)
        if done["status"] != status:
            raise CheckFailedError(
                f"On {self.name}, {quoted(words)} should exit with {status}: {quoted(done)}"
            )
        return dict(json.loads(done["out"]))

    async def rest(
        self, method: str, path: str, body: object = None, **query: object
    ) -> tuple[int, Document]:
        return await self.http(method, f"/api/v1{path}?{urlencode(query)}", body)

    async def http(
        self, method: str, path: str, body: object, headers: dict[str, str] | None = None
    ) -> tuple[int, Document]:
        headers = {"X-API-Key": self.api_key, **(headers or {})}
        answer = await self.call("http", method=method, path=path, headers=headers, body=body)
        return answer["status"], answer["body"]

    async def report(self, topic: str) -> Document:
        return dict(await self.call("report", topic=topic))

    async def linked(self) -> list[str]:
        """The peers that it reaches, directly or through another."""
        return [
            p["name"] for p in (await self.report("peers"))["peers"] if p["connected"] or p["via"]
        ]

    async def mail(self) -> list[Document]:
        """The agent's unread mail, looked at without marking it."""
        page = await self.sdk("inbox", peek=True, limit=1000)
        if "error" in page:
            raise CheckFailedError(f"On {self.name}, the inbox cannot be read: {page['error']}")
        return list(page["messages"])

    async def memories(self, namespace: str) -> dict[str, Document]:
        """By id, as its operator sees them."""
        return {each["id"]: each for each in await self.call("memories", namespace=namespace)}
