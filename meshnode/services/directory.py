"""Which agents exist, where they live, and what state each is in."""

import difflib
from collections import Counter
from collections.abc import Mapping

from meshnode.model import limits
from meshnode.model.arrivals import InboxCounts
from meshnode.model.names import NodeKey
from meshnode.model.routing import OFFLINE, STATES
from meshnode.services.parts import Document, Parts
from meshnode.services.presence import Presence
from meshnode.store.changes import Registration

_Claims = tuple[Mapping[str, str], Mapping[str, str]]
"""What one node says of its agents' states, and of their sessions."""


class Directory:
    def __init__(self, parts: Parts, presence: Presence) -> None:
        self._parts = parts
        self._presence = presence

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

    def report(self) -> Document:
        driver, presence = self._parts.driver, self._presence
        now, gossip = driver.clock.monotonic(), driver.replica.gossip
        claims: dict[NodeKey, _Claims] = {self._parts.me: (presence.states, presence.sessions())}
        for node in gossip.routes(now):
            if heard := gossip.fresh(node, now):
                claims[node] = (heard.status.agent_states, heard.status.agent_sessions)
        described = (self._describe(agent, claims) for agent in sorted(self._parts.store.agents))
        return {"agents": list(filter(None, described))}

    def _describe(self, agent: str, claims: dict[NodeKey, _Claims]) -> Document | None:
        name_of = self._parts.policy.name_of
        registrations = sorted(self.registrations(agent), key=lambda each: name_of(each.node))
        if not registrations:
            return None
        at_hosts = (claims[each.node] for each in registrations if each.node in claims)
        states, sessions = next((c for c in at_hosts if c[0].get(agent) in STATES), ({}, {}))
        types = Counter(each.agent_type for each in registrations if each.agent_type)
        return {
            "agent_id": agent,
            "agent_type": max(types, key=types.__getitem__, default=""),
            "nodes": [name_of(each.node) for each in registrations],
            "state": states.get(agent, OFFLINE),
            "session_id": sessions.get(agent, "")[: limits.SESSION_CHARS] or None,
            "namespaces": list(dict.fromkeys(g for each in registrations for g in each.namespaces)),
            "key_revoked": all(each.revoked for each in registrations),
        }
