"""Adds, lists and removes interests, and matches new memories against them.

The commit that changes a memory also puts it in a queue, and matching works through that queue in
the background. A match is mailed to the agent as a pointer or, past a rate limit, in a later
summary. A memory that waits for a summary stays queued, so a restart matches it again.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable

from meshnode.api import table
from meshnode.api.memory import Interest, Interests, RemovedInterest
from meshnode.api.operation import serves
from meshnode.features.agents.kinds import AgentChanges
from meshnode.features.agents.queries import Directory
from meshnode.features.interests.pointers import PointerSender
from meshnode.features.interests.queries import InterestQueries
from meshnode.features.interests.tables import InterestTables
from meshnode.features.mail.service import MailService
from meshnode.features.memory.kinds import MemoryChanges
from meshnode.model import limits
from meshnode.model.concurrency import keep_running, until, wait_at_most
from meshnode.model.errors import InvalidError, MeshnodeError, NotFoundError, TooLargeError, excerpt
from meshnode.model.globs import matches_namespace
from meshnode.model.interests import StoredInterest, check_interest, interest_id
from meshnode.model.times import iso_ms
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Chore, Service
from meshnode.search.client import IndexClient
from meshnode.search.protocol import BACKLOG_IDS, Subscriber
from meshnode.wire.v1.api_pb2 import ChangeInterest

log = logging.getLogger(__name__)

STEP_MEMORIES = 256
RETRY_S = 2.0
CATCH_UP_S = 10.0
"""How long matching waits for this node to catch up with its peers."""
_BATCH_DELAY_S = 0.02
_SUMMARY_POLL_S = 0.5


class InterestService(Service):
    def __init__(
        self, context: NodeContext, directory: Directory, index: IndexClient, mail: MailService
    ) -> None:
        self._context = context
        self._directory = directory
        self._index = index
        self._catch_up = mail.catch_up
        self._pointers = PointerSender(context, mail, self._readable_interest)
        self._queries = context.store.queries(InterestQueries)
        self._by_id = {each.id: each for each in self._queries.interests()}
        self._subscribers: list[Subscriber] | None = None
        """Cached until an interest or an agent changes. The index gets each new list once."""
        self._change_lock = asyncio.Lock()
        self._summary_lock = asyncio.Lock()
        self._queue_changed = asyncio.Event()
        self._live: set[bytes] = set()
        """Queued memories that arrived while this node was caught up with its peers."""
        self._last_matched_place = 0
        self._was_caught_up = True
        self._alert: str | None = None
        # This watcher runs first, while the replica still counts the commit as part of a catch-up.
        context.store.subscribe(MemoryChanges, self._on_memories_changed, first=True)
        context.store.subscribe(AgentChanges, self._on_agents_changed)

    def chores(self) -> Iterable[Chore]:
        return [keep_running(self._match_queue)]

    async def alerts(self, caller: str) -> list[str]:
        return [self._alert] if self._alert else []

    async def finish_writes(self) -> None:
        """Waits for a summary that is being sent, and keeps the lock so that no other starts."""
        await self._summary_lock.acquire()

    @serves(table.ADD_INTEREST)
    async def add(self, agent: str, call: ChangeInterest) -> Interest:
        from meshnode.search.relevance import has_subject

        self._index.start()  # This loads the model in time for the first match.
        threshold = call.threshold if call.HasField("threshold") else None
        check_interest(call.text, call.namespace, call.tags, threshold)
        text, namespace = call.text.strip(), call.namespace or "**"
        tags = list(dict.fromkeys(filter(None, map(str.strip, call.tags))))
        if "*" not in namespace:
            self._directory.check_namespace(agent, namespace)
        if not has_subject(text):
            raise InvalidError(
                f"{excerpt(text)} has no word that says what it is about. Name a subject. To hear"
                " of every change in a namespace, use `meshnode wake-listen --namespace`."
            )
        id_ = interest_id(agent, text, namespace, tags)
        async with self._change_lock:
            if known := self._by_id.get(id_):
                interest = known._replace(threshold=threshold)
            else:
                await self._check_limits(agent)
                now_us = self._context.now_ms() * 1000
                interest = StoredInterest(id_, agent, text, namespace, tags, threshold, now_us)
            await self._write(lambda tables: tables.put(interest))
            self._by_id[id_], self._subscribers = interest, None
        return _describe(interest)

    @serves(table.LIST_INTERESTS)
    async def list_interests(self, agent: str, call: ChangeInterest) -> Interests:
        async with self._change_lock:
            listed = list(map(_describe, self._interests_of(agent)))
        return {"interests": listed, "count": len(listed)}

    @serves(table.REMOVE_INTEREST)
    async def remove(self, agent: str, call: ChangeInterest) -> RemovedInterest:
        id_ = call.id.strip().lower()
        async with self._change_lock:
            interest = self._by_id.get(id_)
            if interest is None or interest.agent != agent:
                raise NotFoundError(
                    f"{agent} has no interest {excerpt(id_)} on this node. Take an id from"
                    " `meshnode interest list`."
                )
            await self._drop([id_])
        return {**_describe(interest), "removed": True}

    async def _check_limits(self, agent: str) -> None:
        if len(self._interests_of(agent)) >= limits.AGENT_INTERESTS:
            raise TooLargeError(
                f"An agent can have {limits.AGENT_INTERESTS} interests. Remove some: see"
                " `meshnode interest list`."
            )
        if len(self._by_id) >= limits.INTERESTS:
            # Only an interest's own agent can remove it, and a revoked agent never will.
            key_of = self._directory.key_of
            await self._drop([each.id for each in self._by_id.values() if not key_of(each.agent)])
        if len(self._by_id) >= limits.INTERESTS:
            raise TooLargeError(
                f"This node has its limit of {limits.INTERESTS:,} interests. Remove some, or have"
                " its operator revoke the keys of agents that are no longer used."
            )

    async def _drop(self, ids: list[str]) -> None:
        await self._write(lambda tables: tables.remove(ids), Need.CLEANUP)
        for id_ in ids:
            del self._by_id[id_]
        self._subscribers = None

    def _interests_of(self, agent: str) -> list[StoredInterest]:
        return [each for each in self._by_id.values() if each.agent == agent]

    def _readable_interest(self, id_: str, namespace: str) -> StoredInterest | None:
        """The interest, if it still exists and its agent may still read the namespace."""
        interest, directory = self._by_id.get(id_), self._directory
        if interest is None or not directory.key_of(interest.agent):
            return None
        may_read = matches_namespace(directory.namespaces_of(interest.agent), namespace)
        return interest if may_read else None

    async def _write(
        self, job: Callable[[InterestTables], None], need: Need = Need.ORDINARY
    ) -> None:
        await self._context.store.run(lambda ledger: job(ledger.tables(InterestTables)), need)

    def _on_agents_changed(self, changes: AgentChanges) -> None:
        self._subscribers = None

    def _on_memories_changed(self, changes: MemoryChanges) -> None:
        if changes.memories and self._by_id:
            if self._context.driver.replica.caught_up and len(self._live) < BACKLOG_IDS:
                self._live.update(each.id for each in changes.memories if each.digest)
            self._queue_changed.set()

    async def _match_queue(self) -> None:
        while True:
            self._queue_changed.clear()
            try:
                while await self._match_some():
                    pass
                if self._pointers.is_summary_due and not self._catch_up.is_under_way:
                    await self._send_summaries()
                self._alert = None
            except MeshnodeError as fault:
                alert = f"Memories are waiting to be matched against interests. {fault}"
                if not self._alert:
                    log.warning("%s", alert)
                self._alert = alert
                await asyncio.sleep(RETRY_S)
                continue
            timeout_s = _SUMMARY_POLL_S if self._pointers.has_summaries else None
            await wait_at_most(timeout_s, self._queue_changed.wait())
            await asyncio.sleep(_BATCH_DELAY_S)

    async def _match_some(self) -> bool:
        """Matches the next memories in the queue. Returns False if there are none."""
        queued = await self._queries.queued(self._last_matched_place, STEP_MEMORIES)
        if not queued:
            return False
        if not self._live.issuperset(id_ for _, id_ in queued):
            # `_on_memories_changed` may not have seen this commit yet. An empty job waits for it.
            await self._write(lambda _: None)
        await self._wait_for_catch_up()
        deferred: set[str] = set()
        if subscribers := self._current_subscribers():
            memories = [(id_.hex(), id_ in self._live) for _, id_ in queued]
            done, matches = await self._index.match(subscribers, memories)
            queued = queued[:done]
            deferred = await self._pointers.send(matches)
        finished = [place for place, id_ in queued if id_.hex() not in deferred]
        await self._write(lambda tables: tables.dequeue(finished))
        self._last_matched_place = queued[-1][0]
        self._live.difference_update(id_ for _, id_ in queued)
        return True

    async def _wait_for_catch_up(self) -> None:
        """Waits until this node has fetched what it missed, so that it sends no needless pointer.

        The missed entries may delete a queued memory, or include a pointer to it. After a timeout,
        later calls do not wait for the peers until the node has caught up once.
        """
        driver = self._context.driver
        self._was_caught_up = await until(
            lambda: driver.replica.caught_up and not driver.state.first_dials,
            CATCH_UP_S if self._was_caught_up else 0,
        )
        while self._catch_up.is_under_way:
            await asyncio.sleep(_BATCH_DELAY_S)

    def _current_subscribers(self) -> list[Subscriber]:
        if self._subscribers is None:
            by_agent: dict[str, list[StoredInterest]] = {}
            for each in self._by_id.values():
                if self._directory.key_of(each.agent):
                    by_agent.setdefault(each.agent, []).append(each)
            readable = self._directory.namespaces_of
            self._subscribers = [Subscriber(a, readable(a), own) for a, own in by_agent.items()]
        return self._subscribers

    async def _send_summaries(self) -> None:
        """Dequeues the memories before sending, so that a crash in between repeats no summary."""
        through = self._last_matched_place
        async with self._summary_lock:
            await self._write(lambda tables: tables.dequeue_through(through))
            await self._pointers.send_summaries()


def _describe(interest: StoredInterest) -> Interest:
    return {
        "id": interest.id,
        "agent_id": interest.agent,
        "text": interest.text,
        "namespace": interest.namespace,
        "tags": list(interest.tags),
        "threshold": interest.threshold,
        "created_at": iso_ms(interest.created_us // 1000),
    }
