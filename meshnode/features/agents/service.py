"""Agents' keys on this node: registering, replacing and revoking them."""

import asyncio
from collections import defaultdict

from meshnode.features.agents.api_keys import ApiKeys
from meshnode.features.agents.console_logins import ConsoleLogins
from meshnode.features.agents.presence import LEASE_S, Presence, check_report
from meshnode.features.agents.queries import Directory, has_had_key
from meshnode.model import limits
from meshnode.model.errors import InvalidError, StorageError
from meshnode.model.globs import check_namespace_globs
from meshnode.model.mail import check_length
from meshnode.model.names import AGENTS_NAMESPACE, check_agent_id, fingerprint
from meshnode.record.changes import Registration
from meshnode.replication.effects import Outcome
from meshnode.runtime.context import Document, NodeContext
from meshnode.trust.keys import SigningKey
from meshnode.trust.records import prove_possession
from meshnode.wire.v1.api_pb2 import ChangeAgent
from meshnode.wire.v1.log_pb2 import KIND_AGENT, AgentRecord, Header

__all__ = ["LEASE_S", "AgentService", "ApiKeys", "Presence", "check_report"]


class AgentService:
    """A key file changes before its record does, so a session that is closed finds the new file."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self.presence = Presence(context)
        self.directory = Directory(context, self.presence)
        self.api_keys = ApiKeys(context, self.directory)
        self.console_logins = ConsoleLogins(context, self.directory)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def change(self, call: ChangeAgent) -> Document:
        agent = check_agent_id(call.agent_id)
        check_length("agent type", call.agent_type, limits.LABEL_CHARS)
        async with self._locks[agent]:
            was = self.directory.local(agent)
            terms = _terms(call, was)
            try:
                outcome = await self._change(call.action, agent, terms, was)
            except OSError as fault:
                raise StorageError(
                    f"The key of {agent} could not be changed: {fault}. Check the disk's space"
                    " and permissions."
                ) from None
        key = self.directory.key_of(agent)
        return {
            "agent_id": agent,
            "agent_type": terms.agent_type,
            "namespaces": list(terms.namespaces),
            "node": self._context.policy.name_of(self._context.me),
            "key": fingerprint(key) if key else None,
            "changed": outcome is not None,
            "warnings": self._warnings(agent, outcome),
        }

    async def _change(
        self, action: int, agent: str, terms: AgentRecord, was: Registration | None
    ) -> Outcome | None:
        path = self._context.home.agent_key(agent)
        if action == ChangeAgent.ACTION_REGISTER:
            key = await self._usable_key(agent) or await self._new_key(agent)
            if self.directory.key_of(agent) == key.public and terms == _terms(ChangeAgent(), was):
                return None
            return await self._log(agent, self._record(agent, key, terms))
        if was is None:
            raise self.directory.not_registered(agent)
        if action == ChangeAgent.ACTION_SUCCEED:
            return await self._log(agent, self._record(agent, await self._new_key(agent), terms))
        if action != ChangeAgent.ACTION_REVOKE_KEY:
            raise InvalidError("This node does not know that change. Upgrade it.")
        path.unlink(missing_ok=True)
        if was.revoked:
            return None
        record = AgentRecord(public_key=was.public_key, revoked=True)
        record.MergeFrom(terms)
        return await self._log(agent, record)

    async def _usable_key(self, agent: str) -> SigningKey | None:
        """The key on disk, unless it is damaged or was ever revoked or replaced."""
        context = self._context
        try:
            key = SigningKey.load(context.home.agent_key(agent))
        except (FileNotFoundError, InvalidError):
            return None
        if key.public == self.directory.key_of(agent):
            return key
        return (
            None if await has_had_key(context.store.fetch, context.me, agent, key.public) else key
        )

    async def _new_key(self, agent: str) -> SigningKey:
        home, key = self._context.home, SigningKey.generate()
        home.agent_keys.mkdir(0o700, exist_ok=True)
        await asyncio.to_thread(key.save, home.agent_key(agent), replace=True)
        return key

    def _record(self, agent: str, key: SigningKey, terms: AgentRecord) -> AgentRecord:
        record = AgentRecord(
            public_key=key.public, proof=prove_possession(key, self._context.me, agent)
        )
        record.MergeFrom(terms)
        return record

    async def _log(self, agent: str, record: AgentRecord) -> Outcome:
        await self.api_keys.carry_over(agent, record.public_key)
        # The clock lets a node that lost its store outbid the records that its peers still hold.
        was = self.directory.local(agent)
        record.generation = max(was.generation + 1 if was else 1, self._context.now_ms())
        header = Header(kind=KIND_AGENT, namespace=AGENTS_NAMESPACE, sender=agent)
        return await self._context.announce(header, record)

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


def _terms(call: ChangeAgent, was: Registration | None) -> AgentRecord:
    """The part of a record that outlasts its key, with the call's changes."""
    agent_type, namespaces = (was.agent_type, was.namespaces) if was else ("", ("**",))
    if call.HasField("namespaces"):
        namespaces = check_namespace_globs(call.namespaces.globs)
    return AgentRecord(
        agent_type=call.agent_type if call.HasField("agent_type") else agent_type,
        namespaces=namespaces,
    )
