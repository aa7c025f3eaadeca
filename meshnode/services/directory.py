"""Which agents exist, where they live, and what state each is in."""

import difflib
from collections import Counter
from collections.abc import Callable

from meshnode.federation.driver import Timer
from meshnode.model import limits
from meshnode.model.arrivals import InboxCounts
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.names import NodeKey
from meshnode.model.routing import IDLE, OFFLINE, STATES
from meshnode.services.parts import Document, Parts
from meshnode.store.changes import Registration

LEASE_S = 300.0


class Directory:
    def __init__(self, parts: Parts, on_states_changed: Callable[[], None]) -> None:
        self._parts = parts
        self._on_states_changed = on_states_changed
        self._leases: dict[str, tuple[str, Timer]] = {}
        self._listening: set[str] = set()

    def registrations(self, agent: str) -> list[Registration]:
        """On this node and its present peers."""
        policy, found = self._parts.policy, self._parts.store.agents.get(agent, {})
        return [each for node, each in found.items() if node in policy.peers or node == policy.me]

    def hosts_of(self, agent: str) -> list[NodeKey]:
        return [each.node for each in self.registrations(agent)]

    def local(self, agent: str) -> Registration | None:
        return self._parts.store.agents.get(agent, {}).get(self._parts.me)

    def key_of(self, agent: str) -> bytes | None:
        registration = self.local(agent)
        return registration.public_key if registration and not registration.revoked else None

    def namespaces_of(self, agent: str) -> tuple[str, ...]:
        """Patterns for the memories that it may read and write on this node."""
        registration = self.local(agent)
        return registration.namespaces if registration else ()

    def counts_of(self, agent: str) -> InboxCounts:
        return self._parts.store.inboxes.get(agent) or InboxCounts()

    def nearest(self, agent: str) -> list[str]:
        """Known ids that look like this one, or that it is the last part of."""
        known = [each for each in self._parts.store.agents if self.registrations(each)]
        wanted = agent.lower()
        alike = [each for each in known if wanted in (each.lower(), each.lower().split(":")[-1])]
        return list(dict.fromkeys(alike + difflib.get_close_matches(agent, known)))[:3]

    def on_several_hosts(self) -> dict[str, list[NodeKey]]:
        """Agents with a key in force on more than one node."""
        hosts = {
            agent: [each.node for each in self.registrations(agent) if not each.revoked]
            for agent, registrations in self._parts.store.agents.items()
            if len(registrations) > 1
        }
        return {agent: nodes for agent, nodes in hosts.items() if len(nodes) > 1}

    # States

    def state_of(self, agent: str) -> str:
        """On this node: its lease if it has one, else idle while it listens for wakes."""
        if lease := self._leases.get(agent):
            return lease[0]
        return IDLE if agent in self._listening else OFFLINE

    def local_states(self) -> dict[str, str]:
        states = {agent: self.state_of(agent) for agent in (*self._leases, *self._listening)}
        return {agent: state for agent, state in states.items() if state != OFFLINE}

    def set_listening(self, agent: str, listening: bool) -> None:
        (self._listening.add if listening else self._listening.discard)(agent)
        self._on_states_changed()

    def set_state(self, agent: str, state: str, lease_s: float) -> None:
        if state not in STATES:
            raise InvalidError(f"{excerpt(state)} is not a state. Use one of: {', '.join(STATES)}.")
        if lease_s > limits.LEASE_S:
            raise InvalidError(
                "A state's lease can last 24 hours. Set the state again before then."
            )
        self._end_lease(agent)
        if state != OFFLINE:
            clock = self._parts.driver.clock
            timer = clock.call_later(lease_s or LEASE_S, lambda: self._end_lease(agent))
            self._leases[agent] = (state, timer)
            self._on_states_changed()

    def report(self) -> Document:
        driver = self._parts.driver
        now, gossip = driver.clock.monotonic(), driver.replica.gossip
        states = {self._parts.me: self.local_states()}
        for node in gossip.routes(now):
            if heard := gossip.fresh(node, now):
                states[node] = dict(heard.status.agent_states)
        described = (self._describe(agent, states) for agent in sorted(self._parts.store.agents))
        return {"agents": list(filter(None, described))}

    def _describe(self, agent: str, states: dict[NodeKey, dict[str, str]]) -> Document | None:
        name_of = self._parts.policy.name_of
        registrations = sorted(self.registrations(agent), key=lambda each: name_of(each.node))
        if not registrations:
            return None
        claimed = (states.get(each.node, {}).get(agent) for each in registrations)
        types = Counter(each.agent_type for each in registrations if each.agent_type)
        return {
            "agent_id": agent,
            "agent_type": max(types, key=types.__getitem__, default=""),
            "nodes": [name_of(each.node) for each in registrations],
            "state": next((state for state in claimed if state in STATES), OFFLINE),
            "namespaces": list(dict.fromkeys(g for each in registrations for g in each.namespaces)),
            "key_revoked": all(each.revoked for each in registrations),
        }

    def _end_lease(self, agent: str) -> None:
        if lease := self._leases.pop(agent, None):
            lease[1].cancel()
            self._on_states_changed()
