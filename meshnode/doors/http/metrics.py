"""The node's figures for Prometheus. They are kept as plain numbers, and formatted at a scrape."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, cast

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from meshnode.api.operation import OPERATOR, Door
from meshnode.api.table import STATUS
from meshnode.doors.calls import Caller
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.request import DoorState, HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.federation.write_meter import BOUNDS_S, Durations, WriteMeter
from meshnode.runtime.context import Document
from meshnode.wire.v1.api_pb2 import Report

TEXT = "text/plain; version=0.0.4; charset=utf-8"

_OPERATOR = Caller(OPERATOR, is_operator=True, door=Door.METRICS)
"""Every scrape reads the status as the operator, so that all API keys get the same figures."""
_HINTS = ("welcome", "wake", "gap", "lagged", "backstop", "dropped")


class Metrics(Collector):
    def __init__(self, state: DoorState, connections: Callable[[], int]) -> None:
        self._state = state
        self._connections = connections
        self._writes = state.services.context.driver.meter = WriteMeter()
        self._requests: Counter[tuple[str, int]] = Counter()
        self._durations: dict[str, Durations] = defaultdict(Durations)
        self._status: Document = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.routes = Routes()
        self.routes.add("GET", "/metrics", media_type=TEXT)(self.metrics)

    def on_request(self, operation: str | None, status: int, seconds: float) -> None:
        self._requests[operation or "none", status] += 1
        self._durations[operation or "none"].add(seconds)

    async def metrics(self, http: HttpRequest) -> Reply:
        """Figures in Prometheus's text format. They are also at the bare path /metrics."""
        response = await self._state.calls.answer(_OPERATOR, STATUS.encode(Report()), http.slot)
        unread = await self._state.services.status.unread()
        self._status = {**STATUS.decode(response), "unread": unread}
        return Reply(200, [generate_latest(self._registry)], media_type=TEXT)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_writes()
        yield from self._of_mesh()
        yield from self._of_mail()
        yield from self._of_http()

    def _of_writes(self) -> Iterator[Metric]:
        writes = self._writes
        for name, about, counts in (
            ("writes", "Entries written here, through any door.", writes.stored),
            ("quorum_misses", "Of those, the ones that missed their quorum.", writes.missed),
            ("write_failures", "Writes whose commit failed.", writes.failed),
        ):
            yield _family(CounterMetricFamily, name, about, "kind", writes.by_name(counts))
        about = "From a write's batch being sealed to its quorum, or its miss."
        yield _histogram("write_seconds", about, "kind", writes.by_name(writes.durations))

    def _of_mesh(self) -> Iterator[Metric]:
        status = self._status
        linked = {peer["name"]: peer["connected"] for peer in status["peers"]}
        lags = {peer["name"]: peer["lag"] for peer in status["peers"] if peer["lag"] is not None}
        yield _family(GaugeMetricFamily, "peer_connected", "1 if linked.", "peer", linked)
        reached = {peer["name"]: peer["connected"] or bool(peer["via"]) for peer in status["peers"]}
        about = "1 if linked, or reached through another."
        yield _family(GaugeMetricFamily, "peer_reachable", about, "peer", reached)
        yield _family(GaugeMetricFamily, "peer_lag_entries", "Entries it lacks.", "peer", lags)
        yield _gauge("held_entries", "Stored, and not admitted.", status["held"])
        yield _gauge("unreplicated_entries", "Own entries short of quorum.", status["unreplicated"])
        yield _gauge("alerts", "Alerts that `meshnode status` shows.", len(status["alerts"]))
        context = self._state.services.context
        about = "Unexpected exceptions that the node has contained."
        yield CounterMetricFamily("meshnode_internal_errors", about, context.faults.count)
        yield _gauge("store_writable", "0 while ordinary writes fail.", not context.store.failure)
        free = shutil.disk_usage(context.home.path).free
        yield _gauge("disk_free_bytes", "On the disk that holds the home.", free)

    def _of_mail(self) -> Iterator[Metric]:
        hub, (unread, oldest_s) = self._state.hub, self._status["unread"]
        hints = {reason: hub.counters[reason] if hub else 0 for reason in _HINTS}
        yield _family(CounterMetricFamily, "wakes", "Hints for listeners.", "reason", hints)
        yield _gauge(
            "listeners", "On the hub's socket and on streams.", hub.listeners if hub else 0
        )
        yield _gauge("unread_messages", "For the agents of this node.", unread)
        yield _gauge("oldest_unread_seconds", "The age of the oldest of those, or 0.", oldest_s)

    def _of_http(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "meshnode_http_requests", "Answers begun.", labels=("operation", "status")
        )
        for (operation, status), count in self._requests.items():
            requests.add_metric((operation, str(status)), count)
        yield requests
        about = "From a request's headers to the end of its answer, waits included."
        yield _histogram("http_request_seconds", about, "operation", self._durations)
        yield _gauge("http_connections", "Open now.", self._connections())


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"meshnode_{name}", about, value)


def _family(kind: Any, name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    family = kind(f"meshnode_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return cast(Metric, family)


def _histogram(name: str, about: str, label: str, values: Mapping[str, Durations]) -> Metric:
    family = HistogramMetricFamily(f"meshnode_{name}", about, labels=[label])
    edges: Iterable[str] = [*map(floatToGoString, BOUNDS_S), "+Inf"]
    for key, durations in values.items():
        buckets = list(zip(edges, accumulate(durations.counts), strict=True))
        family.add_metric([key], buckets, durations.total_s)
    return family
