import re

from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.steps import mail_through, refused, send, stop, wait_for_links
from tests.e2e.rig import ask, cli


def trace_in(state, node, receipt):
    def traced():
        trace = ask(node, "trace", receipt.id)
        return trace["state"] == state and trace

    return wait_for(f"the message to be {state}", traced)


def test_trace_follows_a_message_from_transit_to_its_ack(rig):
    a, b, c = rig.joined("abc")
    alice, bob = a.agent("alice"), b.agent("bob")
    rig.converge()
    stop(b)
    sent = send(alice, "bob", "hello")
    trace = trace_in("in_transit", a, sent)
    assert trace["stored_on"] == ["a", "c"]
    assert "b, the host of bob, cannot be reached" in trace["advice"][0]
    assert "These nodes did not answer: b" in refused(a, "trace", "0" * len(sent.id))

    b.start()
    assert "waits in the inbox on b" in trace_in("delivered", a, sent)["advice"][0]
    bob.inbox()
    assert "not acked" in trace_in("shown", c, sent)["advice"][0]
    bob.ack([sent.id])
    assert trace_in("acked", a, sent)["advice"] == []
    text = cli(a, "trace", sent.id).out
    assert f"{sent.id} is acked (read)\nfrom alice on a to bob" in text
    assert re.search(r"^b +stored +yes +offline +yes$", text, re.MULTILINE)


def test_trace_says_what_to_do_about_a_message_that_is_stuck(rig):
    a, b = rig.joined("ab")
    alice, eve, bob = a.agent("alice"), a.agent("eve"), b.agent("bob")
    cli(b, "peer", "allow", "a", "--senders", "alice")

    held = send(eve, "bob", "held")
    assert "peer allow a --senders alice,eve" in trace_in("held", a, held)["advice"][0]
    homeless = send(alice, "nobody", "homeless")
    assert "register --agent-id nobody" in trace_in("in_transit", a, homeless)["advice"][0]
    brief = send(alice, "bob", "brief", ttl_s=0.2)
    assert "send it again" in trace_in("expired", a, brief)["advice"][0]
    assert "Every node answered" in refused(a, "trace", "0" * len(held.id))

    cli(a, "peer", "allow", "b", "--senders", "dora", "--read", "notes/**")
    unreadable = send(alice, "bob", "unreadable", quorum=1)
    send(alice, "dora", "readable")
    mail_through(b.agent("dora"), "readable")
    wait_for_links(b, "a")
    for node in (a, b):
        advice = trace_in("in_transit", node, unreadable)["advice"]
        assert "b has its header but not its body" in advice[0]
    assert "unreadable" not in [message.payload for message in bob.inbox()]
