import asyncio
import json
from dataclasses import replace
from importlib.util import find_spec

import pytest
import uvloop

from tests.bench import report, workloads
from tests.bench.servers import BenchError, missing_programs
from tests.bench.sizes import Sizes
from tests.e2e.conftest import scratch_environment  # noqa: F401
from tests.needs import need
from tests.search import model

TINY = Sizes(1, 20, 0.2, listeners=3, launches=1, backlog=300, small_store=60, large_store=600)


def test_a_run_measures_every_system_and_writes_its_files(tmp_path):
    need(not missing_programs(), "etcd and nats-server")
    need(all(map(find_spec, ("aetcd", "nats", "matplotlib"))), "requirements-bench.txt")
    from tests.bench.run import run

    uvloop.run(run(("comparison", "conditions", "growth"), TINY, tmp_path))

    results = json.loads((tmp_path / "bench.json").read_text())
    ours, theirs = (results["systems"][name]["figures"] for name in ("meshnode", "etcd"))
    assert results["ratios"]["wake_p50_vs_etcd"] == pytest.approx(
        ours["wake_p50_ms"]["median"] / theirs["wake_p50_ms"]["median"], abs=0.01
    )
    assert {"throughput_64_vs_etcd", "throughput_512_vs_etcd"} < results["ratios"].keys()
    assert results["meshnode_alone"]["disk_bytes_per_message"]["median"] > len(workloads.PAYLOAD)
    assert "nats (no sync)" in (tmp_path / "bench.svg").read_text()


def test_the_parts_for_memories_measure_rest_search_and_recall(tmp_path):
    need(find_spec("matplotlib"), "requirements-bench.txt")
    need(model.model_folder(), model.WANTED)
    from tests.bench.run import run

    results = uvloop.run(run(("rest", "memory"), replace(TINY, memories=100, queries=12), tmp_path))

    for name in ("rest_one_write_ms", "search_p50_ms", "recall_p50_ms", "memories_embedded_s"):
        assert results["meshnode_alone"][name]["median"] > 0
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
