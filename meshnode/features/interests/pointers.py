"""Sends pointers: the messages that tell an agent of a memory that matches one of its interests.

The agent is both sender and recipient. Matches beyond a rate limit are sent later, as one summary.
"""

import asyncio
import json
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter

from meshnode.features.mail.queries.inbox import InboxQueries
from meshnode.features.mail.service import MailService
from meshnode.model import limits
from meshnode.model.errors import ConflictError
from meshnode.model.interests import StoredInterest
from meshnode.model.mail import message_id, mint_dedupe_key
from meshnode.model.text import counted
from meshnode.runtime.context import Document, NodeContext
from meshnode.search.protocol import Match
from meshnode.wire.v1.api_pb2 import Notify
from meshnode.wire.v1.log_pb2 import Mail

WINDOW_S = 600.0
LIVE_POINTERS = 100
LATE_POINTERS = 10
"""An agent's limits within `WINDOW_S`. A memory is late if it is old or arrived in a catch-up."""
SUMMARY_S = 60.0
"""The node sends summaries at most once in this time."""
SUMMARY_MATCHES = 50


@dataclass(slots=True)
class _Summary:
    """The matches of one agent that exceeded the rate limit."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By interest and namespace, because either may no longer apply when the summary is sent."""
    best: dict[str, Match] = field(default_factory=dict)
    """The best matches, by the id of the memory."""

    def add(self, match: Match) -> None:
        if earlier := self.best.get(match.memory_id):
            self.discard(earlier)
        self.counts[match.interest_id, match.namespace] += 1
        self.best[match.memory_id] = match
        if len(self.best) > SUMMARY_MATCHES:
            del self.best[min(self.best.values(), key=attrgetter("score")).memory_id]

    def discard(self, match: Match) -> None:
        del self.best[match.memory_id]
        self.counts[match.interest_id, match.namespace] -= 1


class PointerSender:
    def __init__(
        self,
        context: NodeContext,
        mail: MailService,
        find_interest: Callable[[str, str], StoredInterest | None],
    ) -> None:
        """`find_interest` takes an id and a namespace, and returns the interest if it applies."""
        self._context = context
        self._mail = mail
        self._find_interest = find_interest
        self._sent_at: dict[tuple[str, bool], deque[float]] = {}
        self._summaries: dict[str, _Summary] = defaultdict(_Summary)
        self._next_summary = 0.0

    @property
    def has_summaries(self) -> bool:
        return bool(self._summaries)

    @property
    def is_summary_due(self) -> bool:
        return self.has_summaries and self._next_summary <= self._context.driver.clock.monotonic()

    async def send(self, matches: Sequence[Match]) -> set[str]:
        """Waits until the pointers are on disk. Returns the memories that wait for a summary."""
        single: list[Match] = []
        deferred: list[Match] = []
        for match in self._unsent(matches):
            (single if self._is_within_rate(match) else deferred).append(match)
        results = await asyncio.gather(*map(self._send_pointer, single), return_exceptions=True)
        faults = [(match, fault) for match, fault in zip(single, results, strict=True) if fault]
        for match, _ in faults:  # The caller retries these, so they must not count twice.
            self._sent_at[match.agent, match.is_late].pop()
        if faults:
            raise faults[0][1]
        for match in deferred:
            self._summaries[match.agent].add(match)
        return {match.memory_id for match in deferred}

    async def send_summaries(self) -> None:
        for agent, summary in list(self._summaries.items()):
            best = self._unsent(list(summary.best.values()))
            for match in set(summary.best.values()).difference(best):
                summary.discard(match)
            if count := sum(n for key, n in summary.counts.items() if self._find_interest(*key)):
                title = f"Your interests match {counted(count, 'more memory', 'more memories')}"
                pointers = list(map(self._pointer, best))
                payload = {"type": "memory_matches", "count": count, "matches": pointers}
                named = [each.memory_id for each in best]
                await self._send(agent, mint_dedupe_key(), title, payload, named)
            del self._summaries[agent]
        self._next_summary = self._context.driver.clock.monotonic() + SUMMARY_S

    def _unsent(self, matches: Sequence[Match]) -> list[Match]:
        """The matches whose interest still applies and that have no pointer yet, best first."""
        by_id = {
            message_id(each.agent, each.agent, _dedupe_key(each)): each
            for each in sorted(matches, key=attrgetter("score"), reverse=True)
            if self._find_interest(each.interest_id, each.namespace)
        }
        known = self._context.store.queries(InboxQueries).contents(list(by_id))
        return [each for id_, each in by_id.items() if id_ not in known]

    def _is_within_rate(self, match: Match) -> bool:
        """Whether the agent may get another pointer. If so, this one counts against its limit."""
        most = LATE_POINTERS if match.is_late else LIVE_POINTERS
        times = self._sent_at.setdefault((match.agent, match.is_late), deque(maxlen=most))
        now = self._context.driver.clock.monotonic()
        if len(times) == most and now < times[0] + WINDOW_S:
            return False
        times.append(now)
        return True

    def _send_pointer(self, match: Match) -> Awaitable[None]:
        """Not a coroutine, so that the interest is read now, before it can be removed."""
        pointer = self._pointer(match)
        title = f"A memory matches your interest: {pointer['interest']}"[: limits.TITLE_CHARS]
        payload = {"type": "memory_match", **pointer}
        return self._send(match.agent, _dedupe_key(match), title, payload, [match.memory_id])

    def _pointer(self, match: Match) -> Document:
        """The payload. It omits the memory's text: mail outlives a delete, and others read it."""
        interest = self._find_interest(match.interest_id, match.namespace)
        assert interest
        return {
            "memory_id": match.memory_id,
            "namespace": match.namespace,
            "interest_id": match.interest_id,
            "interest": interest.text,
            "score": round(match.score, 3),
            "mode": "hybrid" if match.is_hybrid else "keyword",
        }

    async def _send(
        self, agent: str, key: str, title: str, payload: Document, memories: list[str]
    ) -> None:
        mail = Mail(
            dedupe_key=key,
            title=title,
            payload=json.dumps(payload, ensure_ascii=False),
            context_refs=[f"memory:{id_}" for id_ in memories],
        )
        with suppress(ConflictError):  # Another of the agent's hosts has sent it.
            await self._mail.sender.send(agent, Notify(to=agent, mail=mail, quorum=1))


def _dedupe_key(match: Match) -> str:
    """The store never forgets a message's id, so an agent gets one pointer for each memory."""
    return f"memory-match:{match.memory_id}"
