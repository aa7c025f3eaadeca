"""What `status`, `peer list`, `peer held` and the console show."""

import os
import time
from collections.abc import Iterator
from itertools import combinations

from meshnode import __version__
from meshnode.features.agents.queries import Directory
from meshnode.features.mail.queries.oldest_unread import oldest_unread
from meshnode.features.mail.queries.trace import Stored, count_damaged, count_held, list_held
from meshnode.features.membership.service import MembershipService
from meshnode.federation.channels import REFUSAL_ADVICE, REFUSES_US
from meshnode.model.names import NodeKey, fingerprint, origin_of
from meshnode.model.text import counted
from meshnode.model.times import iso_ms, rough_duration
from meshnode.replication.writer import HAS_LEFT
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.log_pb2 import Header, Kind

SKEW_ALERT_S = 30.0


class StatusService:
    def __init__(
        self,
        context: NodeContext,
        directory: Directory,
        membership: MembershipService,
    ) -> None:
        self._context = context
        self._directory = directory
        self._links = membership.links
        self._addresses = membership.addresses
        self._dialler = membership.dialler

    async def status(self) -> Document:
        context = self._context
        held, damaged = (
            await count_held(context.store.fetch),
            await count_damaged(context.store.fetch),
        )
        me = context.policy.members[context.me]
        return {
            "name": me.card.name,
            "fingerprint": fingerprint(context.me),
            "role": me.role_label,
            "version": __version__,
            "pid": os.getpid(),
            "cpu_s": round(time.process_time(), 4),
            "quorum": context.default_quorum,
            "peers": self.peers()["peers"],
            "held": held,
            "unreplicated": self._links.unreplicated(),
            "to_catch_up": context.driver.replica.positions.to_catch_up(),
            "bytes_sent": context.driver.traffic["sent"],
            "bytes_received": context.driver.traffic["received"],
            "alerts": list(self._alerts(damaged)),
        }

    def peers(self) -> Document:
        policy, driver = self._context.policy, self._context.driver
        routes = driver.replica.gossip.routes(driver.clock.monotonic())
        everyone = sorted(policy.members.keys() - {policy.me}, key=policy.name_of)
        return {
            "peers": [self._peer(key, routes.get(key)) for key in everyone if key in policy.peers],
            "former": [self._former(key) for key in everyone if key not in policy.peers],
        }

    async def held(self) -> Document:
        fetch = self._context.store.fetch
        return {
            "held": list(map(self._held, await list_held(fetch))),
            "count": await count_held(fetch),
        }

    async def unread(self) -> tuple[int, float]:
        """How many messages wait for this node's agents, and the age of the oldest in seconds."""
        store, directory = self._context.store, self._directory
        counts = {a: n.unread for a, n in store.inboxes.items() if n.unread and directory.key_of(a)}
        oldest = await oldest_unread(store.fetch, list(counts))
        return sum(counts.values()), max(map(self._age_s, oldest.values()), default=0.0)

    async def agents_with_mail(self) -> list[Document]:
        """`unread` is None for an agent of another node, none of whose mail is stored here."""
        store, directory = self._context.store, self._directory
        oldest = await oldest_unread(store.fetch, [a for a, n in store.inboxes.items() if n.unread])
        agents: list[Document] = directory.report()["agents"]
        for each in agents:
            agent = each["agent_id"]
            counts, header = directory.counts_of(agent), oldest.get(agent)
            each["unread"] = (
                counts.unread if counts.high_watermark or directory.local(agent) else None
            )
            each["oldest_unread"] = (
                {"id": header.object_id.hex(), "age_s": self._age_s(header)} if header else None
            )
        return agents

    def links_among_peers(self) -> list[tuple[str, str]]:
        """Those that both ends report. The last word of an unreachable node does not count."""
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

    def _identity(self, key: NodeKey) -> Document:
        policy = self._context.policy
        role = policy.members[key].role_label
        return {"name": policy.name_of(key), "fingerprint": fingerprint(key), "role": role}

    def _former(self, key: NodeKey) -> Document:
        member = self._context.policy.departed.get(key)
        until = iso_ms(member.handover_ends_at_ms) if member else None
        return {**self._identity(key), "handover_until": until}

    def _peer(self, key: NodeKey, next_hop: NodeKey | None) -> Document:
        policy, link = self._context.policy, self._context.driver.state.links.get(key)
        member, seen_ms = policy.members[key], self._addresses.last_seen_ms(key)
        heard = self._context.driver.replica.gossip.heard.get(key)
        return {
            **self._identity(key),
            "version": heard.version if heard else None,
            "connected": link is not None,
            "via": policy.name_of(next_hop) if next_hop and not link else None,
            "problem": None if link else self._problem(key),
            "lag": self._links.lag(key),
            "round_trip_ms": _milliseconds(link.round_trip_s if link else None),
            "clock_offset_ms": _milliseconds(link.clock_offset_s if link else None),
            "last_seen": iso_ms(seen_ms) if seen_ms else None,
            "addresses": list(map(str, self._addresses.addresses_of(key))),
            "trusted_by": "enrolment" if member.enrolled else "grant",
            "ephemeral_s": member.ephemeral_s,
            **policy.peers[key].scope.lists(),
        }

    def _problem(self, peer: NodeKey) -> str:
        if not self._context.online:
            return "this node is stopped"
        failures = self._dialler.failures(peer)
        if REFUSES_US in failures.values():
            return REFUSAL_ADVICE
        if failures:
            return "; ".join(f"{address}: {cause}" for address, cause in failures.items())
        if not self._addresses.addresses_of(peer):
            return self._links.down_because(peer) or "it does not listen, and has not dialled in"
        return self._links.down_because(peer) or "dialling"

    def _held(self, entry: Stored) -> Document:
        header = entry.header
        known = header.kind in Kind.values()
        return {
            "id": header.object_id.hex() or f"{entry.log[-8:].hex()}-{entry.position}",
            "kind": Kind.Name(header.kind).removeprefix("KIND_").lower() if known else "unknown",
            "origin": self._context.policy.name_of(origin_of(entry.log)),
            "sender": header.sender[:200],
            "namespace": header.namespace[:600],
            "reason": entry.held,
        }

    def _alerts(self, damaged: int) -> Iterator[str]:
        context = self._context
        policy, state = context.policy, context.driver.state
        name_of, me = policy.name_of, policy.members[policy.me]
        if context.store.failure:
            yield f"The store cannot be written: {context.store.failure}"
        if damaged:
            yield (
                f"Damage was found in {counted(damaged, 'stored entry', 'stored entries')}. Peers"
                " are being asked for sound copies. Check the disk, and run `meshnode verify`."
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
        for node in self._links.twins():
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


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 2)
