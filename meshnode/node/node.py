"""Wires a node together, starts its parts in order and stops them in reverse."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from meshnode.api import table
from meshnode.api.mesh import Discovered, Endpoints, HubStatus
from meshnode.api.operation import serves
from meshnode.doors.api_socket import ApiDoor
from meshnode.doors.calls import Calls
from meshnode.features.agents.kinds import AgentChanges
from meshnode.features.mail.kinds import InboxCache, MailChanges
from meshnode.features.membership.links import STOPPING
from meshnode.features.memory.kinds import MemoryChanges
from meshnode.features.registry import REGISTRY
from meshnode.features.services import Services
from meshnode.federation.driver import Driver, LoopClock
from meshnode.federation.interfaces import own_addresses
from meshnode.federation.server import FederationServer
from meshnode.model.addresses import Address
from meshnode.model.concurrency import Faults, Tasks, kind_of, repeat, until
from meshnode.model.errors import InvalidError, MeshnodeError, StorageError
from meshnode.model.home import Home
from meshnode.model.names import LOG_ID_BYTES, fingerprint
from meshnode.node.config import HTTP_DEFAULT, Config
from meshnode.record.changes import Changes
from meshnode.record.store import Store, open_store
from meshnode.replication.replica import Replica
from meshnode.replication.state import State
from meshnode.runtime.context import NodeContext
from meshnode.runtime.outbox import Outbox
from meshnode.runtime.service import Chore, Service
from meshnode.trust.cards import Card
from meshnode.trust.certificates import make_leaf
from meshnode.trust.keys import SigningKey
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.wake.hub import Hub
from meshnode.wake.server import HubServer
from meshnode.wire.v1.api_pb2 import Report

if TYPE_CHECKING:
    from meshnode.doors.a2a.door import A2aDoor
    from meshnode.federation.discovery import Discovery, Neighbour

log = logging.getLogger(__name__)

REFUSAL_REVIEW_S = 1.0
ADDRESS_CHECK_S = 2.0
DRAIN_S = 3.0
"""At a stop, accepted writes get this long to reach the disk and their quorums."""


@asynccontextmanager
async def open_node(home: Home, config: Config, *, online: bool) -> AsyncIterator["Node"]:
    """Runs a node in a home that the caller has locked. Offline, it serves only `Node.calls`.

    If the store's writer or replication fails, the block is cancelled and MeshnodeError is raised.
    """
    key = SigningKey.load(home.node_key)
    card = Card.issue(key, config.name, own_addresses(config.listen, config.advertise))
    async with AsyncExitStack() as stack:
        tasks, faults = Tasks(), Faults()
        stack.enter_context(faults.listening())
        store = await stack.enter_async_context(open_store(home, card, REGISTRY, tasks.spawn))
        await stack.enter_async_context(tasks)
        if online and store.has_lost_trust:
            raise _lost_trust_error(home, config)
        node = Node(home, config, key, store, tasks, faults, online)
        async with node.until_broken():
            if online:
                await node.go_online(stack)
            try:
                yield node
            finally:
                await node.drain()


def _lost_trust_error(home: Home, config: Config) -> InvalidError:
    return InvalidError(
        f"{home.trust} is missing, though the store shows that this node was in a mesh. Without it"
        " the node would count one copy as a quorum, so it does not start. No mail is lost. Put"
        f" the file back from a backup, or run `{home.command('join TOKEN')}` with a new invite,"
        " or enrol its peers again. If it was its own root, or is to run alone, run:"
        f" {home.command(f'peer allow {config.name} --admin')}"
    )


class Node(Service):
    """Owns a node's parts. It is also a Service, for its sockets' operations, chores and alerts."""

    def __init__(
        self,
        home: Home,
        config: Config,
        key: SigningKey,
        store: Store,
        tasks: Tasks,
        faults: Faults,
        online: bool,
    ) -> None:
        self.config = config
        self.addresses = store.policy.members[store.policy.me].card.addresses
        self._leaf = make_leaf(key)
        self._server: FederationServer | None = None
        self._hub_server: HubServer | None = None
        self._discovery: Discovery | None = None
        self._http_alert: str | None = None
        self._broken: MeshnodeError | None = None

        state = State(key, os.urandom(16), store.policy, store.opened.heads, store.opened.forks)
        driver = Driver(Replica(state, partial(os.urandom, LOG_ID_BYTES)), store, LoopClock())
        outbox = Outbox(driver, lambda: store.is_full, store.need_of)
        store.room_watchers.append(driver.on_room)
        store.is_own = lambda batch: batch.log == driver.replica.writer.log
        self.endpoints: Endpoints = {
            "listen": str(config.listen or "off"),
            "addresses": list(map(str, self.addresses)),
            "hub": False,
            "url": None,
        }
        self._context = NodeContext(
            home, key, store, driver, outbox, tasks, config.quorum, online, faults, self.endpoints
        )
        store.subscribe(Changes, driver.on_commit)
        store.subscribe(Changes, lambda changes: outbox.observe(changes.clocks))
        self._services = Services(self._context, self._leaf, self._card, config)
        self._services.agents.presence.watchers.append(lambda _: self._update_gossip())
        self._services.add(self)
        self.calls = Calls(self._services)

    # Starting. Each part goes on the stack, which stops them in reverse order.

    async def go_online(self, stack: AsyncExitStack) -> None:
        context, config = self._context, self.config
        # Wait for the jobs that the services queued in their constructors.
        with suppress(StorageError):
            await context.store.run(lambda _: None)
        a2a = await self._start_a2a(stack)
        hub = await self._start_hub(stack)
        self._update_gossip()
        await self._start_federation(stack)
        if config.discovery:
            await self._start_discovery(stack)
        await self._start_http(stack, hub, a2a)
        await stack.enter_async_context(ApiDoor(self.calls).socket)
        chores = await stack.enter_async_context(Tasks())
        for service in self._services.all:
            for chore in service.chores():
                chores.spawn(chore)

    async def _start_a2a(self, stack: AsyncExitStack) -> "A2aDoor | None":
        if not (settings := self.config.a2a_settings(self._context.home)):
            return None
        settings.check(self._context.home.config)
        from meshnode.doors.a2a.door import A2aDoor

        door = A2aDoor(settings, self._services.tasks)
        await stack.enter_async_context(door.running())
        return door

    async def _start_hub(self, stack: AsyncExitStack) -> Hub | None:
        context, services, store = self._context, self._services, self._context.store
        if not self.config.hub_enabled:
            context.home.hub_socket.unlink(missing_ok=True)
            return None
        watermarks = {agent: each.high_watermark for agent, each in store.cache(InboxCache).items()}
        router = services.turns.router
        hub = Hub(context.me, store.opened.epoch, watermarks, services.agents.directory, router)

        def on_agents(changes: AgentChanges) -> None:
            for agent in changes.agents:
                hub.on_key_changed(agent)

        def on_memories(changes: MemoryChanges) -> None:
            now_ms = context.now_ms()
            if live := [c for c in changes.memories if not 0 < (c.expires_at_ms or 0) <= now_ms]:
                hub.announce(live)

        # For each commit, tell the hub first of withdrawn mail, and only then of delivered mail.
        store.subscribe(MailChanges, lambda changes: hub.withdraw(changes.withdrawn), first=True)
        store.subscribe(AgentChanges, on_agents)
        store.subscribe(MemoryChanges, on_memories)
        services.mail.arrivals.watchers.insert(0, hub.wake)
        router.remind = hub.remind
        self._hub_server = HubServer(context.home.hub_socket, hub)
        await stack.enter_async_context(self._hub_server)
        self.endpoints["hub"] = True
        return hub

    async def _start_federation(self, stack: AsyncExitStack) -> None:
        context, membership = self._context, self._services.membership
        store, admit = context.store, membership.invites.admit

        def follow_trust(_: object) -> None:
            if self._server:
                self._server.trust(store.policy, store.local)
            membership.dialler.on_policy()

        store.subscribe(Policy, follow_trust)
        store.subscribe(LocalTrust, follow_trust)
        if listen := self.config.listen:
            self._server = FederationServer(listen, self._leaf, context.driver, admit)
            self._server.trust(store.policy, store.local)
            await stack.enter_async_context(self._server)
        await stack.enter_async_context(membership.dialler)

    async def _start_discovery(self, stack: AsyncExitStack) -> None:
        from meshnode.federation.discovery import Discovery

        context, membership = self._context, self._services.membership

        def on_found(neighbour: "Neighbour") -> None:
            for peer in context.policy.peers:
                if fingerprint(peer) == neighbour.fingerprint:
                    membership.addresses.on_lan[neighbour.fingerprint] = neighbour.addresses
                    membership.dialler.dial_now(peer)

        self._discovery = Discovery(self.config.name, fingerprint(context.me), on_found)
        stack.push_async_callback(self._discovery.close)
        await self._discovery.follow(self.addresses)

    async def _start_http(
        self, stack: AsyncExitStack, hub: Hub | None, a2a: "A2aDoor | None"
    ) -> None:
        """If the default address is taken, perhaps by another node, this one runs without HTTP."""
        if not (settings := self.config.http_settings(self._context.home)):
            return
        from meshnode.doors.http.server import AddressTakenError, HttpDoor
        from meshnode.doors.http_app import make_app

        settings.check(self._context.home.config)
        try:
            door = HttpDoor(settings, self.calls, hub, a2a, make_app)
            await stack.enter_async_context(door)
            self.endpoints["url"] = settings.url
        except AddressTakenError as error:
            if settings.listen != HTTP_DEFAULT:
                raise
            self._http_alert = f"This node runs without HTTP. {error}"
            log.warning("%s", self._http_alert)

    # Running

    def chores(self) -> Iterable[Chore]:
        yield repeat(ADDRESS_CHECK_S, self._follow_addresses)
        if server := self._server:
            yield repeat(REFUSAL_REVIEW_S, lambda: server.refusals.review(time.monotonic()))

    async def alerts(self, caller: str) -> list[str]:
        faults = self._context.faults.alerts(f"The node carries on. See {self._context.home.log}.")
        return [self._http_alert, *faults] if self._http_alert else faults

    @serves(table.HUB_STATUS)
    async def hub_status(self, caller: str, call: Report) -> HubStatus:
        return self._hub_server.describe() if self._hub_server else {"enabled": False}

    @serves(table.LIST_DISCOVERED)
    async def list_discovered(self, caller: str, call: Report) -> Discovered:
        if self._discovery is None:
            raise InvalidError(
                f"Discovery is off. Set `discovery = true` in {self._context.home.config}, on each"
                " node that should be seen too, and restart them."
            )
        peers = set(map(fingerprint, self._context.policy.peers))
        found = sorted(self._discovery.neighbours.values(), key=lambda each: each.name)
        return {
            "nodes": [
                {
                    "name": each.name,
                    "fingerprint": each.fingerprint,
                    "addresses": list(map(str, each.addresses)),
                    "enrolled": each.fingerprint in peers,
                }
                for each in found
            ]
        }

    def _card(self, addresses: Sequence[Address]) -> Card:
        """This node's card, with these addresses or, if there are none, with its own."""
        dialable = (addresses or self.addresses) if self.config.listen else ()
        return Card.issue(self._context.key, self.config.name, dialable)

    def _update_gossip(self) -> None:
        driver, presence = self._context.driver, self._services.agents.presence
        described = (list(map(str, self.addresses)), dict(presence.states), dict(presence.sessions))
        driver.act(partial(driver.replica.gossip.describe, *described))

    async def _follow_addresses(self) -> None:
        addresses = own_addresses(self.config.listen, self.config.advertise)
        if addresses != self.addresses:
            log.info("this node's addresses are now %s", ", ".join(map(str, addresses)))
            self.addresses, self.endpoints["addresses"] = addresses, list(map(str, addresses))
            self._update_gossip()
        if self._discovery:
            await self._discovery.follow(addresses)

    # Stopping

    @asynccontextmanager
    async def until_broken(self) -> AsyncIterator[None]:
        """Cancels the block if the store's writer or replication fails: state is then unknown."""

        def on_broken(part: str, fault: BaseException) -> None:
            log.critical("%s has failed, so the node stops", part, exc_info=fault)
            if self._broken is None:
                self._broken = MeshnodeError(
                    f"The node has stopped, because {part} raised {kind_of(fault)}. What it had"
                    f" stored is safe. See {home.log}, and start it again: {home.command('up')}"
                )
                with suppress(RuntimeError):  # the block is already over
                    block.reschedule(0)

        home = self._context.home
        self._context.store.on_broken = partial(on_broken, "the store's writer")
        self._context.driver.on_broken = partial(on_broken, "the replication core")
        try:
            async with asyncio.timeout(None) as block:
                yield
        except TimeoutError:
            if self._broken is None:
                raise
        if self._broken:
            raise self._broken

    async def drain(self) -> None:
        """Refuses new writes, waits for the accepted ones, and closes the links."""
        context, services = self._context, self._services
        if self._broken:
            return
        for service in reversed(services.all):
            await service.finish_writes()
        context.outbox.close()
        await until(lambda: not context.outbox.busy and context.driver.replica.is_settled, DRAIN_S)
        for service in reversed(services.all):
            service.stop()
        context.driver.close(STOPPING)
        if context.online:
            await asyncio.sleep(0.02)  # This lets the last frames and answers be sent.
