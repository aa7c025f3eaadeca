from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode import Client
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.wire.v1.api_pb2 import Notify, ReadInbox, Request
from meshnode.wire.v1.log_pb2 import Mail
from tests.e2e.http.steps import Raw, body_of, call, head, metric, read, refusal, send


def texts(client, **query):
    return [message["payload"] for message in read(client, "/inbox", **query)["messages"]]


def test_mail_has_all_the_options_and_the_json_of_the_sdk(node, alice, bob):
    options = {
        "title": "t",
        "priority": "high",
        "interrupt_policy": "queue",
        "conversation_id": "c",
        "correlation_id": "r",
        "context_refs": ["x"],
        "requires_reply": True,
        "dedupe_key": "k",
    }
    receipt = send(alice, bob, ttl_secs=3600, **options)
    assert (receipt["from"], receipt["to"]) == (alice.agent_id, bob.agent_id)
    page = read(bob, "/inbox")
    with Client(bob.agent_id, home=node.home.path) as client:
        assert page == client.inbox().to_dict()
    assert options.items() <= page["messages"][0].items() and page["messages"][0]["expires_at"]
    body_of(bob.post("/notify", json={"reply_to": receipt["id"], "payload": "done"}), 201)
    assert texts(alice, conversation_id="c") == ["done"]


def test_a_priority_may_be_a_number(alice):
    for number in (1, 6, 7, 8, 9, 10):
        send(alice, alice, priority=number)
    names = [message["priority"] for message in read(alice, "/inbox")["messages"]]
    assert names == ["normal", "normal", "high", "high", "urgent", "urgent"]


def test_a_send_that_cannot_be_meant_is_refused(alice):
    for fields in ({}, {"content": "a", "payload": "b"}, {"content": "a", "priority": 11}):
        refusal(alice.post("/notify", json={"to": alice.agent_id, **fields}), 400, "invalid")
    unknown = {"target_agent_id": "nobody-yet", "content": "a"}
    refusal(alice.post("/notify", json=unknown), 404, "not_found")
    body_of(alice.post("/notify", json={**unknown, "allow_unknown": True, "quorum": 2}), 202)


def test_acks_by_id_through_a_cursor_and_of_all(alice):
    ids = [send(alice, alice, f"{n}")["id"] for n in range(4)]

    def ack(**body):
        return body_of(alice.post("/inbox/ack", json=body))["count"]

    assert (ack(ids=[]), ack(ids=ids[:1]), ack(ids=ids[3:], status="deferred")) == (0, 1, 1)
    assert ack(through=read(alice, "/inbox", limit=1)["next_cursor"]) == 1
    assert (texts(alice), texts(alice, newest=True, limit=1)) == (["2", "3"], ["3"])
    assert (ack(all=True), texts(alice)) == (2, [])
    assert texts(alice, unread_only=False) == texts(alice, all=True) == ["0", "1", "2", "3"]
    refusal(alice.post("/inbox/ack", json={}), 400, "invalid")


def test_a_long_poll_returns_with_what_is_new(alice, bob):
    send(alice, bob, "shown")
    assert texts(bob) == texts(bob, wait=0.01) == ["shown"]
    with ThreadPoolExecutor() as threads:
        polling = threads.submit(texts, bob, wait=PATIENCE_S)
        send(alice, bob, "new")
        assert polling.result() == ["new"]


@pytest.mark.parametrize("route", ["inbox", "call", "pipelined"])
def test_a_long_poll_whose_client_has_gone_marks_nothing(node, alice, bob, route):
    body = Request(inbox=ReadInbox(wait_ms=60_000)).SerializeToString()
    request = {
        "inbox": head("GET /inbox?wait=60", bob.key),
        "call": head("POST /call", bob.key, f"Content-Length: {len(body)}") + body,
        "pipelined": head("GET /inbox?wait=60", bob.key) + head("GET /health", bob.key),
    }[route]
    operation = "call" if route == "call" else "read_inbox"

    def abandoned():
        return metric(alice, "http_requests_total", operation=operation, status="400") or 0

    before = abandoned()
    with Raw(node, request):
        read(bob, "/inbox")  # so that the poll is under way
    wait_for("the poll to end", lambda: abandoned() > before)
    send(alice, bob, "for a later reader")
    assert not call(bob, inbox=ReadInbox(wait_ms=1000)).page.timed_out


def test_a_call_is_answered_and_refused_in_protobuf(alice, bob):
    mail = Mail(payload="hello", dedupe_key="k")
    sent = call(alice, notify=Notify(to=bob.agent_id, mail=mail))
    assert (sent.id, sent.receipt.quorum_met) == (7, True)
    assert call(bob, inbox=ReadInbox()).page.messages[0].id == sent.receipt.id
    assert call(alice, notify=Notify(to="nobody", mail=mail)).failure.code == "not_found"
    assert call(alice).failure.code == "invalid"
    refusal(alice.post("/call", json={"notify": {}}), 400, "invalid")
    refusal(alice.post("/call", content=bytes(2 * 2**20 + 1)), 413, "too_large")


def test_metrics_count_the_writes_of_every_door(node, alice, bob):
    names = ("writes_total", "write_seconds_count", "quorum_misses_total")

    def figures():
        counts = [metric(alice, name, kind="message") for name in names]
        return [*counts, metric(alice, "unread_messages")]

    before = figures()
    send(alice, bob)
    with Client(alice.agent_id, home=node.home.path) as client:
        client.notify(bob.agent_id, "by the socket", quorum=2)
    assert [now - was for now, was in zip(figures(), before, strict=True)] == [2, 2, 1, 2]
    assert 0 < metric(alice, "oldest_unread_seconds") < 3600
    assert metric(alice, "held_entries") == 0
    assert "meshnode_writes_total" in alice.get(alice.base_url.join("/metrics")).text
