"""The gate fails when a defect is planted in one node."""

import os
from textwrap import dedent, indent

import pytest

from tests.gate.steps import finished, started

pytestmark = pytest.mark.timeout(600)

SABOTAGE = {
    "admits anything": """
        from meshnode.trust.admission import Judge
        Judge._rule_against = lambda *_: None
    """,
    "claims every quorum": """
        from meshnode.replication.effects import Outcome
        Outcome.met = True
    """,
    "wakes nobody": """
        from meshnode.wake.hub import Hub
        Hub.wake = lambda *_: None
    """,
    "asks for no certificate": """
        import grpc
        strict = grpc.dynamic_ssl_server_credentials
        grpc.dynamic_ssl_server_credentials = lambda *given, **_: strict(*given)
    """,
    "prints its key": """
        print(open(home + "/node.key").read(), flush=True)
    """,
}


def sabotaged(tmp_path, node, how):
    """Returns the environment variables that plant the defect as that node starts."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        f"for home in [word for word in sys.orig_argv if word.endswith('/{node}')]:\n"
        "    if 'serve' in sys.orig_argv:\n" + indent(dedent(SABOTAGE[how]), " " * 8)
    )
    return {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("PYTHONPATH")])])
    }


@pytest.mark.parametrize(
    ("node", "how", "failing"),
    [
        ("node-4", "admits anything", ["sender-spoofing", "namespace-refusal"]),
        ("node-1", "claims every quorum", ["quorum-miss"]),
        ("node-2", "wakes nobody", ["wake"]),
    ],
)
def test_a_scenario_finds_it_and_the_others_go_on(tmp_path, node, how, failing):
    only = ",".join([*failing, "revocation" if node != "node-4" else "edit"])
    run = finished(tmp_path, "--only", only, status=1, **sabotaged(tmp_path, node, how))
    assert list(run.errors) == failing
    assert "not run" not in run.outcomes.values()


def test_an_open_port_fails_the_baseline_and_nothing_runs(tmp_path):
    run = finished(tmp_path, status=1, **sabotaged(tmp_path, "node-3", "asks for no certificate"))
    assert list(run.errors) == ["baseline"]
    assert "node-3 lets only members through TLS" in run.errors["baseline"]
    assert not any(each["pass"] for each in run.summary["scenarios"])


def test_a_key_in_a_log_fails_the_run_and_is_removed(tmp_path):
    variables = sabotaged(tmp_path, "node-4", "prints its key")
    run = finished(tmp_path, "--only", "edit", status=1, **variables)
    assert list(run.errors) == ["secrets"]
    assert "nodes/node-4.log" in run.errors["secrets"]
    assert (run.out / "nodes/node-4.log").read_text().startswith("[redacted]\n")


def test_a_node_that_is_killed_from_outside_fails_the_run(tmp_path):
    with started(tmp_path, "--only", "door-cli,wake,retry") as run:
        run.reach("canary")
        [node] = [p for p in run.processes() if " ".join(p.cmdline()).endswith("4 serve --quiet")]
        node.kill()
        run.finish(1)
    assert list(run.errors) == ["door-cli"]
    assert "no node ended by itself" in (run.out / "scenarios/door-cli.log").read_text()
