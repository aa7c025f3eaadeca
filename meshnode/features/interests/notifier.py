"""Tells an agent of a match, in a message from itself. Too many at once become one summary."""

import asyncio
import json
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from meshnode.features.interests.service import InterestService
from meshnode.features.mail.service import MailService
from meshnode.model import limits
from meshnode.model.errors import ConflictError
from meshnode.model.mail import message_id, mint_dedupe_key
from meshnode.model.text import counted
from meshnode.record.store import resolving
from meshnode.runtime.context import Document, NodeContext
from meshnode.search.protocol import Match
from meshnode.wire.v1.api_pb2 import Notify, Receipt
from meshnode.wire.v1.log_pb2 import Mail

WINDOW_S = 600.0
LIVE_POINTERS = 100
LATE_POINTERS = 10
"""For one agent within the window."""
SUMMARY_S = 60.0
"""At least so long between the node's rounds of summaries."""
SUMMARY_MATCHES = 50


@dataclass(slots=True)
class _Overflow:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By interest and namespace, since either may be out of force when the summary is due."""
    best: dict[str, Match] = field(default_factory=dict)
    """By memory."""

    def add(self, match: Match) -> None:
        if earlier := self.best.get(match.memory_id):
            self.discard(earlier)
        self.counts[match.interest_id, match.namespace] += 1
        self.best[match.memory_id] = match
        if len(self.best) > SUMMARY_MATCHES:
            del self.best[min(self.best.values(), key=_score).memory_id]

    def discard(self, match: Match) -> None:
        del self.best[match.memory_id]
        self.counts[match.interest_id, match.namespace] -= 1


class MatchNotifier:
    def __init__(
        self, context: NodeContext, interests: InterestService, sending: MailService
    ) -> None:
        self._context = context
        self._interests = interests
        self._sending = sending
        self._sent_at: dict[tuple[str, bool], deque[float]] = {}
        self._overflows: dict[str, _Overflow] = defaultdict(_Overflow)
        self._next_summary = 0.0

    @property
    def has_overflow(self) -> bool:
        return bool(self._overflows)

    @property
    def is_summary_due(self) -> bool:
        return self.has_overflow and self._next_summary <= self._context.driver.clock.monotonic()

    async def point(self, matches: Sequence[Match]) -> set[str]:
        """Returns once the pointers are on disk, with the memories that wait for a summary."""
        single: list[Match] = []
        put_off: list[Match] = []
        for match in self._still_due(matches):
            (single if self._take_allowance(match) else put_off).append(match)
        results = await asyncio.gather(*map(self._point_to, single), return_exceptions=True)
        faults = [(match, fault) for match, fault in zip(single, results, strict=True) if fault]
        for match, _ in faults:  # the caller comes again with these
            self._sent_at[match.agent, match.is_late].pop()
        if faults:
            raise faults[0][1]
        for match in put_off:
            self._overflows[match.agent].add(match)
        return {match.memory_id for match in put_off}

    async def summarise(self) -> None:
        for agent, overflow in list(self._overflows.items()):
            best = self._still_due(list(overflow.best.values()))
            for match in set(overflow.best.values()).difference(best):
                overflow.discard(match)
            in_force = self._interests.is_in_force
            if count := sum(n for place, n in overflow.counts.items() if in_force(*place)):
                title = f"Your interests match {counted(count, 'more memory', 'more memories')}"
                pointers = list(map(self._pointer, best))
                payload = {"type": "memory_matches", "count": count, "matches": pointers}
                named = [each.memory_id for each in best]
                await self._send(agent, mint_dedupe_key(), title, payload, named)
            del self._overflows[agent]
        self._next_summary = self._context.driver.clock.monotonic() + SUMMARY_S

    def _still_due(self, matches: Sequence[Match]) -> list[Match]:
        """Best first. Interests, rights and inboxes may have changed since they were matched."""
        by_id = {
            message_id(each.agent, each.agent, _key(each)): each
            for each in sorted(matches, key=_score, reverse=True)
            if self._interests.is_in_force(each.interest_id, each.namespace)
        }
        known = self._context.store.lookups.contents(list(by_id))
        return [each for id_, each in by_id.items() if id_ not in known]

    def _take_allowance(self, match: Match) -> bool:
        most = LATE_POINTERS if match.is_late else LIVE_POINTERS
        times = self._sent_at.setdefault((match.agent, match.is_late), deque(maxlen=most))
        now = self._context.driver.clock.monotonic()
        if len(times) == most and now < times[0] + WINDOW_S:
            return False
        times.append(now)
        return True

    def _point_to(self, match: Match) -> Awaitable[None]:
        """The interest is read at once, since it may be gone when the send begins."""
        pointer = self._pointer(match)
        title = f"A memory matches your interest: {pointer['interest']}"[: limits.TITLE_CHARS]
        payload = {"type": "memory_match", **pointer}
        return self._send(match.agent, _key(match), title, payload, [match.memory_id])

    def _pointer(self, match: Match) -> Document:
        """None of the memory's text: mail outlives a delete, and goes to peers by other rules."""
        return {
            "memory_id": match.memory_id,
            "namespace": match.namespace,
            "interest_id": match.interest_id,
            "interest": self._interests.by_id[match.interest_id].text,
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
        stored: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._sending.notify(agent, Notify(to=agent, mail=mail, quorum=1), resolving(stored))
        with suppress(ConflictError):  # another of the agent's hosts was quicker
            await stored


def _key(match: Match) -> str:
    """The store remembers a message's id for good, so a memory is pointed to only once."""
    return f"memory-match:{match.memory_id}"


def _score(match: Match) -> float:
    return match.score
