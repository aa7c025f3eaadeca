"""`watch`, with real tmux."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from meshnode.lab.mesh import wait_for
from meshnode.runners.workers.tmux import NUDGE
from tests.e2e.rig import Stream, acting, cli, payloads, refused
from tests.needs import need


@pytest.fixture
def watch(node, bob):
    streams = []

    def watch(*words):
        streams.append(Stream(node.command("watch", *acting(bob), "--json", *words)))
        return streams[-1]

    yield watch
    for stream in streams:
        stream.close()


@pytest.fixture
def tmux(monkeypatch):
    """A server of its own, which `watch` finds by the environment."""
    need(shutil.which("tmux") and shutil.which("ps"), "tmux and ps")

    def tmux(*words):
        command = ["tmux", "-f", "/dev/null", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMUX", str(Path(folder, "socket")))
        monkeypatch.setenv("SHELL", "/bin/sh")
        tmux("new-session", "-d", "-s", "other", "cat")
        yield tmux
        tmux("kill-server")


@pytest.fixture
def agent(tmux, tmp_path):
    """Starts a program in the session `work`. Returns a reader of the lines that it was sent."""

    def agent(name="lines", how=("new-session", "-d", "-s", "work")):
        path = tmp_path / name
        tmux(*how, f"cat > {shlex.quote(str(path))}")
        wait_for("the program", path.exists)
        return lambda: path.read_text().splitlines()

    return agent


def until(events, text):
    while text not in (event := events.next())["text"]:
        assert event["event"] != "nudged"


def test_it_prints_mail_when_the_state_allows(alice, bob, watch):
    alice.notify(bob.agent_id, "waiting")
    printed = watch()
    assert printed.next()["payload"] == "waiting"
    assert bob.wait_for_turn(0)
    bob.set_state("running_tool")
    seen = alice.notify(bob.agent_id, "read meanwhile")
    alice.notify(bob.agent_id, "normal")
    alice.notify(bob.agent_id, "urgent", priority="urgent")
    bob.inbox(id=seen.id)
    bob.set_state("idle")
    assert [printed.next()["payload"] for _ in range(2)] == ["urgent", "normal"]
    assert bob.inbox().unread_count == 4


def test_auto_ack_acks_what_it_printed(alice, bob, watch):
    printed = watch("--auto-ack")
    receipt = alice.notify(bob.agent_id, "x")
    assert printed.next()["id"] == receipt.id
    wait_for("the ack", lambda: not bob.inbox(peek=True).unread_count)


def test_an_idle_pane_gets_one_fixed_line_for_a_burst(alice, bob, watch, agent, tmux):
    lines = agent()
    bob.set_state("running_tool")
    events = watch("--tmux-target", "work")
    until(events, "Nudging")
    neighbour = agent("neighbour", ("split-window", "-t", "work"))
    for _ in range(3):
        alice.notify(bob.agent_id, "$(touch pwned); SECRET", title="SECRET")
    until(events, "not idle")
    bob.set_state("idle")
    assert events.next()["count"] == 3
    bob.inbox()
    alice.notify(bob.agent_id, "more")
    assert events.next()["count"] == 1
    wait_for("both lines", lambda: len(lines()) > 1)
    assert (lines(), neighbour()) == ([NUDGE] * 2, [])


def test_nothing_is_typed_at_a_permission_prompt_even_after_its_lease(
    node, alice, bob, watch, agent, tmux
):
    lines = agent()
    bob.set_state("waiting_user", lease_s=0.05)
    wait_for(
        "the lease to lapse", lambda: "offline" in cli(node, "agents", "state", *acting(bob)).out
    )
    alice.notify(bob.agent_id, "pending")
    events = watch("--tmux-target", "work")
    until(events, "not idle")
    assert (tmux("capture-pane", "-p", "-t", "work"), lines()) == ("", [])
    bob.set_state("idle")
    assert wait_for("the line", lines) == [NUDGE]


@pytest.mark.parametrize(
    ("make", "mend", "cause"),
    [
        ("copy-mode -t work", "send-keys -t work -X cancel", "copy mode"),
        (
            "set -w -t work synchronize-panes on",
            "set -w -t work synchronize-panes off",
            "other panes",
        ),
    ],
)
def test_a_pane_that_is_in_use_is_nudged_later(alice, bob, watch, agent, tmux, make, mend, cause):
    lines = agent()
    tmux(*make.split())
    alice.notify(bob.agent_id, "pending")
    until(watch("--tmux-target", "work"), cause)
    assert tmux("capture-pane", "-p", "-t", "work") == ""
    tmux(*mend.split())
    assert wait_for("the line", lines) == [NUDGE]


def test_nothing_is_typed_at_a_dead_pane_or_a_shell(alice, bob, watch, agent, tmux):
    agent()
    tmux("set", "-w", "-t", "work", "remain-on-exit", "on")
    events = watch("--tmux-target", "work")
    until(events, "Nudging")
    tmux("send-keys", "-t", "work", "C-d")
    until(events, "has ended")
    alice.notify(bob.agent_id, "pending")
    tmux("respawn-pane", "-t", "work", "exec sh")
    until(events, "a shell has it")
    assert "meshnode" not in tmux("capture-pane", "-p", "-t", "work")
    assert payloads(bob.inbox(peek=True)) == ["pending"]


def test_it_follows_a_new_session_but_no_neighbour(alice, bob, watch, agent, tmux):
    agent()
    pane = tmux("display-message", "-p", "-t", "work", "#{pane_id}")
    events = watch("--tmux-target", "work")
    until(events, "Nudging")
    neighbour = agent("neighbour", ("split-window", "-t", "work"))
    tmux("kill-pane", "-t", pane)
    alice.notify(bob.agent_id, "pending")
    until(events, "it is gone")
    tmux("kill-session", "-t", "work")
    assert (wait_for("the line", agent("again")), neighbour()) == ([NUDGE], [])


def test_a_wrong_target_is_refused(node, bob, tmux):
    for target in ("absent", "other:7", "%99", "", "other;"):
        assert "tmux has no pane" in refused(node, "watch", *acting(bob), "--tmux-target", target)
    both = cli(node, "watch", *acting(bob), "--tmux-target", "other", "--auto-ack", status=2)
    assert "nobody has read" in both.err


def test_a_name_is_not_taken_for_the_start_of_another(node, alice, bob, watch, agent, tmux):
    stranger = agent("stranger", ("new-session", "-d", "-s", "workshop"))
    assert "workshop" in refused(node, "watch", *acting(bob), "--tmux-target", "work")
    agent()
    events = watch("--tmux-target", "work:0.0")
    until(events, "Nudging")
    tmux("kill-session", "-t", "=work")
    alice.notify(bob.agent_id, "pending")
    until(events, "it is gone")
    assert (wait_for("the line", agent("again")), stranger()) == ([NUDGE], [])


@pytest.mark.parametrize("target", ["work:0.0", ":0.0"])
def test_it_does_not_follow_into_a_session_of_another_name(alice, bob, watch, agent, tmux, target):
    agent("stranger", ("new-session", "-d", "-s", "workshop"))
    agent()
    events = watch("--tmux-target", target)
    alice.notify(bob.agent_id, "first")
    until(events, "Nudged")
    bob.inbox()
    tmux("kill-session", "-t", "=work")
    alice.notify(bob.agent_id, "pending")
    until(events, "it is gone")


def test_mail_that_joins_an_unanswered_nudge_gets_none_of_its_own(alice, bob, watch, agent):
    lines = agent()
    events = watch("--tmux-target", "work")
    until(events, "Nudging")
    alice.notify(bob.agent_id, "first")
    assert events.next()["count"] == 1
    for _ in range(2):
        alice.notify(bob.agent_id, "while it is busy")
    until(events, "last nudge")
    assert len(bob.inbox()) == 3
    alice.notify(bob.agent_id, "later")
    assert events.next()["count"] == 1
    wait_for("both lines", lambda: len(lines()) > 1)
    assert lines() == [NUDGE] * 2
