"""The loop guard, `pause` and `resume`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from meshnode import AsyncClient, Client, MeshnodeError
from meshnode.client.results import document
from meshnode.lab.mesh import PATIENCE_S
from meshnode.wire.v1.api_pb2 import Ack, Attend, Pause, Report, Request
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED
from tests.e2e.http.steps import api_key, url_of
from tests.e2e.rig import acting, arrived, ask, cli, next_wake, payloads, refused


def go_round(ring, receipt, at, *, as_reply):
    """Each agent passes its mail to the next, while it gets turns. Returns where that ended."""
    for turns in range(100):
        agent, following = ring[(at + turns) % len(ring)], ring[(at + turns + 1) % len(ring)]
        arrived(agent, receipt)
        if not agent.wait_for_turn(0):
            return turns, agent, receipt
        [message] = agent.inbox()
        agent.ack(message)
        receipt = agent.notify(following.agent_id, "thanks", **as_reply(message))
    pytest.fail("the loop goes on")


def test_a_ring_of_replies_stops_at_the_depth_and_an_operator_sees_why(rig, listen):
    a, b = rig.enrolled("ab", guard_depth=4)
    ring = [a.agent("A"), b.agent("B"), b.agent("C")]
    first = ring[0].notify("B", "start")

    def as_reply(message):
        return {"reply_to": message.id}

    turns, stuck, receipt = go_round(ring, first, 1, as_reply=as_reply)
    assert (turns, stuck.agent_id) == (5, "A")
    assert payloads(stuck.inbox(peek=True)) == ["thanks"]
    [alert] = a.status()["alerts"]
    assert first.id in alert
    assert "4 replies in a row" in alert
    assert b.status()["alerts"] == []
    assert "meshnode resume --agent-id A" in cli(b, "trace", receipt.id).out

    listener = listen(a, stuck)
    assert next_wake(listener, skipping=()).decision == "queue"
    cli(a, "resume", "--agent-id", "A")
    wake = next_wake(listener)
    assert (wake.inbox_row_id, wake.decision) == (receipt.id, "wake_session")
    assert a.status()["alerts"] == []
    assert go_round(ring, receipt, 0, as_reply=as_reply)[0] == 5


def test_a_named_conversation_has_a_depth_and_a_retry_in_it_is_one_message(rig):
    [node] = rig.running("a", guard_depth=3)
    ring = [node.agent("A"), node.agent("B")]
    start = {"conversation_id": "talk", "dedupe_key": "first"}
    first = ring[0].notify("B", "start", **start)
    assert go_round(ring, first, 1, as_reply=lambda _: {"conversation_id": "talk"})[0] == 4
    assert ring[0].notify("B", "start", **start).duplicate

    for number in range(10):
        ring[0].notify("B", str(number), conversation_id="feed")
    assert ring[1].wait_for_turn(0)


def test_a_ring_of_new_messages_stops_at_the_budget_of_turns(rig):
    [node] = rig.running("a", guard_turns=3, guard_exempt=("ci:*",))
    ring = [node.agent("A"), node.agent("B"), node.agent("ci:C")]
    turns, stuck, _ = go_round(ring, ring[1].notify("ci:C", "start"), 2, as_reply=lambda _: {})
    assert (turns, stuck.agent_id) == (10, "A")
    assert "budget of 3 turns in 1h" in cli(node, "status").out
    cli(node, "resume")
    assert node.status()["alerts"] == []
    assert stuck.wait_for_turn(0)


def test_turns_come_back_as_the_window_moves(rig):
    [node] = rig.running("a", guard_turns=1, guard_window=2.0)
    bob = node.agent("bob")
    bob.notify("bob", "more")
    assert bob.wait_for_turn(0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(bob.wait_for_turn, PATIENCE_S).result(PATIENCE_S / 2)


def test_an_ack_wakes_nobody(node, alice, bob, listen):
    listener = listen(node, alice)
    bob.ack(alice.notify(bob.agent_id, "x").id)
    assert not alice.wait_for_turn(0)
    marker = bob.notify(alice.agent_id, "marker")
    assert next_wake(listener).inbox_row_id == marker.id


@pytest.mark.processes
def test_a_pause_holds_turns_but_no_mail_and_outlasts_the_node(rig, listen):
    [node] = rig.running("a")
    alice, bob = node.agent("alice"), node.agent("bob")
    listener = listen(node, bob)
    cli(node, "pause", "bob")
    alice.notify("bob", "x", priority="urgent", interrupt_policy="wake")
    bob.notify("alice", "y")
    assert next_wake(listener).decision == "queue"
    assert (bob.wait_for_turn(0), alice.wait_for_turn(0)) == (False, True)
    assert payloads(bob.inbox(peek=True)) == ["x"]

    node.kill()
    cli(node, "pause")
    node.start()
    status = ask(node, "status")
    assert (status["host_paused"], status["paused_agents"]) == (True, ["bob"])
    assert not alice.wait_for_turn(0)
    assert "still paused" in cli(node, "resume", *acting(alice)).out
    assert "still are: bob" in cli(node, "resume", "--host").out
    assert (bob.wait_for_turn(0), alice.wait_for_turn(0)) == (False, True)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(bob.wait_for_turn, PATIENCE_S)
        cli(node, "resume", *acting(bob))
        assert waiting.result(PATIENCE_S / 2)


def test_only_the_operator_resumes_and_only_a_known_agent(node, bob):
    with pytest.raises(MeshnodeError, match="operator"):
        bob._call(Request(pause=Pause(agent_id=bob.agent_id, resume=True)))
    assert "not registered on this node" in refused(node, "pause", "nobody")
    assert "one agent" in cli(node, "pause", bob.agent_id, "--host", status=2).err


def test_an_agent_is_told_only_of_its_own_stuck_mail(rig):
    [node] = rig.running("a", guard_depth=1, http_listen=rig.free_address())
    bob, eve = node.agent("bob"), node.agent("eve")
    for _ in range(3):
        receipt = bob.notify("bob", "x", conversation_id="merger")
    failure = Ack(status=ACK_STATUS_DEFERRED, ids=[bytes.fromhex(receipt.id)], failure="secret")
    bob._call(Request(ack=failure))
    bob.notify("bob", "x", conversation_id="merger")

    def alerts(agent):
        with Client(url=url_of(node), api_key=api_key(node, agent.agent_id)) as remote:
            asked = Request(report=Report(topic=Report.TOPIC_STATUS))
            return document(remote._call(asked))["alerts"]

    deep, failed = node.status()["alerts"]
    assert "merger" in deep
    assert "secret" in failed
    assert (alerts(bob), alerts(eve)) == ([deep, failed], [])


def test_resume_announces_mail_that_a_listener_has_heard_of(node, alice, bob, listen):
    listener = listen(node, bob)
    receipt = alice.notify(bob.agent_id, "x")
    next_wake(listener)
    cli(node, "pause", bob.agent_id)
    cli(node, "resume", bob.agent_id)
    wake = next_wake(listener)
    assert (wake.inbox_row_id, wake.decision) == (receipt.id, "wake_session")


@pytest.mark.processes
def test_a_turn_that_is_claimed_and_given_back_leaves_nothing_behind(rig):
    [node] = rig.running("a", guard_turns=1)
    node.agent("bob").notify("bob", "x")

    async def churn(rounds):
        async with AsyncClient("bob", home=node.home.path) as bob:
            for give_back in (False, True) * rounds:
                asked = Attend(occasion=Attend.OCCASION_WAIT, give_back=give_back)
                await bob._call(Request(attend=asked))
        return psutil.Process(node.process.pid).memory_info().rss

    before = asyncio.run(churn(500))
    assert asyncio.run(churn(5000)) - before < 1_500_000
