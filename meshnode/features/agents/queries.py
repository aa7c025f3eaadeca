"""Which agents exist, on which nodes they are registered, and what state each is in."""

import difflib
from collections import Counter
from collections.abc import Mapping

from meshnode.api.agents import KnownAgent
from meshnode.features.agents.kinds import Registrations
from meshnode.features.agents.presence import Presence
from meshnode.features.agents.tables import Registration
from meshnode.model import limits
from meshnode.model.errors import DeniedError, NotFoundError, excerpt
from meshnode.model.globs import matches_namespace
from meshnode.model.names import PROBE_TYPE, NodeKey, check_agent_id, fingerprint, is_probe
from meshnode.model.routing import OFFLINE, STATES
from meshnode.record.sqlite.database import Queries
from meshnode.runtime.context import NodeContext

_States = tuple[Mapping[str, str], Mapping[str, str]]
"""The states and the session ids that one node reports, each by agent."""


class Directory:
    def __init__(self, context: NodeContext, presence: Presence) -> None:
        self._context = context
        self._presence = presence
        self._agents = context.store.cache(Registrations)

    def registrations(self, agent: str) -> list[Registration]:
        """The agent's registrations on this node and on its current peers."""
        policy, found = self._context.policy, self._agents.get(agent, {})
        return [each for node, each in found.items() if node in policy.peers or node == policy.me]

    def hosts_of(self, agent: str) -> list[NodeKey]:
        return [each.node for each in self.registrations(agent)]

    def live_hosts_of(self, agent: str) -> list[NodeKey]:
        """The nodes on which the agent has a key that is not revoked."""
        return [each.node for each in self.registrations(agent) if not each.revoked]

    def lives_elsewhere(self, agent: str) -> str | None:
        """An error message for a caller on this node, if only other nodes have the agent's key."""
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
        """The error for an operator's command that needs the agent's key on this node."""
        register = self._context.home.command(f"agents register --agent-id {agent}")
        return NotFoundError(
            self.lives_elsewhere(agent)
            or f"{agent} is not registered on this node, or its key was revoked. Run: {register}"
        )

    def local(self, agent: str) -> Registration | None:
        return self._agents.get(agent, {}).get(self._context.me)

    def key_of(self, agent: str) -> bytes | None:
        registration = self.local(agent)
        return registration.public_key if registration and not registration.revoked else None

    def require_key(self, agent: str) -> bytes:
        if key := self.key_of(check_agent_id(agent)):
            return key
        raise self.not_registered(agent)

    def namespaces_of(self, agent: str) -> tuple[str, ...]:
        """The patterns of the namespaces whose memories the agent may use on this node."""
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

    def nearest(self, agent: str) -> list[str]:
        """Up to three known ids that resemble this one, to suggest after a typing mistake."""
        known, wanted = self._known_agents(), agent.lower()
        alike = [each for each in known if wanted in (each.lower(), each.lower().split(":")[-1])]
        return list(dict.fromkeys(alike + difflib.get_close_matches(agent, known)))[:3]

    def on_several_hosts(self) -> dict[str, list[NodeKey]]:
        """The agents that have a valid key on more than one node, with those nodes."""
        hosts = {
            agent: self.live_hosts_of(agent)
            for agent, registrations in self._agents.items()
            if len(registrations) > 1
        }
        return {agent: nodes for agent, nodes in hosts.items() if len(nodes) > 1}

    def describe_all(self) -> list[KnownAgent]:
        reported = self._states_by_node()
        return [self._describe(agent, reported) for agent in self._known_agents()]

    def is_offline(self, agent: str, node: NodeKey) -> bool:
        """Whether that node reports the agent as offline. False if it has sent no recent status."""
        reported = self._states_by_node().get(node)
        return reported is not None and reported[0].get(agent, OFFLINE) == OFFLINE

    def _states_by_node(self) -> dict[NodeKey, _States]:
        driver, presence = self._context.driver, self._presence
        now, gossip = driver.clock.monotonic(), driver.replica.gossip
        reported: dict[NodeKey, _States] = {self._context.me: (presence.states, presence.sessions)}
        for node in gossip.routes(now):
            if heard := gossip.fresh(node, now):
                reported[node] = (heard.status.agent_states, heard.status.agent_sessions)
        return reported

    def _known_agents(self) -> list[str]:
        """The agents of this node and its current peers, except the test agents of `doctor`."""
        return [
            agent
            for agent in sorted(self._agents)
            if not all(
                each.agent_type == PROBE_TYPE and is_probe(agent, fingerprint(each.node))
                for each in self.registrations(agent)
            )
        ]

    def _describe(self, agent: str, reported: dict[NodeKey, _States]) -> KnownAgent:
        name_of = self._context.policy.name_of
        registrations = sorted(self.registrations(agent), key=lambda each: name_of(each.node))
        at_hosts = (reported[each.node] for each in registrations if each.node in reported)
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


class AgentQueries(Queries):
    async def has_had_key(self, node: NodeKey, agent: str, public_key: bytes) -> bool:
        sql = "SELECT 1 FROM agents WHERE agent = ? AND origin = ? AND public_key = ?"
        return bool(await self._fetch(sql, (agent, node, public_key)))
