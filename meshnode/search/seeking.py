"""Matches changed memories against the node's interests, in the index process."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from meshnode.model.globs import matches_namespace
from meshnode.model.interests import StoredInterest
from meshnode.search.protocol import Match, Seeker
from meshnode.search.relevance import Judge
from meshnode.search.source import Shown, Source

if TYPE_CHECKING:
    from meshnode.search.meaning import Meaning

log = logging.getLogger(__name__)

LATE_S = 600.0
"""A version that is older than this is no news, however it came."""
STEP_S = 1.0
STEP_MATCHES = 1000


class Seeking:
    """For one thread."""

    def __init__(self, store: Path, meaning: "Meaning | None") -> None:
        self._source = Source(store)
        self._meaning = meaning
        self._judge = Judge(None)
        self._is_hybrid = False

    def match(
        self, seekers: Sequence[Seeker], memories: Sequence[tuple[str, bool]]
    ) -> tuple[int, list[Match]]:
        """For the first few memories, each with whether it came live. Says how many those are."""
        if not self._is_hybrid and self._meaning and (embedder := self._meaning.wait_for_model()):
            self._judge, self._is_hybrid = Judge(embedder.embed), True
        step = self._source.read([bytes.fromhex(id_) for id_, _ in memories])
        deadline, done = time.monotonic() + STEP_S, 0
        matches: list[Match] = []
        for (id_, is_live), shown in zip(memories, step.values(), strict=False):
            if shown and not 0 < shown.expires_at_ms <= time.time() * 1000:
                is_late = not is_live or shown.clock < (time.time() - LATE_S) * 1e6
                try:
                    matches += self._best(seekers, id_, shown, is_late)
                except Exception as fault:  # it would end this process at each retry, for ever
                    cause = type(fault).__name__  # its text may quote the memory
                    log.warning("memory %s could not be matched to interests: %s", id_, cause)
            done += 1
            if time.monotonic() > deadline or len(matches) >= STEP_MATCHES:
                break
        return done, matches

    def _best(
        self, seekers: Sequence[Seeker], id_: str, shown: Shown, is_late: bool
    ) -> list[Match]:
        """One for each agent at most."""
        asking = [
            interest
            for seeker in seekers
            if seeker.agent != shown.sender and matches_namespace(seeker.readable, shown.namespace)
            for interest in seeker.interests
            if _admits(interest, shown, is_late)
        ]
        if not asking:
            return []
        version, texts = shown.version, [interest.text for interest in asking]
        scores = self._judge.scores(texts, version.title, version.content, version.tags)
        best = {
            each.agent: Match(
                id_, shown.namespace, each.agent, each.id, score, self._is_hybrid, is_late
            )
            for score, each in sorted(zip(scores, asking, strict=True), key=_rank)
            if score >= (each.threshold or self._judge.threshold)
        }
        return list(best.values())


def _admits(interest: StoredInterest, shown: Shown, is_late: bool) -> bool:
    """Clocks are compared only for what is late, so one that is a little behind loses nothing."""
    return (
        not (is_late and shown.clock < interest.created_us)
        and matches_namespace([interest.namespace], shown.namespace)
        and all(tag in shown.version.tags for tag in interest.tags)
    )


def _rank(scored: tuple[float, StoredInterest]) -> tuple[float, str]:
    return scored[0], scored[1].id
