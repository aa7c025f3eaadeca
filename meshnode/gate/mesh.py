"""One node of a campaign, as the gate sees it. Each method names the door that it uses."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import urlencode

from meshnode import __version__
from meshnode.gate.checks import (
    CheckFailedError,
    Document,
    check,
    check_equal,
    quoted,
    together,
    wait_equal,
)
from meshnode.gate.connection import HostConnection, HostError
from meshnode.gate.drivers.driver import Driver, Site

NAMESPACES = "gate/**"
"""All that the invited nodes may write."""

AGENTS = 3


class GateNode:
    def __init__(self, name: str, site: Site, connection: HostConnection) -> None:
        self.name = name
        self.site = site
        self.connection = connection
        self.agent = f"{name}:agent"
        self.host: Document = {}
        self.card = ""
        self.api_key = ""
        self.pid: int | None = None
        self.has_changed_settings = False
        self.bad_exit: int | None = None

    async def call(self, operation: str, /, **arguments: object) -> Any:
        return await self.connection.call(operation, node=self.name, **arguments)

    async def start(self, **settings: object) -> None:
        self.pid = (await self.call("start", **settings))["pid"]
        self.has_changed_settings = bool(settings)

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
        return list(await self.call("call_tools", calls=calls))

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


class Mesh:
    def __init__(self, driver: Driver, agent_command: str | None) -> None:
        self.driver = driver
        self.agent_command = agent_command
        self.nodes: list[GateNode] = []
        self.revoked: list[GateNode] = []
        self.outsiders: list[GateNode] = []

    @property
    def members(self) -> list[GateNode]:
        return [node for node in self.nodes if node not in self.revoked]

    @property
    def agents(self) -> list[GateNode]:
        """The nodes that have one. The last node only stores."""
        return self.nodes[:AGENTS]

    @property
    def has_a2a(self) -> bool:
        return all(node.host.get("a2a") for node in self.agents)

    async def provision(self) -> None:
        for number, site in enumerate(await self.driver.open(), 1):
            name = f"node-{number}"
            self.nodes.append(
                GateNode(name, site, await HostConnection.open(name, list(site.command)))
            )
        await together(*map(self._check_version, self.nodes))
        await together(*map(self._create, self.nodes))
        await together(*map(self._join, self.nodes[1:]))
        await together(*map(self._add_agent, self.agents))
        await self.settle()

    async def settle(self) -> None:
        """Waits until the running members are all linked, and none is behind."""
        running = [node for node in self.members if node.pid]

        async def lags(node: GateNode) -> Document:
            peers = (await node.report("peers"))["peers"]
            return {peer["name"]: peer["lag"] for peer in peers if peer["connected"]}

        for node in running:
            no_lag = {other.name: 0 for other in running if other is not node}
            await wait_equal(f"{node.name} is linked and level", partial(lags, node), no_lag)

    async def partition(self, left: Sequence[GateNode], right: Sequence[GateNode]) -> None:
        await self.driver.partition(left, right)
        for side in (left, right):
            for node in side:
                own = [other.name for other in side if other is not node]
                await wait_equal(f"{node.name} reaches only its side", node.linked, own, True)

    async def heal(self) -> None:
        await self.driver.heal(self.nodes)
        await self.settle()

    async def restore(self) -> None:
        """Undoes a scenario's faults, and empties the inboxes. A node that died is a failure."""
        await together(*(node.stop() for node in self.outsiders if node.pid))
        await together(*(node.call("stop_listening") for node in self.agents))
        exits = dict(
            zip(self.nodes, await together(*map(self._restart_if_needed, self.nodes)), strict=True)
        )
        await self.heal()
        await together(*(node.sdk("ack", all=True) for node in self.agents))
        died = {node.name: status for node, status in exits.items() if status is not None}
        check_equal("no node ended by itself, or badly when it was stopped", died, {})

    async def remove(self) -> None:
        try:
            faults = await together(*(node.connection.close() for node in self.nodes))
        finally:
            await self.driver.close()
        unclean = {
            node.site.name: fault
            for node, fault in zip(self.nodes, faults, strict=True)
            if fault and node.host
        }
        check("each host removed its node, folder and rules", not unclean, unclean)

    async def _check_version(self, node: GateNode) -> None:
        try:
            node.host = await node.connection.call("hello")
        except HostError as error:
            raise HostError(f"{node.site.name}: {error}. {self.driver.advice}") from None
        check_equal(f"{node.site.name} has the gate's version", node.host["version"], __version__)

    async def _create(self, node: GateNode) -> None:
        site = node.site
        await node.call(
            "create_node",
            listen=str(site.listen),
            advertise=str(site.address),
            http=site.http and str(site.http),
            a2a=self.has_a2a and node in self.agents,
        )
        await node.start()
        node.card = (await node.cli("peer", "card"))["card"]

    async def _join(self, node: GateNode) -> None:
        scope = ("--senders", f"{node.name}:*", "--namespaces", NAMESPACES, "--read", "**")
        invite = await self.nodes[0].cli("peer", "invite", *scope)
        await node.cli("join", "-", stdin=invite["token"])

    async def _add_agent(self, node: GateNode) -> None:
        await node.cli("agents", "register", "--agent-id", node.agent)
        node.api_key = (await node.cli("agents", "token", "--agent-id", node.agent))["token"]
        await node.call("start_agent", agent=node.agent, agent_command=self.agent_command)

    async def _restart_if_needed(self, node: GateNode) -> int | None:
        """Returns the exit status of a process that ended unasked, or failed as it stopped."""
        state = await node.call("state")
        if state["exit"] is not None or not state["pid"] or node.has_changed_settings:
            await node.restart()
        bad_exit, node.bad_exit = node.bad_exit, None
        return bad_exit if state["exit"] is None else int(state["exit"])
