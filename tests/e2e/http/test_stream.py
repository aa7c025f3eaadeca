"""Wakes as server-sent events."""

import hashlib
import socket

from meshnode import WakeListener
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.wake.history import REMEMBERED
from tests.e2e.http.steps import Raw, body_of, head, metric, read, refusal, send, store, streaming
from tests.e2e.rig import send_many


def state_of(client):
    agents = read(client, "/agents")["agents"]
    return next(each["state"] for each in agents if each["agent_id"] == client.agent_id)


def test_an_event_is_the_wake_line_of_the_hub(node, alice, bob):
    with streaming(bob) as events, WakeListener(bob.agent_id, home=node.home.path) as listener:
        assert events.welcome == listener.wait(PATIENCE_S).to_dict()
        send(bob, alice, "for another")
        id_ = send(alice, bob, "secret")["id"]
        wake = events.next()
        assert wake == listener.wait(PATIENCE_S).to_dict()
    assert (wake["inbox_row_id"], wake["digest"]) == (id_, hashlib.sha256(b"secret").hexdigest())


def test_a_stream_counts_as_listening(alice):
    with streaming(alice):
        assert state_of(alice) == "idle"
    wait_for("the agent to be offline", lambda: state_of(alice) == "offline")


def test_a_stream_resumes_after_any_event_even_within_a_replay(alice):
    with streaming(alice, namespace=alice.namespace) as events:
        place = events.last_id
    missed = [send(alice, alice)["id"] for _ in range(3)] + [store(alice)["id"] for _ in range(2)]
    for id_ in missed:
        with streaming(alice, place, namespace=alice.namespace) as events:
            assert events.last_id == place
            wake = events.next()
            assert id_ in (wake["inbox_row_id"], wake["memory_id"])
            place = events.last_id
    with streaming(alice, place, namespace=alice.namespace) as events:
        assert send(alice, alice)["id"] == events.next()["inbox_row_id"]


def test_what_cannot_be_replayed_is_a_gap(node, alice):
    with streaming(alice) as events:
        old = events.last_id
    send_many(node, alice, alice, REMEMBERED + 1)
    for place in (old, "00-0-0", "nonsense"):
        with streaming(alice, place) as events:
            gap = events.next()
            assert (gap["reason"], gap["inbox_count"]) == ("gap", REMEMBERED + 1)
    with streaming(alice, events.last_id) as events:
        assert send(alice, alice)["id"] == events.next()["inbox_row_id"]


def test_only_the_namespaces_that_were_named_wake(alice, bob):
    with streaming(alice, namespace=[f"x/*,{alice.namespace}/**", "y"]) as events:
        store(bob)
        id_ = store(bob, namespace=f"{alice.namespace}/deep")["id"]
        assert {"memory_id": id_, "change": "stored"}.items() <= events.next().items()
    refusal(alice.get("/inbox/stream", params={"namespace": "a/**/b"}), 400, "invalid")


def test_unread_mail_is_repeated_as_a_backstop(alice):
    send(alice, alice)
    with streaming(alice, poll_secs=0.05) as events:
        assert {"reason": "backstop", "inbox_count": 1}.items() <= events.next().items()


def test_a_client_that_stops_reading_gets_lagged(node, alice):
    namespace = f"{alice.namespace}/{'😀' * 450}"  # 12 bytes each in an event, to fill buffers soon
    request = head(f"GET /inbox/stream?namespace={alice.namespace}/*", alice.key)

    def dropped():
        return metric(alice, "wakes_total", reason="dropped")

    before = dropped()
    with Raw(node) as deaf, deaf.socket.makefile("rb") as lines:
        deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        deaf.socket.sendall(request)
        assert any(b'"welcome"' in line for line in lines)
        items = [{"content": "", "namespace": namespace}] * 300
        wait_for(
            "hints to be dropped",
            lambda: body_of(alice.post("/memories/bulk", json=items), 201) and dropped() > before,
        )
        assert any(b'"lagged"' in line for line in lines)
