"""Reports for `status`, the metrics, the console and `peer held`, which lists refused entries."""

import os
import time
from collections.abc import Iterator, Sequence
from itertools import combinations

from meshnode import __version__
from meshnode.api import table
from meshnode.api.mesh import Held, HeldEntry, Status
from meshnode.api.operation import serves
from meshnode.features.agents.queries import Directory
from meshnode.features.mail.kinds import InboxCache
from meshnode.features.mail.queries.pending import PendingQueries
from meshnode.features.membership.service import MembershipService
from meshnode.features.turns.service import TurnService
from meshnode.model.mail import InboxCounts
from meshnode.model.names import origin_of
from meshnode.model.text import counted
from meshnode.model.times import rough_duration
from meshnode.record.queries import RecordQueries, Stored
from meshnode.replication.writer import HAS_LEFT
from meshnode.runtime.context import Document, NodeContext
from meshnode.runtime.service import Service
from meshnode.trust.policy import Policy
from meshnode.wire.v1.api_pb2 import Report
from meshnode.wire.v1.log_pb2 import Header, Kind

SKEW_ALERT_S = 30.0


class StatusService(Service):
    def __init__(
        self,
        context: NodeContext,
        directory: Directory,
        membership: MembershipService,
        turns: TurnService,
        services: Sequence[Service],
    ) -> None:
        """`services` is the list of all services, whose alerts the status includes."""
        self._context = context
        self._directory = directory
        self._membership = membership
        self._turns = turns
        self._services = services
        self._record = context.store.queries(RecordQueries)
        self._pending = context.store.queries(PendingQueries)
        self._inboxes = context.store.cache(InboxCache)

    @serves(table.STATUS)
    async def status(self, caller: str, call: Report) -> Status:
        context = self._context
        alerts = list(self._node_alerts(await self._record.count_damaged()))
        for service in self._services:
            alerts += await service.alerts(caller)
        return {
            **self._membership.identity(context.me),
            "name": context.policy.members[context.me].card.name,
            "version": __version__,
            "pid": os.getpid(),
            "cpu_s": round(time.process_time(), 4),
            "quorum": context.default_quorum,
            "peers": (await self._membership.list_peers(caller, call))["peers"],
            "held": await self._record.count_held(),
            "unreplicated": self._membership.links.unreplicated(),
            "to_catch_up": context.driver.replica.positions.to_catch_up(),
            "bytes_sent": context.driver.traffic["sent"],
            "bytes_received": context.driver.traffic["received"],
            "alerts": alerts,
            **context.endpoints,
            **self._turns.guard.pauses(),
        }

    @serves(table.LIST_HELD)
    async def list_held(self, caller: str, call: Report) -> Held:
        held = [describe_held(e, self._context.policy) for e in await self._record.list_held()]
        return {"held": held, "count": await self._record.count_held()}

    async def unread(self) -> tuple[int, float]:
        """How many messages wait for this node's agents, and the age of the oldest in seconds."""
        directory = self._directory
        counts = {a: n.unread for a, n in self._inboxes.items() if n.unread and directory.key_of(a)}
        oldest = await self._pending.oldest_unread(list(counts))
        return sum(counts.values()), max(map(self._age_s, oldest.values()), default=0.0)

    async def agents_with_mail(self) -> list[Document]:
        """Every agent with its unread mail. `unread` is None if none of its mail is stored here."""
        directory = self._directory
        oldest = await self._pending.oldest_unread(
            [a for a, n in self._inboxes.items() if n.unread]
        )
        agents: list[Document] = list(map(dict, directory.describe_all()))
        for each in agents:
            agent = each["agent_id"]
            counts, header = self._inboxes.get(agent, InboxCounts()), oldest.get(agent)
            each["unread"] = (
                counts.unread if counts.high_watermark or directory.local(agent) else None
            )
            each["oldest_unread"] = (
                {"id": header.object_id.hex(), "age_s": self._age_s(header)} if header else None
            )
        return agents

    def links_among_peers(self) -> list[tuple[str, str]]:
        """The links between reachable peers that both ends report."""
        name_of, driver = self._context.policy.name_of, self._context.driver
        gossip = driver.replica.gossip
        reachable = sorted(gossip.routes(driver.clock.monotonic()))
        return [
            (name_of(one), name_of(other))
            for one, other in combinations(reachable, 2)
            if gossip.are_linked(one, other) and gossip.are_linked(other, one)
        ]

    def _age_s(self, header: Header) -> float:
        return max(self._context.driver.clock.wall() - header.clock / 1e6, 0.0)

    def _node_alerts(self, damaged: int) -> Iterator[str]:
        context = self._context
        policy, state = context.policy, context.driver.state
        name_of, me = policy.name_of, policy.members[policy.me]
        if context.store.failure:
            yield f"The store cannot be written: {context.store.failure}"
        if damaged:
            yield (
                f"Damage was found in {counted(damaged, 'stored entry', 'stored entries')}. Peers"
                " are being asked for intact copies. Check the disk, and run `meshnode verify`."
            )
        if state.has_left or any(each > me.generation for each in state.left_in.values()):
            yield HAS_LEFT
        elif me.current is None:
            remedy = "a new home and a new invite" if me.revoked else "a new invite"
            yield f"This node was {me.role_label}, so the mesh ignores it. It needs {remedy}."
        if context.default_quorum > 1 + len(policy.peers):
            yield (
                f"The default quorum is {context.default_quorum}, but this node has"
                f" {counted(len(policy.peers), 'peer')}, so every write misses it."
            )
        for node in self._membership.links.duplicate_keys():
            yield (
                f"Two live processes use the key of {name_of(node)}: its home was copied. Stop one,"
                " and give it a home of its own with `meshnode init`."
            )
        for fork in state.forks.values():
            yield (
                f"A log of {name_of(origin_of(fork.log))} is forked at position {fork.position},"
                " and is held from there. A resumed memory snapshot does that; if there was none,"
                " revoke that node."
            )
        for name in policy.shared_names:
            keys = (
                k for k in (policy.me, *policy.peers) if policy.members[k].card.name.lower() == name
            )
            yield (
                f"Several nodes have the name {name}: {', '.join(sorted(map(name_of, keys)))}. They"
                " are kept apart. Remove one, or give it a new home with another name."
            )
        for agent, nodes in self._directory.on_several_hosts().items():
            yield (
                f"Agent {agent} is registered on {', '.join(sorted(map(name_of, nodes)))}, and each"
                " gets its mail. If that is a mistake, run on the wrong host:"
                f" meshnode agents revoke-key --agent-id {agent}"
            )
        for peer, link in state.links.items():
            if abs(offset_s := link.clock_offset_s or 0.0) > SKEW_ALERT_S:
                yield (
                    f"The clock of {name_of(peer)} is {rough_duration(abs(offset_s))}"
                    f" {'ahead of' if offset_s > 0 else 'behind'} this node's. Delivery is not"
                    " affected, but times shown and ttls are."
                )


def describe_held(entry: Stored, policy: Policy) -> HeldEntry:
    header = entry.header
    known = header.kind in Kind.values()
    return {
        "id": header.object_id.hex() or f"{entry.log[-8:].hex()}-{entry.position}",
        "kind": Kind.Name(header.kind).removeprefix("KIND_").lower() if known else "unknown",
        "origin": policy.name_of(origin_of(entry.log)),
        "sender": header.sender[:200],
        "namespace": header.namespace[:600],
        "reason": entry.held,
    }
