"""Works off the queue of changed memories, behind the write path."""

import asyncio
import logging
from contextlib import suppress

from meshnode.model.errors import MeshnodeError
from meshnode.model.globs import matches_namespace
from meshnode.search.child import IndexProcess
from meshnode.search.protocol import BACKLOG_IDS, Match
from meshnode.services.interests import Interests
from meshnode.services.parts import Parts
from meshnode.services.pointers import Pointers
from meshnode.services.sending import Sending
from meshnode.store.changes import Changes
from meshnode.store.interests import dequeue, unmatched

log = logging.getLogger(__name__)

STEP_MEMORIES = 256
RETRY_S = 2.0
_GATHER_S = 0.02
_SUMMARY_LOOK_S = 0.5


class Relevance:
    def __init__(
        self, parts: Parts, interests: Interests, index: IndexProcess, sending: Sending
    ) -> None:
        self._parts = parts
        self._interests = interests
        self._index = index
        self._pointers = Pointers(parts, sending)
        self._news = asyncio.Event()
        self._live: set[bytes] = set()
        """Queued memories that did not come by catch-up."""
        self.trouble: str | None = None
        # First, while the core still counts this commit as backlog.
        parts.store.watchers.insert(0, self._on_commit)

    async def run(self) -> None:
        while True:
            self._news.clear()
            try:
                while await self._step():
                    pass
                if self._parts.driver.replica.caught_up:
                    await self._pointers.summarise()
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
        """Before a stop, since the matches that wait for a summary are kept only in memory."""
        with suppress(MeshnodeError):
            await self._pointers.summarise(at_once=True)

    async def _step(self) -> bool:
        store = self._parts.store
        queued = await unmatched(store.fetch, STEP_MEMORIES)
        if not queued:
            return False
        if seekers := self._interests.seekers:
            memories = [(id_.hex(), id_ in self._live) for _, id_ in queued]
            done, matches = await self._index.match(seekers, memories)
            queued = queued[:done]
            await self._pointers.point(self._still_wanted(matches))
        await store.run(lambda ledger: dequeue(ledger.db, queued[-1][0]))
        self._live.difference_update(id_ for _, id_ in queued)
        return True

    def _still_wanted(self, matches: list[Match]) -> list[tuple[Match, str]]:
        """Interests and rights may have changed while the index worked."""
        readable = {seeker.agent: seeker.readable for seeker in self._interests.seekers}
        return [
            (match, interest.text)
            for match in matches
            if (interest := self._interests.by_id.get(match.interest_id))
            and matches_namespace(readable.get(match.agent, ()), match.namespace)
        ]

    def _on_commit(self, changes: Changes) -> None:
        if changes.memories and self._interests.by_id:
            if self._parts.driver.replica.caught_up and len(self._live) < BACKLOG_IDS:
                self._live.update(each.id for each in changes.memories if each.digest)
            self._news.set()
