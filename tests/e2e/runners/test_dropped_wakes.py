"""A wake that seems to work, but that the agent never answers."""

import sys
from contextlib import closing

import pytest

from meshnode.client.requests import report
from meshnode.features.turns.announcements import ATTEMPTS
from meshnode.lab.mesh import wait_for
from meshnode.wire.v1.api_pb2 import Report
from tests.e2e.rig import Stream, acting
from tests.e2e.runners.hooks import HookSession
from tests.e2e.runners.test_hook_waiter import stand_in, waiting_claude  # noqa: F401
from tests.e2e.runners.test_supervise import supervise, wake
from tests.e2e.runners.test_watch import agent, tmux  # noqa: F401
from tests.e2e.turns.test_attention import due

pytestmark = pytest.mark.processes

_IMPATIENT = """
import runpy, sys
from meshnode.runners.workers import tmux
from meshnode.features.turns import announcements
tmux.RENUDGE_AFTER_S = 0.1
announcements.FIRST_PAUSE_S, announcements.ALERT_S = 0.1, 0.5
sys.argv = ["meshnode", *sys.argv[4:]]
runpy.run_module("meshnode", run_name="__main__")
"""


@pytest.fixture(scope="module")
def node(shared_rig):
    """Its backoff takes tenths of a second."""
    node = shared_rig.add("impatient")
    node.wrapper = [sys.executable, "-c", _IMPATIENT]
    node.start()
    node.wrapper = []
    return node


def alerts(node, client):
    return [each for each in node.status()["alerts"] if each.startswith(f"{client.agent_id} ")]


def test_codex_is_woken_again_and_then_by_new_mail(stand_in, node, alice, bob, tmp_path):  # noqa: F811
    session, queued = HookSession(node, bob, "codex"), tmp_path / "queued"
    queued.touch()
    stand_in("codex").fire(session.command, "Stop")
    alice.notify(bob.agent_id, "review")
    wait_for("every attempt", lambda: queued.read_text().count("\n") == ATTEMPTS)
    assert f"has not answered {ATTEMPTS} wakes" in alerts(node, bob)[0]
    assert not due(bob, "IDLE", wait_s=2), "old mail must not wake a session for ever"

    alice.notify(bob.agent_id, "now", priority="urgent")
    wait_for("a wake for it", lambda: "Some of it is urgent" in queued.read_text())
    session.fire("UserPromptSubmit")
    assert not alerts(node, bob)


def test_a_wake_that_claude_drops_gets_an_alert(stand_in, node, alice, bob):  # noqa: F811
    _, cli = waiting_claude(stand_in, node, bob)
    alice.notify(bob.agent_id, "review")
    assert cli.outcome()[0] == 2
    assert "has not answered 1 wake" in wait_for("the alert", lambda: alerts(node, bob))[0]
    assert bob.agent_id not in alice._call(report(Report.TOPIC_STATUS)).document
    assert due(bob, "IDLE"), "a nudge, or the next waiter, may try again"
    bob.inbox()
    assert not alerts(node, bob)


def test_a_wake_that_is_answered_is_not_repeated(alice, bob):
    alice.notify(bob.agent_id, "review")
    assert due(bob, "IDLE")
    bob.set_state("idle")
    assert not due(bob, "IDLE", wait_s=0.5)


def test_a_nudge_that_is_not_answered_is_repeated(node, alice, bob, agent, tmux):  # noqa: F811
    lines, program = agent(), [sys.executable, "-c", _IMPATIENT]
    with closing(Stream([*program, *node.command("watch", *acting(bob), "--tmux-target=work")])):
        alice.notify(bob.agent_id, "review")
        wait_for("a second line", lambda: len(lines()) > 1)
    wait_for("the alert", lambda: alerts(node, bob))


def test_a_start_that_brings_no_session_is_repeated(node, alice, bob, workers):
    supervisor = supervise(node, workers, {bob: {"start": "true", "start_grace": "0.1s"}})
    wake(alice, bob)
    supervisor.until("started", 2)
    wait_for("the alert", lambda: alerts(node, bob))
