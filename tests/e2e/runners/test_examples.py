"""The examples of docs/agents.md, each on another host than the agent that asks it."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.rig import acting, cli
from tests.needs import need

ROOT = Path(__file__).parents[3]
DIFF = "--- a\n+++ b\n-old  # TODO: gone\n+new  # TODO: $(name) it\n"


@contextmanager
def started(node, agent_id, *command):
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MESHNODE_HOME": str(node.home.path),
        "MESHNODE_AGENT": agent_id,
    }
    with subprocess.Popen(command, env=environment, cwd=ROOT, stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def answer(node, asker, to):
    wait_for("the agent to be known", lambda: to in [each.agent_id for each in asker.agents()])
    words = ("ask", *acting(asker), "--to", to, "--payload", "-", "--timeout", str(PATIENCE_S / 2))
    return cli(node, *words, stdin=DIFF.encode()).out


def test_the_shell_worker(rig):
    need(shutil.which("jq"), "jq")
    a, b = rig.joined("ab")
    worker = b.agent("ci:counter")
    with started(b, "ci:counter", *b.command("run", "--debounce", "0", "--", "examples/worker.sh")):
        assert answer(a, a.agent("ai:author"), "ci:counter") == "lines: 4\n"
    assert worker.inbox().unread_count == 0


@pytest.mark.processes
def test_the_python_daemon_also_handles_what_a_crash_left(rig):
    a, b = rig.joined("ab")
    daemon, author = b.agent("ci:todo"), a.agent("ai:author")
    author.notify("ci:todo", "+fine")
    assert len(daemon.inbox(wait_s=PATIENCE_S)) == 1
    with started(b, "ci:todo", sys.executable, "examples/daemon.py"):
        assert [each.payload for each in author.inbox(wait_s=PATIENCE_S)] == ["No new TODOs."]
        assert answer(a, author, "ci:todo") == "+new  # TODO: $(name) it\n"


def test_the_page_shows_them_as_they_are():
    page = (ROOT / "docs" / "agents.md").read_text()
    for name, start in (("worker.sh", "set -eu"), ("daemon.py", "with Client")):
        text = (ROOT / "examples" / name).read_text()
        assert text[text.index(start) :] in page
