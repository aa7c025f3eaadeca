"""The whole gate on loopback: a full run, and runs that are interrupted, killed or too slow."""

import re
import signal

import pytest

from tests.gate.steps import finished, passed_all, started

pytestmark = pytest.mark.timeout(900)


def test_every_scenario_passes_and_leaves_evidence(tmp_path):
    run = finished(tmp_path, status=0, MESHNODE_QUORUM="1", MESHNODE_URL="http://127.0.0.1:1")
    passed_all(run)
    assert len(run.summary["scenarios"]) >= 20
    assert run.read("scenarios/wake.json")["measured"]["wake_p50_ms"] > 0
    agents = [bool(node["agent"]) for node in run.read("campaign.json")["nodes"]]
    assert agents == [True, True, True, False]
    assert run.read("baselines/node-4.json")["status"]["quorum"] == 2

    page = (run.out / "index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search(r"<(script|link|img|iframe|a)\b", page)
    everything = "".join(path.read_text() for path in run.out.rglob("*.*"))
    assert "[redacted]" in everything
    assert not re.search(r"mnk_|meshnode-invite1|\x1b", everything)


def test_an_interrupted_run_fails_and_cleans_up(tmp_path):
    with started(tmp_path) as run:
        run.reach("canary")
        run.process.send_signal(signal.SIGINT)
        run.finish(1)
    assert "interrupted" in run.err
    assert (run.outcomes["teardown"], run.outcomes["revocation"]) == ("passed", "not run")


def test_the_hosts_clean_themselves_when_the_gate_is_killed(tmp_path):
    with started(tmp_path) as run:
        run.reach("provision")
        assert len(list(run.scratch.iterdir())) == 4
        run.process.kill()
        run.leaves_nothing()
    assert not (run.out / "summary.json").exists()


def test_a_step_that_takes_too_long_fails_and_gates_the_rest(tmp_path):
    run = finished(tmp_path, "--timeout", "1", "--only", "edit", status=1)
    assert "more than 1 s" in run.errors["provision"]
    assert [run.outcomes[name] for name in ("baseline", "canary", "edit")] == ["not run"] * 3
