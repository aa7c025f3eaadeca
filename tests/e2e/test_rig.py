"""The rig's own checks, on which every other test here relies."""

import signal
import sys

import pytest

from meshnode.lab.mesh import PATIENCE_S
from tests.e2e import fork_server, in_process
from tests.e2e.rig import Rig, run


def test_an_exception_in_a_node_of_this_process_fails_the_test():
    with pytest.raises(AssertionError, match="logged a traceback"), Rig() as rig:
        [node] = rig.running(["a"])
        in_process._loop().call_soon_threadsafe(lambda: 1 / 0)
        node.status()


def test_a_node_of_this_process_does_not_pretend_to_be_killed(rig):
    [node] = rig.running(["a"])
    with pytest.raises(AssertionError, match="Only a process"):
        node.kill()


def test_a_fork_has_its_own_streams_environment_and_exit_status(monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    program = """
import os, sys
print(os.environ["GREETING"], input(), "meshnode.node.node" in sys.modules)
sys.exit(7)
"""
    command = [sys.executable, "-c", fork_server.MAY_FORK + program]
    options = {"stdin": b"there\n", "status": 7, "popen": fork_server.Popen}
    assert run(command, **options).out == "hello there True\n"
    monkeypatch.setenv("PYTHONHASHSEED", "12345")  # only a new interpreter obeys this
    assert run(command, **options).out == "hello there False\n"


@pytest.mark.processes
def test_a_fork_reports_the_signal_that_ended_it(rig):
    [node] = rig.running(["a"])
    assert node.status()["pid"] == node.process.pid
    node.process.kill()
    assert node.process.wait(PATIENCE_S) == -signal.SIGKILL
