"""Lists and registers agents, and replaces or revokes their signing keys."""

import asyncio
from collections import defaultdict

from meshnode.api import table
from meshnode.api.agents import Agents, ChangedAgent
from meshnode.api.operation import serves
from meshnode.features.agents.api_keys import ApiKeys
from meshnode.features.agents.console_logins import ConsoleLogins
from meshnode.features.agents.kinds import prove_possession
from meshnode.features.agents.presence import LEASE_S, Presence, check_report
from meshnode.features.agents.queries import AgentQueries, Directory
from meshnode.features.agents.tables import Registration
from meshnode.model import limits
from meshnode.model.errors import InvalidError, StorageError
from meshnode.model.globs import check_namespace_globs
from meshnode.model.mail import check_length
from meshnode.model.names import AGENTS_NAMESPACE, check_agent_id, fingerprint
from meshnode.replication.effects import Outcome
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.trust.keys import SigningKey
from meshnode.wire.v1.api_pb2 import ChangeAgent, Report
from meshnode.wire.v1.log_pb2 import KIND_AGENT, AgentRecord, Header

__all__ = ["LEASE_S", "AgentService", "Presence", "check_report"]


class AgentService(Service):
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self.presence = Presence(context)
        self.directory = Directory(context, self.presence)
        self.api_keys = ApiKeys(context, self.directory)
        self.console_logins = ConsoleLogins(context, self.directory)
        self.parts = (self.api_keys, self.console_logins)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @serves(table.LIST_AGENTS)
    async def list_agents(self, caller: str, call: Report) -> Agents:
        return {"agents": self.directory.describe_all()}

    @serves(table.REGISTER_AGENT, table.CHANGE_AGENT_KEY)
    async def change(self, caller: str, call: ChangeAgent) -> ChangedAgent:
        agent = check_agent_id(call.agent_id)
        check_length("agent type", call.agent_type, limits.LABEL_CHARS)
        async with self._locks[agent]:
            old = self.directory.local(agent)
            settings = _settings(call, old)
            try:
                outcome = await self._change(call.action, agent, settings, old)
            except OSError as fault:
                raise StorageError(
                    f"The key of {agent} could not be changed: {fault}. Check the disk's space"
                    " and permissions."
                ) from None
        key = self.directory.key_of(agent)
        return {
            "agent_id": agent,
            "agent_type": settings.agent_type,
            "namespaces": list(settings.namespaces),
            "node": self._context.policy.name_of(self._context.me),
            "key": fingerprint(key) if key else None,
            "changed": outcome is not None,
            "warnings": self._warnings(agent, outcome),
        }

    async def _change(
        self, action: int, agent: str, settings: AgentRecord, old: Registration | None
    ) -> Outcome | None:
        """Changes the key file, and appends the agent's new record. None if nothing had to change.

        The key file is written first, because the record closes the agent's sessions, and they
        must find the new key when they reconnect.
        """
        context, record = self._context, AgentRecord()
        if action == ChangeAgent.ACTION_REGISTER:
            key = await self._usable_key(agent) or await self._new_key(agent)
            has_same_settings = settings == _settings(ChangeAgent(), old)
            if has_same_settings and self.directory.key_of(agent) == key.public:
                return None
            record.public_key, record.proof = key.public, prove_possession(key, context.me, agent)
        elif old is None:
            raise self.directory.not_registered(agent)
        elif action == ChangeAgent.ACTION_SUCCEED:
            key = await self._new_key(agent)
            record.public_key, record.proof = key.public, prove_possession(key, context.me, agent)
        elif action == ChangeAgent.ACTION_REVOKE_KEY:
            context.home.agent_key(agent).unlink(missing_ok=True)
            if old.revoked:
                return None
            record.public_key, record.revoked = old.public_key, True
        else:
            raise InvalidError("This node does not know that change. Upgrade it.")
        record.MergeFrom(settings)
        await self.api_keys.carry_over(agent, record.public_key)
        # Using the time makes this record outrank earlier ones, even if the store has lost them.
        latest = self.directory.local(agent)
        record.generation = max(latest.generation + 1 if latest else 1, context.now_ms())
        header = Header(kind=KIND_AGENT, namespace=AGENTS_NAMESPACE, sender=agent)
        return await context.announce(header, record)

    async def _usable_key(self, agent: str) -> SigningKey | None:
        """The key on disk, unless it is damaged or was ever revoked or replaced."""
        context = self._context
        try:
            key = SigningKey.load(context.home.agent_key(agent))
        except (FileNotFoundError, InvalidError):
            return None
        if key.public == self.directory.key_of(agent):
            return key
        queries = context.store.queries(AgentQueries)
        return None if await queries.has_had_key(context.me, agent, key.public) else key

    async def _new_key(self, agent: str) -> SigningKey:
        home, key = self._context.home, SigningKey.generate()
        home.agent_keys.mkdir(0o700, exist_ok=True)
        await asyncio.to_thread(key.save, home.agent_key(agent), replace=True)
        return key

    def _warnings(self, agent: str, outcome: Outcome | None) -> list[str]:
        name_of = self._context.policy.name_of
        refusals = outcome.refusals.items() if outcome else ()
        warnings = [f"{name_of(peer)} holds this record: {reason}" for peer, reason in refusals]
        hosts = self.directory.on_several_hosts().get(agent, ())
        if others := sorted(name_of(node) for node in hosts if node != self._context.me):
            warnings.append(
                f"{agent} is also registered on {', '.join(others)}. Every one of its hosts gets"
                " its mail and can ack it. If these are different agents, give each its own id."
            )
        return warnings


def _settings(call: ChangeAgent, old: Registration | None) -> AgentRecord:
    """The agent's type and namespaces, with the call's changes. They survive a change of key."""
    agent_type, namespaces = (old.agent_type, old.namespaces) if old else ("", ("**",))
    if call.HasField("namespaces"):
        namespaces = check_namespace_globs(call.namespaces.globs)
    return AgentRecord(
        agent_type=call.agent_type if call.HasField("agent_type") else agent_type,
        namespaces=namespaces,
    )
