"""The gate's four nodes: starting them, restoring them between scenarios, and removing them."""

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
"""The only namespaces that the invited nodes may write."""
_NODES_WITH_AGENT = 3


class GateNode:
    """Controls one node through its host. `mcp`, `sdk`, `cli` and `rest` call that interface."""

    def __init__(self, name: str, site: Site, connection: HostConnection) -> None:
        self.name = name
        self.site = site
        self.connection = connection
        self.agent = f"{name}:agent"
        self.host: Document = {}
        """The host's answer to `hello`. It is empty until the host has been reached."""
        self.card = ""
        self.api_key = ""
        self.pid: int | None = None
        self.has_changed_settings = False
        self.bad_exit: int | None = None
        """The exit status of a graceful stop that failed, until `Mesh.restore` reports it."""

    async def call(self, operation: str, /, **arguments: object) -> Any:
        return await self.connection.call(operation, node=self.name, **arguments)

    async def start(self, **settings: object) -> None:
        self.pid = (await self.call("start_with", **settings))["pid"]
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
        """Makes the node's agent call one MCP tool over stdio."""
        return (await self.mcp_each(tool, [arguments]))[0]

    async def notify(self, recipient: "GateNode", payload: str, **options: object) -> Document:
        return await self.mcp("notify", to=recipient.agent, payload=payload, **options)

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

    async def peers(self) -> list[Document]:
        return list((await self.report("peers"))["peers"])

    async def probe_tls(self, other: "GateNode") -> Document:
        return dict(await self.call("probe_tls", address=str(other.site.address), card=other.card))

    async def linked(self) -> list[str]:
        """The names of the peers that this node reaches, directly or through a relay."""
        return [peer["name"] for peer in await self.peers() if peer["connected"] or peer["via"]]

    async def mail(self) -> list[Document]:
        """The agent's unread mail, read without marking it as shown."""
        page = await self.sdk("inbox", peek=True, limit=1000)
        if "error" in page:
            raise CheckFailedError(f"On {self.name}, the inbox cannot be read: {page['error']}")
        return list(page["messages"])

    async def unread_ids(self) -> list[str]:
        return sorted(message["id"] for message in await self.mail())

    async def wait_for_mail(self, *receipts: Document) -> None:
        """Waits until the agent has exactly these messages unread, each once."""
        ids = sorted(receipt["id"] for receipt in receipts)
        claim = f"the agent on {self.name} has {len(ids)} unread, and they are the ones sent"
        await wait_equal(claim, self.unread_ids, ids)

    async def contents(self, namespace: str) -> dict[str, str]:
        return {id_: each["content"] for id_, each in (await self.memories(namespace)).items()}

    async def memories(self, namespace: str) -> dict[str, Document]:
        """The namespace's memories by id, read as the node's operator."""
        return {each["id"]: each for each in await self.call("memories", namespace=namespace)}


class Mesh:
    def __init__(self, driver: Driver, agent_command: str | None) -> None:
        self.driver = driver
        self.agent_command = agent_command
        self.nodes: list[GateNode] = []
        self.revoked: list[GateNode] = []
        self.outsiders: list[GateNode] = []
        """The nodes that a scenario has started without adding them to the mesh."""

    @property
    def members(self) -> list[GateNode]:
        return [node for node in self.nodes if node not in self.revoked]

    @property
    def agents(self) -> list[GateNode]:
        """The nodes that have an agent. The last node has none, and only stores."""
        return self.nodes[:_NODES_WITH_AGENT]

    @property
    def has_a2a(self) -> bool:
        return all(node.host.get("a2a") for node in self.agents)

    async def provision(self) -> None:
        for number, site in enumerate(await self.driver.open(), 1):
            name = f"node-{number}"
            connection = await HostConnection.open(name, list(site.command))
            self.nodes.append(GateNode(name, site, connection))
        await together(*map(self._check_version, self.nodes))
        await together(*map(self._create, self.nodes))
        await together(*map(self._join, self.nodes[1:]))
        await together(*map(self._add_agent, self.agents))
        await self.settle()

    async def settle(self) -> None:
        """Waits until the running members are all linked, and none is behind."""
        running = [node for node in self.members if node.pid]

        async def lags(node: GateNode) -> Document:
            return {peer["name"]: peer["lag"] for peer in await node.peers() if peer["connected"]}

        for node in running:
            no_lag = {other.name: 0 for other in running if other is not node}
            await wait_equal(f"{node.name} is linked and level", partial(lags, node), no_lag)

    async def partition(self, left: Sequence[GateNode], right: Sequence[GateNode]) -> None:
        await self.driver.partition(left, right)
        for side in (left, right):
            for node in side:
                own = [other.name for other in side if other is not node]
                await wait_equal(f"{node.name} reaches only its side", node.linked, own, fault=True)

    async def heal(self) -> None:
        await self.driver.heal(self.nodes)
        await self.settle()

    async def restore(self) -> None:
        """Undoes a scenario's faults and empties the inboxes. It fails if a node had died."""
        await together(*(node.stop() for node in self.outsiders if node.pid))
        await together(*(node.call("stop_listening") for node in self.agents))
        exits = await together(*map(self._restart_if_needed, self.nodes))
        await self.heal()
        await together(*(node.sdk("ack", all=True) for node in self.agents))
        died = {n.name: code for n, code in zip(self.nodes, exits, strict=True) if code is not None}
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
        await node.connection.call(
            "create_node",
            name=node.name,
            listen=str(site.listen),
            advertise=str(site.address),
            http=str(site.http or ""),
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
        """Returns the exit status if the node died by itself, or failed while it was stopping."""
        state = await node.call("state")
        if state["exit"] is not None or not state["pid"] or node.has_changed_settings:
            await node.restart()
        bad_exit, node.bad_exit = node.bad_exit, None
        return bad_exit if state["exit"] is None else int(state["exit"])
