"""When the node says that mail is due."""

import asyncio
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from meshnode import AsyncClient
from meshnode.client.attending import attend
from meshnode.client.results import inbox
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.wire.v1.api_pb2 import AgentState, Attend, ReadInbox, Request
from tests.e2e.rig import ask, cli, payloads
from tests.model.test_routing import COLUMNS, ROWS


def notice(agent, occasion, wait_s=0.0, **fields):
    return attend(agent._call, Attend(occasion=f"OCCASION_{occasion}", **fields), wait_s)


def due(agent, occasion, **fields):
    return notice(agent, occasion, **fields).due


def ack_two_unseen(agent):
    agent.ack(list(agent.inbox(limit=2, peek=True)))


@pytest.mark.parametrize("policy", COLUMNS)
def test_only_the_table_lets_a_session_be_woken_or_started(alice, bob, policy):
    alice.notify(bob.agent_id, "x", interrupt_policy=policy)
    for state, cells in ROWS.items():
        bob.set_state(state)
        cell = cells[COLUMNS.index(policy)]
        seen = [due(bob, occasion, peek=True) for occasion in ("OFFLINE", "IDLE")]
        assert seen == [cell == "start_session", cell == "wake_session"], state


@pytest.mark.parametrize(
    ("policy", "occasions"),
    [
        ("inject_next_turn", {"PROMPT", "BOUNDARY", "TURN_END", "WORKER", "WAIT"}),
        ("notify", {"PROMPT", "BOUNDARY", "WAIT"}),
        ("queue", {"PROMPT", "WAIT"}),
    ],
)
def test_what_is_due_within_a_session(alice, bob, policy, occasions):
    alice.notify(bob.agent_id, "x", interrupt_policy=policy)
    every = ("PROMPT", "BOUNDARY", "TURN_END", "WORKER", "WAIT")
    assert {each for each in every if due(bob, each, peek=True)} == occasions
    bob.inbox()
    assert not any(due(bob, each) for each in every)


def test_mail_is_mentioned_once_and_has_one_turn(alice, bob):
    resting = AgentState(state="idle")
    alice.notify(bob.agent_id, "x")
    assert not due(bob, "TURN_END", continued=True)
    assert notice(bob, "BOUNDARY").senders == [alice.agent_id]
    assert not due(bob, "BOUNDARY")
    going_on, stopping = (notice(bob, "TURN_END", report=resting) for _ in range(2))
    assert [(n.due, n.state) for n in (going_on, stopping)] == [(True, "active"), (False, "idle")]
    assert not due(bob, "IDLE")
    alice.notify(bob.agent_id, "y")
    assert notice(bob, "TURN_END", continued=True).unshown_count == 2
    assert not due(bob, "IDLE")


def test_of_several_that_wait_one_gets_the_turn(alice, bob):
    for _ in range(5):
        with ThreadPoolExecutor(6) as pool:
            waits = [pool.submit(notice, bob, "IDLE", 0.3) for _ in range(6)]
            alice.notify(bob.agent_id, "x")
        assert sum(wait.result().due for wait in waits) + due(bob, "IDLE") == 1


def test_a_claim_that_is_given_back_is_due_again(alice, bob):
    alice.notify(bob.agent_id, "x")
    assert [due(bob, "IDLE"), due(bob, "IDLE")] == [True, False]
    assert not due(bob, "IDLE", give_back=True)
    assert due(bob, "IDLE")


def test_a_session_that_ignores_its_mail_is_not_started_again(alice, bob):
    alice.notify(bob.agent_id, "x", interrupt_policy="wake")
    assert due(bob, "OFFLINE")
    bob.set_state("idle", new_session=True)
    bob.set_state("offline")
    assert not due(bob, "OFFLINE")


def test_a_wait_ends_with_its_session(bob):
    bob.set_state("idle", session_id="one")
    with ThreadPoolExecutor(1) as pool:
        wait = pool.submit(notice, bob, "IDLE", PATIENCE_S, report=AgentState(session_id="one"))
        bob.set_state("idle", session_id="two")
    assert wait.result().session_over


