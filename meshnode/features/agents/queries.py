"""Which agents exist, where they live, and what state each is in."""

import difflib
from collections import Counter
from collections.abc import Mapping

from meshnode.features.agents.presence import Presence
from meshnode.model import limits
from meshnode.model.errors import DeniedError, NotFoundError, excerpt
from meshnode.model.globs import matches_namespace
from meshnode.model.mail import InboxCounts
from meshnode.model.names import PROBE_TYPE, NodeKey, fingerprint, is_probe
from meshnode.model.routing import OFFLINE, STATES
from meshnode.record.changes import Registration
from meshnode.record.sqlite.database import Fetch
from meshnode.runtime.context import Document, NodeContext

_Claims = tuple[Mapping[str, str], Mapping[str, str]]
"""What one node says of its agents' states, and of their sessions."""


class Directory:
    def __init__(self, context: NodeContext, presence: Presence) -> None:
        self._context = context
        self._presence = presence

    def registrations(self, agent: str) -> list[Registration]:
        """On this node and its present peers."""
        policy, found = self._context.policy, self._context.store.agents.get(agent, {})
        return [each for node, each in found.items() if node in policy.peers or node == policy.me]

    def hosts_of(self, agent: str) -> list[NodeKey]:
        return [each.node for each in self.registrations(agent)]

    def live_hosts_of(self, agent: str) -> list[NodeKey]:
        """Those on which it has a key in force."""
        return [each.node for each in self.registrations(agent) if not each.revoked]

    def lives_elsewhere(self, agent: str) -> str | None:
        """What to tell a caller who wants the agent here, if only other nodes have its key."""
        hosts = self.live_hosts_of(agent)
        if not hosts or self._context.me in hosts:
            return None
        names = " and ".join(sorted(map(self._context.policy.name_of, hosts)))
        return (
            f"{agent} lives on {names}, not on this node, so do this on {names}. With a key on two"
            " hosts it would get each message twice. To move it here, first run on"
            f" {names}: meshnode agents revoke-key --agent-id {agent}"
        )

    def not_registered(self, agent: str) -> NotFoundError:
        """For an operator's command that needs the agent to have a key on this node."""
        register = self._context.home.command(f"agents register --agent-id {agent}")
        return NotFoundError(
            self.lives_elsewhere(agent)
            or f"{agent} is not registered on this node, or its key was revoked. Run: {register}"
        )

    def local(self, agent: str) -> Registration | None:
        return self._context.store.agents.get(agent, {}).get(self._context.me)

    def key_of(self, agent: str) -> bytes | None:
        registration = self.local(agent)
        return registration.public_key if registration and not registration.revoked else None

    def namespaces_of(self, agent: str) -> tuple[str, ...]:
        """Patterns for the memories that it may read and write on this node."""
        registration = self.local(agent)
        return registration.namespaces if registration else ()

    def check_namespace(self, agent: str, namespace: str) -> None:
        allowed = self.namespaces_of(agent)
        if not matches_namespace(allowed, namespace):
            raise DeniedError(
                f"{agent} may not use the namespace {excerpt(namespace)}: it is limited to"
                f" {', '.join(allowed) or 'none'}. The node's operator can change that with"
                " `meshnode agents register --namespaces`."
            )

    def counts_of(self, agent: str) -> InboxCounts:
        return self._context.store.inboxes.get(agent) or InboxCounts()

    def nearest(self, agent: str) -> list[str]:
        """Known ids that look like this one, or that it is the last part of."""
        known, wanted = self._listed(), agent.lower()
        alike = [each for each in known if wanted in (each.lower(), each.lower().split(":")[-1])]
        return list(dict.fromkeys(alike + difflib.get_close_matches(agent, known)))[:3]

    def on_several_hosts(self) -> dict[str, list[NodeKey]]:
        """Agents with a key in force on more than one node."""
        hosts = {
            agent: self.live_hosts_of(agent)
            for agent, registrations in self._context.store.agents.items()
            if len(registrations) > 1
        }
        return {agent: nodes for agent, nodes in hosts.items() if len(nodes) > 1}

    def report(self) -> Document:
        claims = self._claims()
        return {"agents": [self._describe(agent, claims) for agent in self._listed()]}

    def is_offline(self, agent: str, node: NodeKey) -> bool:
        """Whether that node's latest status says so. Without a status, that is not known."""
        claims = self._claims().get(node)
        return claims is not None and claims[0].get(agent, OFFLINE) == OFFLINE

    def _claims(self) -> dict[NodeKey, _Claims]:
        driver, presence = self._context.driver, self._presence
        now, gossip = driver.clock.monotonic(), driver.replica.gossip
        claims: dict[NodeKey, _Claims] = {self._context.me: (presence.states, presence.sessions())}
        for node in gossip.routes(now):
            if heard := gossip.fresh(node, now):
                claims[node] = (heard.status.agent_states, heard.status.agent_sessions)
        return claims

    def _listed(self) -> list[str]:
        """Every agent of a present node, except the probes of `doctor`."""
        return [
            agent
            for agent in sorted(self._context.store.agents)
            if not all(
                each.agent_type == PROBE_TYPE and is_probe(agent, fingerprint(each.node))
                for each in self.registrations(agent)
            )
        ]

    def _describe(self, agent: str, claims: dict[NodeKey, _Claims]) -> Document:
        name_of = self._context.policy.name_of
        registrations = sorted(self.registrations(agent), key=lambda each: name_of(each.node))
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


async def has_had_key(fetch: Fetch, node: NodeKey, agent: str, public_key: bytes) -> bool:
    sql = "SELECT 1 FROM agents WHERE agent = ? AND origin = ? AND public_key = ?"
    return bool(await fetch(sql, (agent, node, public_key)))
