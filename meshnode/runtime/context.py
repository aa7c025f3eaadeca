"""The parts of a running node that every feature's service may use."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from meshnode.api.mesh import Endpoints
from meshnode.federation.driver import Driver
from meshnode.model.concurrency import Faults, Tasks, until
from meshnode.model.entries import hash_body, make_body
from meshnode.model.home import Home
from meshnode.model.names import NodeKey
from meshnode.record.store import Store, resolving
from meshnode.replication.effects import Outcome, Write
from meshnode.runtime.outbox import Outbox, WriteGroup
from meshnode.trust.keys import SigningKey
from meshnode.trust.policy import Policy
from meshnode.wire.v1.log_pb2 import Header

Document = dict[str, Any]
"""A JSON object."""

ANNOUNCE_S = 0.5
"""How long a write of a grant, revocation or agent's key waits for the linked peers."""


@dataclass(slots=True)
class NodeContext:
    home: Home
    key: SigningKey
    store: Store
    driver: Driver
    outbox: Outbox
    tasks: Tasks
    quorum: int | None
    """The configured quorum, if any. `meshnode quorum` changes it while the node runs."""
    online: bool
    """False when a command has opened the home of a stopped node."""
    faults: Faults
    endpoints: Endpoints
    """Where the node can be reached. It updates this when a server opens or an address changes."""

    @property
    def me(self) -> NodeKey:
        return self.driver.state.me

    @property
    def policy(self) -> Policy:
        return self.store.policy

    @property
    def default_quorum(self) -> int:
        return self.quorum or (2 if self.policy.peers else 1)

    def now_ms(self) -> int:
        return int(self.driver.clock.wall() * 1000)

    def expiry_ms(self, ttl_ms: int) -> int:
        """When a ttl that starts now runs out."""
        return self.store.stamp(self.now_ms()) + ttl_ms

    def write(
        self, header: Header, body: bytes = b"", hosts: Collection[NodeKey] = (), needed: int = 1
    ) -> asyncio.Future[Outcome]:
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        write = Write(header, body, resolving(future), needed, ANNOUNCE_S, hosts)
        self.outbox.submit(WriteGroup([write]))
        return future

    def announce(self, header: Header, record: Message) -> asyncio.Future[Outcome]:
        """Writes a grant, revocation or agent's key, and waits briefly for all linked peers."""
        body = make_body(record)
        header.body_hash = hash_body(body)
        linked = tuple(self.driver.state.links)
        return self.write(header, body, linked, 1 + len(linked))

    async def sync_with_peers(self, timeout_s: float = 1.0) -> None:
        """Fetches what the linked peers have, waiting no longer than the timeout."""
        replica = self.driver.replica
        self.driver.act(lambda _: replica.resync())
        await until(lambda: replica.caught_up, timeout_s)
