import re

from meshnode.lab.mesh import wait_for
from meshnode.wire.v1.api_pb2 import Request, Trace
from tests.e2e.fleet.steps import admit, peers, refused, send, wait_for_links, wait_for_mail
from tests.e2e.http.steps import api_key, call, rest, serving
from tests.e2e.rig import ask, cli, stop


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
    wait_for("b to catch up", lambda: bob.inbox(peek=True))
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
    wait_for_mail(b.agent("dora"), "readable")
    wait_for_links(b, "a")
    for node in (a, b):
        advice = trace_in("in_transit", node, unreadable)["advice"]
        assert "b has its header but not its body" in advice[0]
    assert "unreadable" not in [message.payload for message in bob.inbox()]


def steps_of(trace):
    return trace["state"], trace["delivered"], trace["shown"], trace["acked"]


def test_what_is_known_stands_when_the_host_is_down_and_the_rest_is_unknown(rig):
    a, b, c = rig.joined("abc")
    alice, bob, eve = a.agent("alice"), b.agent("bob"), a.agent("eve")
    unread, seen, acked = (send(alice, "bob", text) for text in ("unread", "seen", "acked"))
    brief = send(alice, "bob", "brief", ttl_s=0.2)
    wait_for_mail(bob, "acked")
    bob.inbox(id=seen.id)
    bob.ack([acked.id])
    cli(b, "peer", "allow", "a", "--senders", "alice", "--local")
    held = send(eve, "bob", "held")
    rig.converge()
    stop(b)
    wait_for_links(a, "c")
    wait_for("b to be out of reach", lambda: not (peers(a)["b"]["via"] or peers(c)["b"]["via"]))
    later = send(alice, "bob", "later")

    def trace(node, receipt):
        return node.call(Request(trace=Trace(id=bytes.fromhex(receipt.id))))

    assert steps_of(trace(a, unread)) == ("delivered", True, None, None)
    assert steps_of(trace(c, unread)) == ("unknown", None, None, None)
    assert steps_of(trace(a, held)) == ("unknown", None, None, None)
    assert steps_of(trace(a, later)) == ("in_transit", False, False, False)
    for node in (a, c):
        assert steps_of(trace(node, seen)) == ("shown", True, True, None)
        assert steps_of(trace(node, acked)) == ("acked", True, True, True)
    assert "arrives by itself" not in str(trace(a, unread)["advice"])
    assert "unknown whether it was acked" in trace_in("expired", a, brief)["advice"][0]
    text = cli(c, "trace", unread.id).out
    assert "its delivery is unknown" in text and "unknown whether the message has arrived" in text

    stop(a)
    a.start()
    assert steps_of(trace(a, unread)) == ("unknown", None, None, None)


def test_an_offline_agent_is_to_be_started_and_not_resumed(node, alice, bob):
    sent = alice.notify(bob.agent_id, "x")
    assert bob.wait_for_turn()
    bob.set_state("offline")
    advice = " ".join(ask(node, "trace", sent.id)["advice"])
    assert f"{bob.agent_id} is offline on solo" in advice and "resume" not in advice


def test_a_workers_failure_reaches_only_those_who_may_read_the_inbox(rig):
    [hub] = serving(rig, ["hub"])
    full, ci = rig.running(["full", "ci"], listen=None)
    admit(hub, full)
    admit(hub, ci, "--senders", "ci:*", "--namespaces", "ci/**")
    sender, sent = ci.agent("ci:job"), {}
    for host, agent in ((hub, "bob"), (full, "cat")):
        recipient = host.agent(agent)
        sent[agent] = send(sender, agent, "work")
        wait_for_mail(recipient, "work")
        worker = rig.stream(
            host, "--json", "run", "--agent-id", agent, "--max-attempts", "1", "false"
        )
        while worker.next()["event"] != "deferred":
            pass
    wait_for("the relay", lambda: peers(ci).get("full", {}).get("via"))

    def advice(node, agent):
        def deferred():
            trace = ask(node, "trace", sent[agent].id)
            return trace["ack_status"] == "deferred" and trace

        trace = wait_for("the deferral", deferred)
        assert "unreachable" not in [each["custody"] for each in trace["nodes"]]
        return trace["advice"][0], "attempt 1" in str(trace)

    for node in (hub, full):
        assert "bob could not handle it on hub, and deferred it: its pass" in advice(node, "bob")[0]
    for agent in sent:
        text, has_failure = advice(ci, agent)
        assert "`meshnode status` on its host says why" in text and not has_failure

    mine = send(hub.agent("alice"), "bob", "more")
    wait_for("a failure", lambda: "attempt 1" in cli(hub, "trace", mine.id).out)
    for agent, may_see in (("bob", True), ("alice", False)):
        with rest(hub, api_key(hub, agent)) as client:
            document = call(client, trace={"id": bytes.fromhex(mine.id)}).document
            assert mine.id in document and ("attempt 1" in document) == may_see
