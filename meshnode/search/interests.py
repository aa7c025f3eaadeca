"""Matches changed memories against the node's interests, in the index process."""

import logging
import time
from collections.abc import Sequence

from meshnode.model.globs import matches_namespace
from meshnode.model.interests import StoredInterest
from meshnode.search.protocol import Match, Subscriber
from meshnode.search.relevance import RelevanceScorer
from meshnode.search.source import MemorySource, SourceMemory
from meshnode.search.vector_indexer import VectorIndexer

log = logging.getLogger(__name__)

LATE_S = 600.0
"""A memory is late if its version is older than this, or if it arrived in a catch-up."""
STEP_S = 1.0
STEP_MATCHES = 1000


class InterestMatcher:
    """Use it from one thread only."""

    def __init__(self, source: MemorySource, vectors: VectorIndexer | None) -> None:
        self._source = source
        self._vectors = vectors
        self._scorer = RelevanceScorer(None)
        self._is_hybrid = False

    def match(
        self, subscribers: Sequence[Subscriber], memories: Sequence[tuple[str, bool]]
    ) -> tuple[int, list[Match]]:
        """Matches as many of the memories as one step allows. Returns that number and the matches.

        Each memory is a pair: its id, and a flag that is False if it arrived in a catch-up.
        """
        if not self._is_hybrid and self._vectors and (embedder := self._vectors.wait_for_model()):
            self._scorer, self._is_hybrid = RelevanceScorer(embedder.embed), True
        step = self._source.read([bytes.fromhex(id_) for id_, _ in memories])
        deadline, done = time.monotonic() + STEP_S, 0
        matches: list[Match] = []
        for (id_, is_live), memory in zip(memories, step.values(), strict=False):
            if memory and not 0 < memory.expires_at_ms <= time.time() * 1000:
                is_late = not is_live or memory.clock < (time.time() - LATE_S) * 1e6
                try:
                    matches += self._best(subscribers, id_, memory, is_late)
                except Exception as fault:  # Otherwise every retry would crash this process.
                    cause = type(fault).__name__  # The message may quote the memory.
                    log.warning("memory %s could not be matched to interests: %s", id_, cause)
            done += 1
            if time.monotonic() > deadline or len(matches) >= STEP_MATCHES:
                break
        return done, matches

    def _best(
        self, subscribers: Sequence[Subscriber], id_: str, memory: SourceMemory, is_late: bool
    ) -> list[Match]:
        """For each agent, its best interest that the memory matches, if there is one."""
        interests = [
            interest
            for subscriber in subscribers
            if subscriber.agent != memory.sender
            and matches_namespace(subscriber.readable, memory.namespace)
            for interest in subscriber.interests
            if _applies(interest, memory, is_late)
        ]
        if not interests:
            return []
        version, texts = memory.version, [interest.text for interest in interests]
        scores = self._scorer.scores(texts, version.title, version.content, version.tags)
        ranked = sorted(zip(scores, interests, strict=True), key=lambda pair: (pair[0], pair[1].id))
        best = {
            each.agent: Match(
                id_, memory.namespace, each.agent, each.id, score, self._is_hybrid, is_late
            )
            for score, each in ranked
            if score >= (each.threshold or self._scorer.threshold)
        }
        return list(best.values())


def _applies(interest: StoredInterest, memory: SourceMemory, is_late: bool) -> bool:
    """Whether the memory passes the interest's filters, and is not older than the interest.

    Age is checked only for a late memory, so that a writer's slow clock loses no match.
    """
    return (
        not (is_late and memory.clock < interest.created_us)
        and matches_namespace([interest.namespace], memory.namespace)
        and all(tag in memory.version.tags for tag in interest.tags)
    )
