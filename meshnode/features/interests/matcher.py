"""Works off the queue of changed memories, behind the write path.

A memory that waits for a summary stays in the queue, so that a restart matches it again.
"""

import asyncio
import logging
from contextlib import suppress

from meshnode.features.interests.notifier import MatchNotifier
from meshnode.features.interests.service import InterestService
from meshnode.features.interests.tables import dequeue, dequeue_through, unmatched
from meshnode.features.mail.service import MailService
from meshnode.model.concurrency import until
from meshnode.model.errors import MeshnodeError
from meshnode.record.changes import Changes
from meshnode.runtime.context import NodeContext
from meshnode.search.child import IndexProcess
from meshnode.search.protocol import BACKLOG_IDS

log = logging.getLogger(__name__)

STEP_MEMORIES = 256
RETRY_S = 2.0
CATCH_UP_S = 10.0
"""How long matching waits for peers to say what they have."""
_GATHER_S = 0.02
_SUMMARY_LOOK_S = 0.5


class InterestMatcher:
    def __init__(
        self,
        context: NodeContext,
        interests: InterestService,
        index: IndexProcess,
        mail: MailService,
    ) -> None:
        self._context = context
        self._interests = interests
        self._index = index
        self._catch_up = mail.catch_up
        self._pointers = MatchNotifier(context, interests, mail)
        self._news = asyncio.Event()
        self._live: set[bytes] = set()
        """Queued memories that did not come by catch-up."""
        self._matched_through = 0
        self._is_patient = True
        self._summarising = asyncio.Lock()
        self.trouble: str | None = None
        # First, while the core still counts this commit as backlog.
        context.store.watchers.insert(0, self._on_commit)

    async def run(self) -> None:
        while True:
            self._news.clear()
            try:
                while await self._step():
                    pass
                if self._pointers.is_summary_due and not self._catch_up.is_under_way:
                    await self._summarise()
                self.trouble = None
            except MeshnodeError as fault:
                trouble = f"Memories are waiting to be matched against interests. {fault}"
                if not self.trouble:
                    log.warning("%s", trouble)
                self.trouble = trouble
                await asyncio.sleep(RETRY_S)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    _SUMMARY_LOOK_S if self._pointers.has_overflow else None
                ):
                    await self._news.wait()
            await asyncio.sleep(_GATHER_S)

    async def finish(self) -> None:
        """Before a stop: a summary that is under way is sent, and no other begins."""
        await self._summarising.acquire()

    async def _step(self) -> bool:
        store = self._context.store
        queued = await unmatched(store.fetch, self._matched_through, STEP_MEMORIES)
        if not queued:
            return False
        await self._wait_for_backlog()
        put_off: set[str] = set()
        if seekers := self._interests.seekers:
            memories = [(id_.hex(), id_ in self._live) for _, id_ in queued]
            done, matches = await self._index.match(seekers, memories)
            queued = queued[:done]
            put_off = await self._pointers.point(matches)
        finished = [place for place, id_ in queued if id_.hex() not in put_off]
        await store.run(lambda ledger: dequeue(ledger.db, finished))
        self._matched_through = queued[-1][0]
        self._live.difference_update(id_ for _, id_ in queued)
        return True

    async def _wait_for_backlog(self) -> None:
        """It may hold a memory's delete, or its pointer from before a restore or another host."""
        driver = self._context.driver
        self._is_patient = await until(
            lambda: driver.replica.caught_up and not driver.state.first_dials,
            CATCH_UP_S if self._is_patient else 0,
        )
        while self._catch_up.is_under_way:
            await asyncio.sleep(_GATHER_S)

    async def _summarise(self) -> None:
        """In this order, so that a kill between the two commits repeats nothing."""
        through = self._matched_through
        async with self._summarising:
            await self._context.store.run(lambda ledger: dequeue_through(ledger.db, through))
            await self._pointers.summarise()

    def _on_commit(self, changes: Changes) -> None:
        if changes.memories and self._interests.by_id:
            if self._context.driver.replica.caught_up and len(self._live) < BACKLOG_IDS:
                self._live.update(each.id for each in changes.memories if each.digest)
            self._news.set()
