import asyncio
import json
from dataclasses import replace
from importlib.util import find_spec

import pytest
import uvloop

from meshnode import __version__
from tests.bench import handling, recipient, report, servers, workloads
from tests.bench.servers import BenchError, missing_programs
from tests.bench.sizes import Sizes
from tests.bench.systems import NAMES
from tests.e2e.conftest import scratch_environment  # noqa: F401
from tests.needs import need
from tests.release.releases import check_out
from tests.search import model

TINY = Sizes(1, 20, 0.1, listeners=3, launches=1, backlog=300, small_store=60, large_store=600)


def median(figures, name):
    return figures[name]["median"]


def test_the_comparison_measures_every_system_and_writes_its_files(tmp_path):
    need(not missing_programs(NAMES), "etcd, nats-server and redis-server")
    need(all(map(find_spec, ("aetcd", "nats", "redis", "matplotlib"))), "requirements-bench.txt")
    check_out("0.1.0", tmp_path / "release")  # skips the test in a shallow clone
    from tests.bench.run import run

    uvloop.run(run(("comparison",), TINY, tmp_path))

    results = json.loads((tmp_path / "bench.json").read_text())
    systems, ratios = results["systems"], results["ratios"]
    assert tuple(systems) == NAMES
    assert [systems[name]["version"] for name in NAMES[:2]] == [__version__, "0.1.0"]
    ours = systems["meshnode"]["figures"]
    for other in NAMES[1:]:
        for ratio in ("text_p50", "wake_p50", "cycle_cpu", "paced_cycle_cpu"):
            expected = median(ours, f"{ratio}_ms") / median(
                systems[other]["figures"], f"{ratio}_ms"
            )
            assert ratios[f"{ratio}_vs_{other}"] == pytest.approx(expected, abs=0.01)
        for ratio in ("handled", "throughput_64", "throughput_512", "large_throughput_16"):
            assert f"{ratio}_vs_{other}" in ratios
    chart = (tmp_path / "bench.svg").read_text()
    assert "Send to text" in chart
    assert ("nats (no sync)" in chart) != systems["nats"]["syncs_before_ack"]
    assert [table.row_count > 0 for table in report.tables(results)] == [True, True]


def test_start_up_and_rest_are_measured_for_both_versions(tmp_path):
    need(find_spec("matplotlib"), "requirements-bench.txt")
    check_out("0.1.0", tmp_path / "release")  # skips the test in a shallow clone
    from tests.bench.run import run

    results = uvloop.run(run(("startup", "rest"), TINY, tmp_path))

    ours, old = results["meshnode_alone"], results["release_1_alone"]
    assert median(ours, "rest_one_write_ms") > 0
    assert "rest_writes_vs_release_1" in results["ratios"]
    for name in ("notify", "hook"):
        expected = median(ours, f"{name}_process_ms") / median(old, f"{name}_process_ms")
        assert results["ratios"][f"{name}_vs_release_1"] == pytest.approx(expected, abs=0.01)


def test_conditions_and_growth_are_measured(tmp_path):
    need(find_spec("matplotlib"), "requirements-bench.txt")
    from tests.bench.run import run

    results = uvloop.run(run(("conditions", "growth"), TINY, tmp_path))

    assert median(results["meshnode_alone"], "disk_bytes_per_message") > len(workloads.PAYLOAD)
    assert results["ratios"]["send_large_vs_small_store"] > 0


def test_search_and_recall_are_measured(tmp_path):
    need(find_spec("matplotlib"), "requirements-bench.txt")
    need(model.model_folder(), model.WANTED)
    from tests.bench.run import run

    results = uvloop.run(run(("memory",), replace(TINY, memories=100, queries=12), tmp_path))

    for name in ("search_p50_ms", "recall_p50_ms", "memories_embedded_s"):
        assert median(results["meshnode_alone"], name) > 0
    assert results["ratios"]["wake_p50_slow_queries_vs_plain"] > 0


def test_a_round_that_left_a_replica_behind_is_shown_and_not_counted():
    figure = report.summarise([{"rate": 900.0}, {"rate": None}, {"rate": 700.0}])["rate"]
    assert figure == {"median": 800, "min": 700, "max": 900, "rounds": [900, None, 700]}


def test_a_wake_for_another_write_fails_the_run():
    class Cluster:
        async def send(self, payload):
            return "ours"

    async def read_wake():
        return "another", "0"

    with pytest.raises(BenchError, match="was for another"):
        asyncio.run(workloads.latency(Cluster(), read_wake, 2))


class Loopback:
    """A cluster that hands each message to a real tally, and reads the tally's reports."""

    pids = ()

    def __init__(self, monkeypatch, report_every, alter=str, acks=True):
        self.sent = self.most_ahead = self._reported = 0
        self._reports = asyncio.Queue()
        self._tally = recipient.Tally(report_every)
        self._alter, self._acks = alter, acks
        monkeypatch.setattr(recipient, "_print", self._reports.put_nowait)
        monkeypatch.setattr(servers, "PATIENCE_S", 0.1)

    async def send(self, payload):
        self.sent += 1
        self.most_ahead = max(self.most_ahead, self.sent - self._reported)
        self._tally.add(self._alter(payload))

    async def read_report(self):
        words = (await self._reports.get()).split()
        self._reported = int(words[0])
        return words

    async def is_level(self):
        return True

    async def is_all_acked(self):
        return self._acks


def run_lone(monkeypatch, **faults):
    cluster = Loopback(monkeypatch, 1, **faults)
    asyncio.run(handling.LoneCycles(cluster, cluster.read_report).measure(3))


def run_loaded(monkeypatch, **faults):
    cluster = Loopback(monkeypatch, handling.REPORT_EVERY, **faults)
    return cluster, asyncio.run(handling.handled_per_s(cluster, cluster.read_report, 0.05))


@pytest.mark.parametrize("measure", [run_lone, run_loaded])
@pytest.mark.parametrize(
    ("faults", "error"),
    [
        ({"alter": lambda text: text[:-1] + "x"}, "wrong or repeated payload"),
        ({"alter": lambda _: recipient.text_of(0)}, "wrong or repeated payload"),
        ({"alter": lambda text: recipient.text_of(int(text[:15]) + 1)}, "the recipient has"),
        ({"acks": False}, "every ack to be stored"),
    ],
    ids=["damaged", "repeated", "another", "unacked"],
)
def test_a_wrong_payload_or_an_unacked_message_fails_the_run(monkeypatch, measure, faults, error):
    with pytest.raises(BenchError, match=error):
        measure(monkeypatch, **faults)


def test_the_sender_stays_within_a_window_of_the_recipient(monkeypatch):
    cluster, rate = run_loaded(monkeypatch)
    assert cluster.most_ahead == handling.WINDOW < cluster.sent
    assert 0 < rate <= cluster.sent / 0.05
