"""The gate leaves no secret, process or firewall rule behind, even when things end badly."""

import json
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode.gate.connection import HOST_SUBCOMMAND
from meshnode.gate.host import firewall
from meshnode.lab.mesh import wait_for
from meshnode.model.errors import MeshnodeError
from tests.gate.steps import finished, started

pytestmark = pytest.mark.timeout(600)


def test_credentials_in_the_agent_command_are_not_recorded(tmp_path):
    run = finished(tmp_path, "--agent-command", "PASS=hunter2-0123 true", status=1)
    assert list(run.errors) == ["canary"]
    assert not [path for path in run.out.rglob("*.*") if "hunter2" in path.read_text()]
    assert "hunter2" not in run.printed + run.err


def test_a_run_under_nohup_outlives_its_terminal(tmp_path):
    with started(tmp_path, "--only", "retry", inside=["nohup"]) as run:
        run.reach("provision")
        run.process.stdout.close()
        run.process.stdout = None
        run.process.send_signal(signal.SIGHUP)
        run.process.wait()
        assert run.read("summary.json")["overall_pass"]
        run.leaves_nothing()


def test_a_node_that_fails_as_it_stops_fails_the_scenario(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, os, sys\nif 'serve' in sys.orig_argv:\n    atexit.register(os._exit, 7)\n"
    )
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("PYTHONPATH")])])
    run = finished(tmp_path, "--only", "delete", status=1, PYTHONPATH=path)
    assert list(run.errors) == ["delete"]
    assert '{"node-3": 7}' in run.errors["delete"]


def test_a_host_is_heard_after_a_login_script_that_ends_no_line():
    host = shlex.join([sys.executable, "-m", "meshnode", *HOST_SUBCOMMAND])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["sh", "-c", f"printf Welcome; exec {host}"], **pipes) as process:
        print('{"id": 1, "operation": "ping", "arguments": {}}', file=process.stdin, flush=True)
        assert process.stdout.readline() == "Welcome\n"
        assert json.loads(process.stdout.readline()) == {"id": 1, "result": None}


def test_rules_that_are_being_set_as_the_host_ends_are_lifted(monkeypatch):
    done, begun = [], []
    wall = firewall.Firewall()

    def slow_nft(script):
        begun.append(script)
        wait_for("the end to begin", lambda: wall._is_closed)
        done.append(script.split()[0])

    monkeypatch.setattr(firewall, "_nft", slow_nft)
    with ThreadPoolExecutor() as pool:
        pool.submit(wall.block, ["198.51.100.1"], [9077])
        wait_for("nft to run", lambda: begun)
        wall.close()
    assert done == ["table", "delete"]
    with pytest.raises(MeshnodeError, match="being cleaned"):
        wall.block(["198.51.100.1"], [9077])
