"""The mesh of a campaign: making it, keeping it whole between scenarios, and removing it."""

from collections.abc import Sequence
from functools import partial

from meshnode import __version__
from meshnode.gate.drivers.sites import Driver
from meshnode.gate.journal import Document, becomes, check, same, together
from meshnode.gate.line import HostError, Line
from meshnode.gate.member import NAMESPACES, Member

AGENTS = 3


class Mesh:
    def __init__(self, driver: Driver, agent_command: str | None) -> None:
        self.driver = driver
        self.agent_command = agent_command
        self.nodes: list[Member] = []
        self.revoked: list[Member] = []
        self.outsiders: list[Member] = []

    @property
    def members(self) -> list[Member]:
        return [node for node in self.nodes if node not in self.revoked]

    @property
    def agents(self) -> list[Member]:
        """The nodes that have one. The last node only stores."""
        return self.nodes[:AGENTS]

    @property
    def has_a2a(self) -> bool:
        return all(node.host.get("a2a") for node in self.agents)

    async def provision(self) -> None:
        for number, site in enumerate(await self.driver.open(), 1):
            name = f"node-{number}"
            self.nodes.append(Member(name, site, await Line.open(name, list(site.command))))
        await together(*map(self._greet, self.nodes))
        await together(*map(self._make, self.nodes))
        await together(*map(self._join, self.nodes[1:]))
        await together(*map(self._employ, self.agents))
        await self.settle()

    async def settle(self) -> None:
        """Waits until the running members are all linked, and none is behind."""
        running = [node for node in self.members if node.pid]

        async def lags(node: Member) -> Document:
            peers = (await node.report("peers"))["peers"]
            return {peer["name"]: peer["lag"] for peer in peers if peer["connected"]}

        for node in running:
            level = {other.name: 0 for other in running if other is not node}
            await becomes(f"{node.name} is linked and level", partial(lags, node), level)

    async def partition(self, left: Sequence[Member], right: Sequence[Member]) -> None:
        await self.driver.partition(left, right)
        for side in (left, right):
            for node in side:
                own = [other.name for other in side if other is not node]
                await becomes(f"{node.name} reaches only its side", node.linked, own, True)

    async def heal(self) -> None:
        await self.driver.heal(self.nodes)
        await self.settle()

    async def restore(self) -> None:
        """Undoes a scenario's faults, and empties the inboxes. A node that died is a failure."""
        await together(*(node.stop() for node in self.outsiders if node.pid))
        await together(*(node.call("deafen") for node in self.agents))
        exits = dict(zip(self.nodes, await together(*map(self._revive, self.nodes)), strict=True))
        await self.heal()
        await together(*(node.sdk("ack", all=True) for node in self.agents))
        died = {node.name: status for node, status in exits.items() if status is not None}
        same("no node ended by itself, or badly when it was stopped", died, {})

    async def remove(self) -> None:
        try:
            faults = await together(*(node.line.close() for node in self.nodes))
        finally:
            await self.driver.close()
        unclean = {
            node.site.name: fault
            for node, fault in zip(self.nodes, faults, strict=True)
            if fault and node.host
        }
        check("each host removed its node, folder and rules", not unclean, unclean)

    async def _greet(self, node: Member) -> None:
        try:
            node.host = await node.line.call("hello")
        except HostError as error:
            raise HostError(f"{node.site.name}: {error}. {self.driver.advice}") from None
        same(f"{node.site.name} has the gate's version", node.host["version"], __version__)

    async def _make(self, node: Member) -> None:
        site = node.site
        await node.call(
            "make",
            listen=str(site.listen),
            advertise=str(site.address),
            http=site.http and str(site.http),
            a2a=self.has_a2a and node in self.agents,
        )
        await node.start()
        node.card = (await node.cli("peer", "card"))["card"]

    async def _join(self, node: Member) -> None:
        scope = ("--senders", f"{node.name}:*", "--namespaces", NAMESPACES, "--read", "**")
        invite = await self.nodes[0].cli("peer", "invite", *scope)
        await node.cli("join", "-", stdin=invite["token"])

    async def _employ(self, node: Member) -> None:
        await node.cli("agents", "register", "--agent-id", node.agent)
        node.api_key = (await node.cli("agents", "token", "--agent-id", node.agent))["token"]
        await node.call("hire", agent=node.agent, agent_command=self.agent_command)

    async def _revive(self, node: Member) -> int | None:
        """Returns the exit status of a process that ended unasked, or failed as it stopped."""
        state = await node.call("state")
        if state["exit"] is not None or not state["pid"] or node.is_altered:
            await node.restart()
        bad_exit, node.bad_exit = node.bad_exit, None
        return bad_exit if state["exit"] is None else int(state["exit"])
