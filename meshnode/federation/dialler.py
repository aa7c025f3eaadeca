"""Keeps dialling every peer that has an address and no link."""

import asyncio
import logging
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import grpc

from meshnode.federation import channels
from meshnode.federation.driver import Driver
from meshnode.federation.resolver import UNRESOLVED, Resolver
from meshnode.federation.streams import GrpcStream
from meshnode.model.addresses import Address
from meshnode.model.concurrency import Tasks, keep_running, wait_at_most
from meshnode.model.names import NodeKey
from meshnode.model.text import safe_line
from meshnode.replication.effects import Notice, StatusHeard
from meshnode.replication.state import LinkChanged
from meshnode.trust.certificates import Leaf

log = logging.getLogger(__name__)

FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 1.0
"""The longest pause between dials, so a peer that returns is found within about a second."""
STAGGER_S = 0.1
"""The delay between dials of a peer's addresses, so that usually only one is tried."""
STEADY_S = 2.0
"""If a link that lasted this long ends, its peer is redialled at once."""
CAUSES_TO_LOG = 100
REFUSALS_TO_LOG = 5
"""The refusal at which to warn. A few are normal until both sides of a join store the grant."""


class Dialler:
    def __init__(
        self, driver: Driver, leaf: Leaf, addresses_of: Callable[[NodeKey], Sequence[Address]]
    ) -> None:
        self._driver = driver
        self._leaf = leaf
        self._addresses_of = addresses_of
        self._tasks = Tasks()
        self._retry_events: dict[NodeKey, asyncio.Event] = {}
        self._failures: dict[NodeKey, dict[Address, str]] = {}
        self._refusals: Counter[NodeKey] = Counter()
        self._logged: dict[NodeKey, set[tuple[Address, str]]] = defaultdict(set)
        """The failures logged since each peer's last link, so that each is logged only once."""
        self._resolver = Resolver()
        self._running = False
        driver.watchers.append(self._on_notice)

    async def __aenter__(self) -> None:
        self._running = True
        self.on_policy()

    async def __aexit__(self, *details: object) -> None:
        self.stop()
        await self._tasks.__aexit__(*details)

    def stop(self) -> None:
        """Stops dialling. Open links continue until the `async with` block ends."""
        self._running = False

    def on_policy(self) -> None:
        for peer in self._driver.state.policy.peers:
            if self._running and peer not in self._retry_events:
                self._retry_events[peer] = asyncio.Event()
                if self._addresses_of(peer):
                    self._driver.replica.on_dialling(peer)
                self._tasks.spawn(keep_running(self._keep_linked, peer))

    def dial_now(self, peer: NodeKey) -> None:
        """Forgets the peer's failures, and dials it without waiting out the pause."""
        self._failures.pop(peer, None)
        if retry := self._retry_events.get(peer):
            retry.set()

    def failures(self, peer: NodeKey) -> dict[Address, str]:
        """Why the last attempt at each address failed."""
        known = self._failures.get(peer, {})
        return {address: known[address] for address in self._addresses_of(peer) if address in known}

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, LinkChanged):
            del self._refusals[notice.peer]
            self._logged.pop(notice.peer, None)
            self.dial_now(notice.peer)
        elif isinstance(notice, StatusHeard) and notice.node in self._retry_events:
            tried = self._failures.get(notice.node, {}).keys()
            if set(self._addresses_of(notice.node)) - tried:
                self._retry_events[notice.node].set()

    async def _keep_linked(self, peer: NodeKey) -> None:
        """Dials whenever there is no link. Attempts overlap, so one that hangs delays no other."""
        state, retry, pause_s = self._driver.state, self._retry_events[peer], FIRST_PAUSE_S
        while peer in state.policy.peers:
            retry.clear()
            began = time.monotonic()
            if peer in state.links:
                await retry.wait()
                if time.monotonic() > began + STEADY_S:
                    pause_s = FIRST_PAUSE_S
                await asyncio.sleep(pause_s * random.random())
            else:
                self._tasks.spawn(self._try_all(peer))
                await asyncio.sleep(FIRST_PAUSE_S)
                await wait_at_most(pause_s * random.uniform(0.8, 1.0), retry.wait())
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        del self._retry_events[peer], self._refusals[peer]
        self._failures.pop(peer, None)
        self._logged.pop(peer, None)

    async def _try_all(self, peer: NodeKey) -> None:
        async with asyncio.TaskGroup() as attempts:
            for rank, address in enumerate(self._addresses_of(peer)):
                attempts.create_task(self._try(peer, address, rank * STAGGER_S))
        self._driver.act(partial(self._driver.replica.on_dial_failed, peer))

    async def _try(self, peer: NodeKey, address: Address, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        if not self._is_wanted(peer):
            return
        ips = await self._resolver.resolve(address, channels.HANDSHAKE_S)
        if not ips or not self._is_wanted(peer):
            self._failed(peer, address, UNRESOLVED)
            return
        root = self._driver.state.policy.members[peer].card.root
        async with channels.open_channel(ips, root, self._leaf) as channel:
            call: grpc.aio.StreamStreamCall[bytes, bytes] = channel.stream_stream(channels.LINK)()
            try:
                async with asyncio.timeout(channels.HANDSHAKE_S):
                    first = await call.read()
            except grpc.aio.AioRpcError as error:
                self._failed(peer, address, channels.explain(error))
            except TimeoutError:
                self._failed(peer, address, "it does not answer")
            else:
                if isinstance(first, bytes) and self._is_wanted(peer):
                    stream = GrpcStream(call.read, call.write)
                    reason = await stream.run(self._driver, peer, first)
                    if stream.was_refused:
                        self._failed(peer, address, reason)

    def _is_wanted(self, peer: NodeKey) -> bool:
        state = self._driver.state
        return self._running and peer in state.policy.peers and peer not in state.links

    def _failed(self, peer: NodeKey, address: Address, cause: str) -> None:
        if not self._is_wanted(peer):
            return
        known = self._failures[peer] = self.failures(peer)
        name = self._driver.state.policy.name_of(peer)
        if cause == channels.REFUSES_US:
            self._refusals[peer] += 1
            if self._refusals[peer] == REFUSALS_TO_LOG:
                log.warning("no link with %s at %s: %s", name, address, channels.REFUSAL_ADVICE)
        elif (address, cause) not in (logged := self._logged[peer]) and len(logged) < CAUSES_TO_LOG:
            logged.add((address, cause))
            log.info("cannot reach %s at %s: %s", name, address, safe_line(cause))
        known[address] = cause
