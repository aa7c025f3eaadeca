"""Counts and times this node's writes, by kind of entry, for the metrics."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from meshnode.model.errors import MeshnodeError
from meshnode.replication.effects import Outcome, Write
from meshnode.wire.v1.log_pb2 import Kind

T = TypeVar("T")

BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)

_KINDS = {kind: name.removeprefix("KIND_").lower() for name, kind in Kind.items() if kind}
_kind_of = attrgetter("header.kind")


class Durations:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)
        self.total_s = 0.0

    def add(self, seconds: float, count: int = 1) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += count
        self.total_s += seconds * count


class WriteMeter:
    def __init__(self) -> None:
        self.stored: Counter[int] = Counter()
        self.missed: Counter[int] = Counter()
        self.failed: Counter[int] = Counter()
        self.durations: dict[int, Durations] = defaultdict(Durations)
        self._began: dict[int, float] = {}
        """The start time of each unsettled write, by its `id()`."""

    def on_append(self, writes: Sequence[Write], now: float) -> None:
        self._began.update(dict.fromkeys(map(id, writes), now))

    def on_settled(
        self, writes: Sequence[Write], outcome: Outcome | MeshnodeError, now: float
    ) -> None:
        began = now
        for write in writes:  # they are of one batch, so they began together
            began = self._began.pop(id(write), now)
        kinds = list(map(_kind_of, writes))
        for kind in set(kinds):
            count = kinds.count(kind)
            if isinstance(outcome, MeshnodeError):
                self.failed[kind] += count
                continue
            self.stored[kind] += count
            self.durations[kind].add(now - began, count)
            if not outcome.met:
                self.missed[kind] += count

    @staticmethod
    def by_name(by_kind: Mapping[int, T]) -> dict[str, T]:
        return {name: by_kind[kind] for kind, name in _KINDS.items()}
