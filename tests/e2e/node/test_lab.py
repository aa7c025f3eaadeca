"""`demo` and `bench` run, report, and leave nothing behind."""

import signal
import subprocess
import sys

import pytest

from meshnode.lab.mesh import PATIENCE_S
from tests.e2e.rig import run

MESHNODE = (sys.executable, "-m", "meshnode")


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    assert not list(tmp_path.iterdir())
    assert str(tmp_path) not in run(["ps", "-A", "-ww", "-o", "args"]).out


def test_the_demo_ignores_the_users_own_settings(monkeypatch):
    monkeypatch.setenv("MESHNODE_QUORUM", "4")
    monkeypatch.setenv("MESHNODE_AGENT", "someone")
    ran = run([*MESHNODE, "demo", "--json"])
    assert [receipt["quorum_met"] for receipt in ran.json["receipts"]] == [True, True, False]
    assert "three delivered" in ran.err


def test_an_interrupted_demo_cleans_up():
    with subprocess.Popen([*MESHNODE, "demo"], stdout=subprocess.PIPE) as demo:
        next(line for line in demo.stdout if b"listens on" in line)
        demo.terminate()
        assert demo.wait(PATIENCE_S) == 128 + signal.SIGTERM


def test_the_quick_benchmark_reports_latency_and_throughput():
    result = run([*MESHNODE, "bench", "--quick", "--seconds", "0.3", "--json"]).json
    for name in ("text", "wake", "receipt"):
        assert 0 < result[f"{name}_p50_ms"] <= result[f"{name}_p99_ms"]
    assert [row["in_flight"] for row in result["throughput"]] == [64, 512]
    assert all(row["writes_per_s"] > 0 for row in result["throughput"])
    assert result["handled_per_s"] > 0
    assert result["scale"] == []
