"""Waking an idle session. A small program stands in for the CLI, and runs hooks as it does."""

import json
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.runners.hooks.waiter import is_alive
from tests.e2e.rig import state_of
from tests.e2e.runners.hooks import HookSession, event
from tests.faults.nodes import stop

pytestmark = pytest.mark.processes

_STAND_IN = """
import json, pathlib, subprocess, sys
here = pathlib.Path(__file__).parent
if sys.argv[1:2] == ["queue"]:
    if (here / "refuses").exists():
        (here / "refuses").write_text("refused")
        sys.exit(1)
    with (here / "queued").open("a") as file:
        print(json.dumps(sys.argv[2:]), file=file)
    sys.exit()
for line in sys.stdin:
    command, event = json.loads(line)
    done = subprocess.run(command, shell=True, input=event, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stderr]), flush=True)
"""


class StandIn:
    def __init__(self, script, *words):
        self.process = subprocess.Popen(
            [script, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def begin(self, command, name):
        print(json.dumps([shlex.join(command), event(name).decode()]), file=self.process.stdin)
        self.process.stdin.flush()

    def outcome(self):
        return tuple(json.loads(self.process.stdout.readline()))

    def fire(self, command, name):
        self.begin(command, name)
        return self.outcome()


@pytest.fixture
def stand_in(tmp_path):
    with ExitStack() as ending:

        def start(name, *words):
            script = tmp_path / name
            if not script.exists():
                script.write_text(f"#!{sys.executable}{_STAND_IN}")
                script.chmod(0o755)
            cli = StandIn(script, *words)
            ending.enter_context(cli.process)
            ending.callback(cli.process.kill)
            return cli

        yield start


def waiters(node, agent):
    """Those that have taken their seat."""
    found, words = [], {str(node.home.path), agent.agent_id, "--wait"}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if words <= set(process.cmdline()) and _is_seated(process):
                found.append(process)
    return found


def _is_seated(process):
    return any(file.path.endswith("waiters.lock") for file in process.open_files())


def waiting_claude(stand_in, node, agent):
    session, cli = HookSession(node, agent), stand_in("claude")
    cli.begin([*session.command, "--wait"], "SessionStart")
    session.fire("SessionStart")
    wait_for("the waiter", lambda: waiters(node, agent))
    return session, cli


def test_claude_is_woken_by_its_one_waiter_and_only_when_idle(stand_in, node, alice, bob):
    session, cli = waiting_claude(stand_in, node, bob)
    assert stand_in("claude").fire([*session.command, "--wait"], "Stop") == (0, "")
    session.fire("PermissionRequest")
    alice.notify(bob.agent_id, "secret")
    alice.notify(bob.agent_id, "secret")
    session.fire("StopFailure")
    status, text = cli.outcome()
    assert status == 2 and "2 new messages" in text and "secret" not in text
    assert session.fire("Stop") is None


def test_a_waiter_outlasts_a_restart_of_the_node(stand_in, rig):
    [node] = rig.running(["a"])
    with node.agent("alice") as alice, node.agent("bob") as bob:
        _, cli = waiting_claude(stand_in, node, bob)
        stop(node)
        node.start()
        alice.notify("bob", "review")
        assert cli.outcome()[0] == 2


def test_a_waiter_ends_when_another_session_takes_over(stand_in, node, bob):
    session, cli = waiting_claude(stand_in, node, bob)
    session.fire("SessionStart", session_id="s2")
    assert cli.outcome() == (0, "")
    assert state_of(bob) == "idle"


def test_a_killed_cli_leaves_no_waiter_and_no_lease(stand_in, node, bob):
    _, cli = waiting_claude(stand_in, node, bob)
    cli.process.kill()
    wait_for("the waiter to end", lambda: not waiters(node, bob))
    assert state_of(bob) == "offline"


@pytest.mark.parametrize("entry", ["sdk-cli", "claude-vscode"])
def test_claude_without_a_terminal_is_not_kept_waiting(stand_in, node, bob, monkeypatch, entry):
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", entry)
    command = [*HookSession(node, bob).command, "--wait"]
    assert stand_in("claude").fire(command, "SessionStart") == (0, "")


def test_codex_is_woken_through_its_queue(stand_in, node, alice, bob, tmp_path):
    session, cli, queued = HookSession(node, bob, "codex"), stand_in("codex"), tmp_path / "queued"
    assert cli.fire(session.command, "Stop") == (0, "")
    [waiter] = wait_for("the waiter", lambda: waiters(node, bob))
    assert cli.fire(session.command, "Stop") == (0, "")
    assert waiters(node, bob) == [waiter]
    alice.notify(bob.agent_id, "review")
    wait_for("the wake", lambda: queued.exists() and queued.read_text())
    thread, message = json.loads(queued.read_text())
    assert thread == "--thread=s1" and f"1 new message from {alice.agent_id}" in message

    cli.fire(session.command, "Stop")
    assert waiters(node, bob) == [waiter]
    cli.process.stdin.close()
    cli.process.wait(PATIENCE_S)
    wait_for("it to end with Codex", lambda: not is_alive(waiter))


def test_a_wake_that_codex_refuses_is_given_back(stand_in, node, alice, bob, tmp_path):
    session = HookSession(node, bob, "codex")
    (tmp_path / "refuses").touch()
    stand_in("codex").fire(session.command, "Stop")
    alice.notify(bob.agent_id, "review")
    wait_for("a refusal", lambda: (tmp_path / "refuses").read_text())
    wait_for("the turn to go on", lambda: session.fire("Stop"))


def test_a_wake_that_codex_refuses_is_tried_again(stand_in, node, alice, bob, tmp_path):
    (tmp_path / "refuses").touch()
    stand_in("codex").fire(HookSession(node, bob, "codex").command, "Stop")
    alice.notify(bob.agent_id, "review")
    wait_for("a refusal", lambda: (tmp_path / "refuses").read_text())
    (tmp_path / "refuses").unlink()
    wait_for("the wake", (tmp_path / "queued").exists)
