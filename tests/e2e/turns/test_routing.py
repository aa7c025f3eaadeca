"""States, and what they make of wakes."""

import shlex

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import acting, arrived, ask, cli, next_wake, refused
from tests.model.test_routing import COLUMNS, ROWS


@pytest.fixture
def heard(node, alice, bob, listen):
    """The wakes since the last call. A marker, which wakes nothing further, ends them."""
    listener = listen(node, bob)

    def heard():
        bob.inbox(peek=True)  # behind any reminder on the store's one reader
        bob.inbox(peek=True)
        marker, wakes = alice.notify(bob.agent_id, "marker", interrupt_policy="queue"), []
        while (wake := next_wake(listener)).inbox_row_id != marker.id:
            wakes.append((wake.inbox_row_id, wake.recipient_state, wake.decision))
        bob.ack(marker.id)
        return wakes

    heard.next = lambda: next_wake(listener)
    return heard


@pytest.mark.parametrize("state", [state for state in ROWS if state != "offline"])
def test_a_wake_carries_the_state_and_the_decision(alice, bob, heard, state):
    bob.set_state(state)
    ids = [alice.notify(bob.agent_id, "x", interrupt_policy=policy).id for policy in COLUMNS]
    assert heard() == [(id_, state, cell) for id_, cell in zip(ids, ROWS[state], strict=True)]


@pytest.mark.parametrize("state", ["running_tool", "compacting", "blocked", "active"])
def test_wakes_that_waited_become_one_when_the_agent_is_idle(alice, bob, heard, state):
    bob.set_state(state)
    *_, last = (alice.notify(bob.agent_id, str(number)) for number in range(3))
    assert len(heard()) == 3
    bob.set_state("idle")
    wake = heard.next()
    assert (wake.inbox_row_id, wake.decision, wake.inbox_count) == (last.id, "wake_session", 3)
    for again in ("active", "running_tool", "active", "idle"):
        bob.set_state(again)
    assert heard() == []


def test_a_wake_that_waited_comes_when_the_tool_ends_or_its_lease_does(alice, bob, heard):
    bob.set_state("running_tool")
    receipt = alice.notify(bob.agent_id, "x")
    heard()
    bob.set_state("active", lease_s=2)
    wakes = [heard.next(), heard.next()]
    assert [(wake.inbox_row_id, wake.decision) for wake in wakes] == [
        (receipt.id, "inject_next_turn"),
        (receipt.id, "wake_session"),
    ]


def test_a_wake_that_waited_vanishes_once_the_mail_is_shown(alice, bob, heard):
    bob.set_state("running_tool")
    for number in range(3):
        alice.notify(bob.agent_id, str(number))
    heard()
    assert len(bob.inbox()) == 3
    bob.set_state("idle")
    assert heard() == []


def test_queued_mail_is_no_reason_to_wake_later(node, alice, bob, listen):
    alice.notify(bob.agent_id, "whenever", interrupt_policy="queue")
    listener = listen(node, bob, poll_s=0.05)
    wakes = [next_wake(listener, skipping=()) for _ in range(2)]
    assert [(w.reason, w.decision) for w in wakes] == [("welcome", "queue"), ("backstop", "queue")]


def test_a_handler_that_reads_three_on_the_first_wake_runs_once(
    shared_rig, node, alice, bob, tmp_path
):
    go, ran = tmp_path / "go", tmp_path / "ran"
    read = shlex.join(node.command("inbox", *acting(bob)))
    note = f"echo $MESHNODE_WAKE_INBOX_ROW_ID >> {ran}"
    handler = f"until test -e {go}; do sleep 0.02; done; {read}; {note}"
    wakes = shared_rig.stream(node, "wake-listen", *acting(bob), "--exec", handler)
    wakes.next()
    first, *_ = [alice.notify(bob.agent_id, str(number)) for number in range(3)]
    go.touch()
    wait_for("the handler", ran.exists)
    alice.notify(bob.agent_id, "never a turn", interrupt_policy="queue")
    last = alice.notify(bob.agent_id, "later")
    wait_for("the next", lambda: last.id in ran.read_text())
    assert ran.read_text().split() == [first.id, last.id]


@pytest.mark.processes
def test_inbox_and_trace_keep_the_wake_and_the_state_at_delivery(rig, listen):
    a, b = rig.enrolled("ab")
    alice, bob = a.agent("alice"), b.agent("bob")
    listener = listen(b, bob)
    cli(b, "agents", "state", *acting(bob), "--set", "compacting", "--session", "s-1")
    receipt = alice.notify("bob", "x")
    expected = (next_wake(listener).wake_id, "compacting")
    wait_for(
        "the session to be known elsewhere",
        lambda: (
            [(each.state, each.session_id) for each in alice.agents() if each.agent_id == "bob"]
            == [("compacting", "s-1")]
        ),
    )
    bob.set_state("idle")
    trace = ask(a, "trace", receipt.id)
    assert (trace["wake_id"], trace["recipient_state"]) == expected
    assert "compacting" in cli(a, "trace", receipt.id).out

    b.kill()
    cli(b, "rebuild")
    b.start()
    message = arrived(bob, receipt)
    assert (message.wake_id, message.recipient_state) == expected


def test_a_new_session_has_been_shown_nothing(node, alice, bob):
    alice.notify(bob.agent_id, "left over")
    bob.set_state("idle", session_id="one", new_session=True)
    bob.inbox()
    bob.set_state("active", session_id="one")
    assert not bob.wait_for_turn(0)
    bob.set_state("idle", session_id="two", new_session=True)
    assert bob.wait_for_turn(0)

    bob.set_state("offline", session_id="one")
    assert ask(node, "agents", "state", *acting(bob))["session_id"] == "two"
    bob.set_state("offline", session_id="two")
    assert ask(node, "agents", "state", *acting(bob))["state"] == "offline"
    words = ("agents", "state", *acting(bob), "--set", "idle", "--session", "a b")
    assert "not a session id" in refused(node, *words)
