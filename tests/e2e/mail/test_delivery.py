"""The main job: a write on any node wakes its recipient on another."""

import hashlib
from itertools import permutations

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import arrived, ask, cli, next_wake, payloads, woken_until

pytestmark = pytest.mark.processes(fresh=True)


@pytest.fixture(scope="module")
def nodes(shared_rig):
    return shared_rig.enrolled(["a", "b", "c", "d"])


def test_each_node_wakes_an_agent_on_each_other_node_once(nodes, new_agent, listen):
    agents = {node: new_agent(node) for node in nodes}
    listeners = {node: listen(node, agents[node]) for node in nodes}
    for here, there in permutations(nodes, 2):
        sender, recipient = agents[here], agents[there]
        text = f"secret text from {here.name} to {there.name}"
        receipt = sender.notify(recipient.agent_id, text, title="secret title", timeout_s=30)
        assert (receipt.quorum_met, receipt.needed) == (True, 2)
        assert receipt.acks >= 2

        wake = next_wake(listeners[there])
        assert (wake.reason, wake.inbox_row_id, wake.sender) == (
            "wake",
            receipt.id,
            sender.agent_id,
        )
        assert wake.digest == hashlib.sha256(text.encode()).hexdigest()
        assert "secret" not in repr(wake)
        [message] = recipient.inbox(id=receipt.id)  # no wait: the wake follows the commit
        assert (message.sender, message.origin, message.payload) == (
            sender.agent_id,
            here.name,
            text,
        )
    for node, agent in agents.items():
        last = agent.notify(agent.agent_id, "last")
        assert woken_until(listeners[node], last) == [last.id]


def test_the_whole_job_from_the_command_line(shared_rig, nodes):
    a, *_, d = nodes
    cli(a, "agents", "register", "--agent-id", "ai:alice")
    cli(d, "agents", "register", "--agent-id", "ai:bob")
    wakes = shared_rig.stream(d, "wake-listen", "--agent-id", "ai:bob")
    assert wakes.next()["reason"] == "welcome"

    receipt = ask(a, "--agent-id", "ai:alice", "notify", "--to", "ai:bob", "--payload", "ready")
    assert receipt.pop("acks") >= 2
    assert receipt == {
        "id": wakes.next()["inbox_row_id"],
        "from": "ai:alice",
        "to": "ai:bob",
        "quorum_met": True,
        "needed": 2,
        "duplicate": False,
        "dedupe_key": receipt["dedupe_key"],
        "reason": None,
        "refused_by": [],
    }
    [message] = ask(d, "inbox", "--agent-id", "ai:bob")["messages"]
    assert (message["id"], message["from"], message["origin"]) == (receipt["id"], "ai:alice", "a")
    assert ask(d, "ack", message["id"], "--agent-id", "ai:bob")["unread_count"] == 0


def test_every_host_of_an_agent_gets_its_mail_and_its_acks(nodes, new_agent):
    a, b, c, _ = nodes
    alice, on_b = new_agent(a), new_agent(b)
    with c.agent(on_b.agent_id) as on_c:
        receipt = alice.notify(on_b.agent_id, "for both")
        assert arrived(on_b, receipt) == arrived(on_c, receipt)
        on_b.ack(receipt.id)
        wait_for("the ack to replicate", lambda: on_c.inbox().unread_count == 0)
        assert arrived(on_c, receipt).read


def test_a_reply_finds_its_way_back_and_acks_the_question(nodes, new_agent):
    alice, bob = new_agent(nodes[0]), new_agent(nodes[1])
    question = alice.notify(bob.agent_id, "ready?", requires_reply=True)
    arrived(bob, question)
    words = ("notify", "--reply-to", question.id, "--payload", "yes")
    assert ask(nodes[1], "--agent-id", bob.agent_id, *words)["to"] == alice.agent_id

    [reply] = alice.inbox(wait_s=30)
    assert (reply.conversation_id, reply.correlation_id) == (question.id, question.id)
    assert arrived(bob, question).ack_status == "replied"


def test_mail_for_an_agent_that_registers_later_waits_for_it(nodes, new_agent):
    receipt = new_agent(nodes[0]).notify("latecomer", "early", allow_unknown=True)
    with nodes[2].agent("latecomer") as latecomer:
        assert arrived(latecomer, receipt).payload == "early"


def test_the_largest_payload_crosses_the_mesh_unchanged(nodes, new_agent):
    alice, bob = new_agent(nodes[0]), new_agent(nodes[3])
    text = "é" * (512 * 1024)
    assert alice.notify(bob.agent_id, text, quorum=4, timeout_s=30).acks == 4
    assert payloads(bob.inbox()) == [text]


def test_status_shows_the_peers(nodes):
    def level():
        """An earlier read's receipt is written behind it, and may be on its way."""
        status = ask(nodes[0], "status")
        return all(peer["lag"] == 0 for peer in status["peers"]) and status

    status = wait_for("the peers to be level", level)
    assert (status["name"], status["held"], status["unreplicated"]) == ("a", 0, 0)
    assert isinstance(status["alerts"], list)
    assert [(p["name"], p["role"], p["connected"], p["lag"]) for p in status["peers"]] == [
        (name, "member", True, 0) for name in "bcd"
    ]
    rows = [line.split()[:3] for line in cli(nodes[0], "status").out.splitlines()]
    assert ["d", "member", "up"] in rows
