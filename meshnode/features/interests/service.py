"""Adds, lists and removes the interests of this node's agents."""

import asyncio

from meshnode.features.agents.queries import Directory
from meshnode.features.interests import tables as interests
from meshnode.features.memory.reader import MemoryReadService
from meshnode.model import limits
from meshnode.model.errors import InvalidError, NotFoundError, TooLargeError, excerpt
from meshnode.model.globs import matches_namespace
from meshnode.model.interests import StoredInterest, check_interest, interest_id
from meshnode.model.times import iso_ms
from meshnode.record.changes import Changes
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import Document, NodeContext
from meshnode.search.protocol import Seeker
from meshnode.wire.v1.api_pb2 import ChangeInterest


class InterestService:
    def __init__(
        self, context: NodeContext, directory: Directory, recalling: MemoryReadService
    ) -> None:
        self._context = context
        self._directory = directory
        self._recalling = recalling
        self.by_id = {each.id: each for each in context.store.opened.interests}
        self._seekers: list[Seeker] | None = None
        self._lock = asyncio.Lock()
        context.store.watchers.append(self._on_commit)

    @property
    def seekers(self) -> list[Seeker]:
        """For the index process. It is the same list until an interest or a right changes."""
        if self._seekers is None:
            by_agent: dict[str, list[StoredInterest]] = {}
            for each in self.by_id.values():
                if self._directory.key_of(each.agent):
                    by_agent.setdefault(each.agent, []).append(each)
            readable = self._directory.namespaces_of
            self._seekers = [Seeker(agent, readable(agent), own) for agent, own in by_agent.items()]
        return self._seekers

    def is_in_force(self, id_: str, namespace: str) -> bool:
        """Whether the interest is still there, and its agent may still read that namespace."""
        interest, directory = self.by_id.get(id_), self._directory
        if interest is None or not directory.key_of(interest.agent):
            return False
        return matches_namespace(directory.namespaces_of(interest.agent), namespace)

    async def change(self, agent: str, call: ChangeInterest) -> Document:
        async with self._lock:
            match call.action:
                case ChangeInterest.ACTION_ADD:
                    return await self._add(agent, call)
                case ChangeInterest.ACTION_LIST:
                    listed = list(map(_described, self._of(agent)))
                    return {"interests": listed, "count": len(listed)}
                case ChangeInterest.ACTION_REMOVE:
                    return await self._remove(agent, call.id.strip().lower())
        raise InvalidError("This node does not know that change. Upgrade it.")

    async def _add(self, agent: str, call: ChangeInterest) -> Document:
        from meshnode.search.relevance import has_subject

        threshold = call.threshold if call.HasField("threshold") else None
        check_interest(call.text, call.namespace, call.tags, threshold)
        text, namespace = call.text.strip(), call.namespace or "**"
        tags = list(dict.fromkeys(filter(None, map(str.strip, call.tags))))
        if "*" not in namespace:
            self._recalling.check_allowed(agent, namespace)
        if not has_subject(text):
            raise InvalidError(
                f"{excerpt(text)} has no word that says what it is about. Name a subject. To hear"
                " of every change in a namespace, use `meshnode wake-listen --namespace`."
            )
        id_ = interest_id(agent, text, namespace, tags)
        if known := self.by_id.get(id_):
            interest = known._replace(threshold=threshold)
        else:
            await self._make_room(agent)
            now_us = self._context.now_ms() * 1000
            interest = StoredInterest(id_, agent, text, namespace, tags, threshold, now_us)
        await self._context.store.run(lambda ledger: interests.put(ledger.db, interest))
        self.by_id[id_], self._seekers = interest, None
        return _described(interest)

    async def _remove(self, agent: str, id_: str) -> Document:
        interest = self.by_id.get(id_)
        if interest is None or interest.agent != agent:
            raise NotFoundError(
                f"{agent} has no interest {excerpt(id_)} on this node. Take an id from"
                " `meshnode interest list`."
            )
        await self._drop([id_])
        return {**_described(interest), "removed": True}

    async def _make_room(self, agent: str) -> None:
        if len(self._of(agent)) >= limits.AGENT_INTERESTS:
            raise TooLargeError(
                f"An agent can have {limits.AGENT_INTERESTS} interests. Remove some: see"
                " `meshnode interest list`."
            )
        if len(self.by_id) >= limits.INTERESTS:
            # Only its own agent can remove an interest, and a revoked one never will.
            key_of = self._directory.key_of
            await self._drop([each.id for each in self.by_id.values() if not key_of(each.agent)])
        if len(self.by_id) >= limits.INTERESTS:
            raise TooLargeError(
                f"This node has its limit of {limits.INTERESTS:,} interests. Remove some, or have"
                " its operator revoke the keys of agents that are no longer used."
            )

    async def _drop(self, ids: list[str]) -> None:
        await self._context.store.run(lambda ledger: interests.remove(ledger.db, ids), Need.CLEANUP)
        for id_ in ids:
            del self.by_id[id_]
        self._seekers = None

    def _of(self, agent: str) -> list[StoredInterest]:
        return [each for each in self.by_id.values() if each.agent == agent]

    def _on_commit(self, changes: Changes) -> None:
        if changes.agents:
            self._seekers = None


def _described(interest: StoredInterest) -> Document:
    return {
        "id": interest.id,
        "agent_id": interest.agent,
        "text": interest.text,
        "namespace": interest.namespace,
        "tags": interest.tags,
        "threshold": interest.threshold,
        "created_at": iso_ms(interest.created_us // 1000),
    }