@pytest.mark.processes
def test_a_prompt_does_not_pass_for_idle_when_its_lease_or_the_node_ends(rig, listen):
    [node] = rig.running("a")
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.set_state("waiting_user", lease_s=0.05)
    wait_for("the lease to lapse", lambda: notice(bob, "IDLE").state == "offline")
    alice.notify("bob", "x")
    listen(node, bob)
    assert not due(bob, "IDLE")
    node.kill()
    node.start()
    assert not due(bob, "IDLE")
    bob.set_state("idle")
    node.kill()
    node.start()
    assert due(bob, "IDLE")


def test_a_batch_is_by_priority_and_leaves_out_what_was_deferred(alice, bob):
    def batch(limit):
        return payloads(inbox("", bob._call(Request(inbox=ReadInbox(batch=True, limit=limit)))))

    order = ("normal", "high", "normal", "urgent", "high")
    ids = [alice.notify(bob.agent_id, str(n), priority=p).id for n, p in enumerate(order)]
    assert batch(4) == ["3", "1", "4", "0"]
    bob.ack([ids[3], ids[0]], status="deferred")
    bob.ack(ids[1])
    assert batch(4) == ["4", "2"]
    bob.set_state("idle", new_session=True)
    assert batch(4) == ["3", "4", "0", "2"]


@pytest.mark.parametrize("handle", [lambda bob: bob.inbox(limit=2), ack_two_unseen])
def test_what_a_turn_did_not_get_to_has_the_next(alice, bob, handle):
    resting = AgentState(state="idle")
    for number in range(5):
        alice.notify(bob.agent_id, str(number))
    assert due(bob, "IDLE")
    handle(bob)
    assert not due(bob, "IDLE")
    going_on = notice(bob, "TURN_END", report=resting, continued=True)
    assert (going_on.due, going_on.unshown_count) == (True, 3)
    assert not due(bob, "TURN_END", report=resting, continued=True)


@pytest.mark.parametrize("reader", ["WORKER", "WAIT"])
def test_a_session_is_not_woken_for_what_a_reader_has_claimed(alice, bob, reader):
    alice.notify(bob.agent_id, "x")
    assert [due(bob, reader), due(bob, "IDLE")] == [True, False]
    notice(bob, reader, give_back=True)
    assert due(bob, "IDLE")


def test_mail_that_was_ignored_says_why_it_has_no_turn(node, alice, bob):
    receipt = alice.notify(bob.agent_id, "x")
    assert due(bob, "IDLE")
    assert "has had its turn" in ask(node, "trace", receipt.id)["advice"][0]
    cli(node, "resume", bob.agent_id)
    assert "has had its turn" not in ask(node, "trace", receipt.id)["advice"][0]
    assert due(bob, "IDLE")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs prlimit")
def test_a_full_disk_does_not_give_one_message_turn_after_turn(rig):
    [node] = rig.running("a")
    bob, pid = node.agent("bob"), node.status()["pid"]
    bob.notify("bob", "x")
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    written = Path(f"{node.home.store}-wal").stat().st_size
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (written, limits[1]))
    assert bob.wait_for_turn(0)
    assert payloads(bob.inbox()) == ["x"]
    again = notice(bob, "WORKER")
    assert not again.due
    assert "cannot record" in again.held
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(bob.wait_for_turn, PATIENCE_S)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        assert waiting.result(PATIENCE_S / 2)


@pytest.mark.processes
def test_a_rebuild_keeps_mail_news_for_a_new_session(rig):
    [node] = rig.running("a")
    bob = node.agent("bob")
    bob.notify("bob", "left over")
    bob.inbox()
    bob.set_state("idle", new_session=True)
    node.kill()
    cli(node, "rebuild")
    node.start()
    assert due(bob, "IDLE")


def test_a_turn_ends_even_if_its_caller_gives_up(node, bob):
    async def give_up():
        async with AsyncClient(bob.agent_id, home=node.home.path) as client:
            await client.set_state("active", lease_s=10 * PATIENCE_S)
            ending = Attend(occasion=Attend.OCCASION_TURN_END, report=AgentState(state="idle"))
            ending.wait_ms = 60_000
            waiting = asyncio.create_task(client._call(Request(attend=ending)))
            await asyncio.sleep(0)
            await client.agents()  # behind it on the connection
            waiting.cancel()
            with suppress(asyncio.CancelledError):
                await waiting

    asyncio.run(give_up())
    wait_for("the turn's end", lambda: notice(bob, "UNSPECIFIED").state == "idle")
