"""Tells an agent of a match, in a message from itself. Too many at once become one summary."""

import asyncio
import json
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from meshnode.model import limits
from meshnode.model.errors import ConflictError
from meshnode.model.mail import message_id, mint_dedupe_key
from meshnode.model.text import counted
from meshnode.search.protocol import Match
from meshnode.services.parts import Document, Parts
from meshnode.services.sending import Sending
from meshnode.store.store import resolving
from meshnode.wire.v1.api_pb2 import Notify, Receipt
from meshnode.wire.v1.log_pb2 import Mail

WINDOW_S = 600.0
LIVE_POINTERS = 100
LATE_POINTERS = 10
"""For one agent within the window."""
SUMMARY_S = 60.0
"""At least so long between an agent's summaries."""
SUMMARY_MATCHES = 50


@dataclass(slots=True)
class _Overflow:
    count: int = 0
    best: dict[str, Document] = field(default_factory=dict)
    """By memory."""


class Pointers:
    def __init__(self, parts: Parts, sending: Sending) -> None:
        self._parts = parts
        self._sending = sending
        self._sent_at: dict[tuple[str, bool], deque[float]] = {}
        self._overflows: dict[str, _Overflow] = defaultdict(_Overflow)
        self._next_summary: dict[str, float] = {}

    @property
    def has_overflow(self) -> bool:
        return bool(self._overflows)

    async def point(self, matches: Sequence[tuple[Match, str]]) -> None:
        """Each comes with its interest's text. Returns once the pointers are on disk."""
        ids = [message_id(match.agent, match.agent, _key(match)) for match, _ in matches]
        known = self._parts.store.lookups.contents(ids)
        fresh = [each for id_, each in zip(ids, matches, strict=True) if id_ not in known]
        sends = []
        for match, text in sorted(fresh, key=lambda each: -each[0].score):
            pointer = _pointer(match, text)
            if self._take_allowance(match.agent, match.is_late):
                title = f"A memory matches your interest: {text}"[: limits.TITLE_CHARS]
                payload = {"type": "memory_match", **pointer}
                sends.append(
                    self._send(match.agent, _key(match), title, payload, [match.memory_id])
                )
            else:
                self._put_off(match.agent, pointer)
        for result in await asyncio.gather(*sends, return_exceptions=True):
            if result:
                raise result

    async def summarise(self, *, at_once: bool = False) -> None:
        now = self._parts.driver.clock.monotonic()
        for agent, overflow in list(self._overflows.items()):
            if at_once or self._next_summary.get(agent, now) <= now:
                best = _best_first(overflow)
                more = counted(overflow.count, "more memory", "more memories")
                title = f"Your interests match {more}"
                payload = {"type": "memory_matches", "count": overflow.count, "matches": best}
                named = [each["memory_id"] for each in best]
                await self._send(agent, mint_dedupe_key(), title, payload, named)
                del self._overflows[agent]
                self._next_summary[agent] = now + SUMMARY_S

    def _take_allowance(self, agent: str, is_late: bool) -> bool:
        most = LATE_POINTERS if is_late else LIVE_POINTERS
        times = self._sent_at.setdefault((agent, is_late), deque(maxlen=most))
        now = self._parts.driver.clock.monotonic()
        if len(times) == most and now < times[0] + WINDOW_S:
            return False
        times.append(now)
        return True

    def _put_off(self, agent: str, pointer: Document) -> None:
        overflow = self._overflows[agent]
        overflow.count += pointer["memory_id"] not in overflow.best
        overflow.best[pointer["memory_id"]] = pointer
        if len(overflow.best) > SUMMARY_MATCHES:
            del overflow.best[_best_first(overflow)[-1]["memory_id"]]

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


def _pointer(match: Match, text: str) -> Document:
    """Nothing of the memory's text: mail outlives a delete, and goes to peers by other rules."""
    return {
        "memory_id": match.memory_id,
        "namespace": match.namespace,
        "interest_id": match.interest_id,
        "interest": text,
        "score": round(match.score, 3),
        "mode": "hybrid" if match.is_hybrid else "keyword",
    }


def _best_first(overflow: _Overflow) -> list[Document]:
    return sorted(overflow.best.values(), key=lambda each: -each["score"])
