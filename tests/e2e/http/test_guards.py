"""Requests that are wrong, odd or too much."""

import gzip
import json
import socket
from contextlib import ExitStack

import pytest
from pydantic import ValidationError

from meshnode.doors.http import http_limits
from meshnode.doors.rest import inputs
from meshnode.lab.mesh import wait_for
from tests.e2e.http.steps import (
    Raw,
    api_key,
    body_of,
    head,
    metric,
    patched_node,
    read,
    refusal,
    rest,
    store,
)

pytestmark = pytest.mark.processes

NOT_A_MEMORY = [
    *(b"", b"{", b"[]", b"null", b'"text"', b"{}", b'{"content": "a"} trailing', b"]" * 99_999),
    *(b'{"content": "\xff"}', '{"content": "a"}'.encode("utf-16"), b'{"content": "\\ud800"}'),
    *(b'{"content": 1}', b'{"content": null}', b'{"content": ["a"]}', b"[" * 99_999),
]
BAD_FIELDS = [
    *('"confidence": NaN', '"confidence": 1e999', '"ttl_secs": -Infinity', '"ttl_secs": 1e300'),
    *(f'"priority": {"9" * 5000}', f'"confidence": {"9" * 400}', f'"quorum": {2**64}'),
    *('"priority": true', '"priority": "5"', '"priority": 1.5', '"tags": [1]', '"tags": "a"'),
    *('"metadata": []', '"metadata": {"a": 1e999}', '"metadata": {"\\udc00": 1}'),
    *('"tags": ["\\ud800"]', '"namespace": "\\ud800"', '"dedupe_key": "\\ud800"', '"title": {}'),
    *('"namespace": "_inbox/bob"', '"metadata": {"a": ' + "[" * 40 + "]" * 40 + "}"),
    '"unknown": ' + "[" * 64 + "]" * 64,
]


def test_bad_json_is_a_clear_400(alice):
    for body in (*NOT_A_MEMORY, *(f'{{"content": "a", {field}}}' for field in BAD_FIELDS)):
        assert refusal(alice.post("/memories", content=body), 400, "invalid")
    for field in ("to", "content", "title", "priority", "reply_to", "conversation_id"):
        body = json.dumps({"to": alice.agent_id, "content": "a", field: "\ud800"})
        assert refusal(alice.post("/notify", content=body), 400, "invalid")
    assert read(alice, "/memories", agent_id=alice.agent_id)["count"] == 0


@pytest.mark.parametrize(
    "query",
    ["limit=0", "limit=1001", "limit=x", "limit=1&limit=2", "wait=nan", "wait=-1", "id=%ff"],
)
def test_a_bad_query_is_a_clear_400(alice, query):
    refusal(alice.get(f"/inbox?{query}"), 400, "invalid")


def test_what_would_stall_the_node_is_refused_early(alice):
    body = {"content": "9" * 4000, "unknown": [10**4000] * 20}
    assert "too long" in refusal(alice.post("/memories", json=body), 400, "invalid")
    body = {"content": "a", "metadata": {"a": [{"b": [0] * 33_000}]}}
    assert "too many values" in refusal(alice.post("/memories", json=body), 413, "too_large")
    store(alice, metadata={"a": [0] * 32_700})
    store(alice, "9" * 100_000, metadata={"large": 10**308})
    refusal(alice.post("/agents", json={"agent_id": "a", "namespaces": ["?*"]}), 403, "denied")


@pytest.mark.parametrize(
    ("model", "field"),
    [
        (inputs.Notify, "context_refs"),
        (inputs.Ack, "ids"),
        (inputs.NewMemory, "tags"),
        (inputs.NewAgent, "namespaces"),
        (inputs.NewAgent, "capabilities"),
    ],
)
def test_a_list_is_checked_no_further_than_its_first_fault(model, field):
    with pytest.raises(ValidationError) as fault:
        model.model_validate({"content": "a", "agent_id": "a", field: [1, 2, 3]})
    assert fault.value.error_count() == 1


def test_a_bom_and_brackets_within_text_are_accepted(alice):
    for shift in range(7):  # so that an escape lies across two steps of the check
        text = " " * shift + '\\"[{,' * 60_000
        body = b"\xef\xbb\xbf" + json.dumps({"content": text}).encode()
        id_ = body_of(alice.post("/memories", content=body), 201)["id"]
    assert read(alice, f"/memories/{id_}")["memory"]["content"] == text


def test_too_many_values_and_compressed_bodies_are_refused(alice):
    crowded = {"content": "a", "unknown": [0] * http_limits.JSON_VALUES}
    assert "JSON values" in refusal(alice.post("/memories", json=crowded), 413, "too_large")
    packed = {"content": gzip.compress(b"{}"), "headers": {"Content-Encoding": "gzip"}}
    refusal(alice.post("/memories", **packed), 415, "unsupported_encoding")


def test_unknown_paths_and_methods_have_the_form_of_all_errors(alice):
    refusal(alice.get("/nowhere"), 404, "not_found")
    refusal(alice.get("/memories/no-such-id"), 404, "not_found")
    response = alice.post("/inbox")
    assert refusal(response, 405, "method_not_allowed") and response.headers["allow"] == "GET"


def test_key_and_size_are_checked_before_the_body_is_read(node, alice):
    for key, size, status in (("wrong", 10, 401), (alice.key, http_limits.JSON_BYTES + 1, 413)):
        with Raw(node, head("POST /memories", key, f"Content-Length: {size}")) as raw:
            assert raw.answer().status_code == status


def test_a_chunked_body_has_the_same_limit(alice):
    body_of(alice.post("/memories", content=iter([b'{"content"', b': "a"}'])), 201)
    endless = iter([b" " * 2**20] * 17)
    assert "16 MiB" in refusal(alice.post("/memories", content=endless), 413, "too_large")


def test_a_client_that_sends_everything_first_still_gets_its_refusal(node):
    size = 12 * 2**20
    request = head("POST /memories", "wrong", f"Content-Length: {size}", "Connection: close")
    with Raw(node, request + bytes(size)) as raw:
        refusal(raw.answer(), 401, "unauthenticated")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\0nonsense\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (head("POST /memories", "k", "Content-Length: 1", "Transfer-Encoding: chunked"), 400),
        (head("GET /inbox", "k", "X-API-Key: other"), 400),
        (head("GET /health", "k", "Cookie: " + "a" * 70_000), 431),
        (head("GET /health", "k", *["A: b"] * 200), 431),
        (b"GET /api/v1/health HTTP/1.1\r\nEndless: " + b"a" * 200_000, 431),
    ],
    ids=["not HTTP", "connect", "two lengths", "two keys", "long", "many", "endless"],
)
def test_a_bad_head_is_refused_in_json(node, sent, status):
    with Raw(node, sent) as raw:
        refusal(raw.answer(), status, "invalid" if status == 400 else "too_large")


def test_an_offer_of_http2_is_passed_over_and_the_body_is_kept(node, alice):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "Content-Length: 16")
    with Raw(node, head("POST /memories", alice.key, *offer) + b'{"content": "a"}') as raw:
        body_of(raw.answer(), 201)


def test_a_trailer_is_no_header(node, alice):
    chunked = b"GET /api/v1/inbox HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    with Raw(node, chunked + f"0\r\nX-API-Key: {alice.key}\r\n\r\n".encode()) as raw:
        refusal(raw.answer(), 401, "unauthenticated")


def test_a_client_that_closes_its_sending_half_still_gets_its_receipt(node, alice):
    body = b'{"content": "a"}'
    with Raw(node, head("POST /memories", alice.key, f"Content-Length: {len(body)}") + body) as raw:
        raw.socket.shutdown(socket.SHUT_WR)
        body_of(raw.answer(), 201)
        assert raw.rest() == b""


def test_a_pipeline_gets_one_answer_and_a_close(node):
    with Raw(node, head("GET /health", "k") * 100) as raw:
        assert raw.rest().count(b"200 OK") == 1


def test_a_name_that_is_not_the_nodes_is_refused(alice):
    for host in ("localhost:1", "LOCALHOST.", "[::1]:9", "192.0.2.1", "a.mesh.example:443"):
        body_of(alice.get("/agents", headers={"Host": host}))
    for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "evil", "a b"):
        for path in ("/agents", "/health"):
            assert "allowed_hosts" in refusal(
                alice.get(path, headers={"Host": host}), 403, "denied"
            )


def test_only_listed_pages_may_call(node, alice):
    for origin in ("https://evil.example", "null", "http://app.example", "http://127.0.0.1:1"):
        refusal(alice.get("/agents", headers={"Origin": origin}), 403, "denied")
    body_of(alice.get("/agents", headers={"Origin": f"http://{node.config.http_listen}"}))
    listed = {"Origin": "https://app.example"}
    with rest(node) as page:
        answers = page.options("/agents", headers=listed), page.get("/agents", headers=listed)
    assert [each.status_code for each in answers] == [204, 401]
    assert {each.headers["access-control-allow-origin"] for each in answers} == {listed["Origin"]}


@pytest.fixture(scope="module")
def hasty(shared_rig):
    code = """
http_limits.HEAD_S = http_limits.BODY_S = http_limits.IDLE_S = http_limits.UNREAD_S = 1.0
http_limits.HEARTBEAT_S = 0.05
import meshnode.doors.http.server as server
server.CHECK_S = 0.05
"""
    node = patched_node(shared_rig, "hasty", code, forked=True)
    node.start()
    return node


def test_slow_idle_and_deaf_clients_are_ended_but_streams_are_not(hasty, new_client):
    client = new_client(hasty)
    store(client, "\x01" * 2**20)
    store(client, "\x01" * 2**20)
    with (
        Raw(hasty, head("GET /inbox/stream", client.key)) as stream,
        Raw(hasty, head("GET /memories", client.key)) as deaf,
        Raw(hasty) as silent,
        Raw(hasty, b"GET /api/v1/hea") as slow_head,
        Raw(hasty, head("POST /memories", client.key, "Content-Length: 9") + b"{") as slow_body,
        Raw(hasty, head("GET /health", client.key)) as idle,
    ):
        for slow in (slow_head, slow_body):
            refusal(slow.answer(), 408, "timeout")
        assert silent.rest() == b""
        assert idle.rest().endswith(b'{"status":"ok"}')
        client.headers["Connection"] = "close"
        wait_for("all but two to be closed", lambda: metric(client, "http_connections") == 2)
        assert len(deaf.rest()) < 12 * 2**20
        assert metric(client, "listeners") == 1
        with stream.socket.makefile("rb") as lines:
            assert b": heartbeat\n" in lines


@pytest.fixture(scope="module")
def small(shared_rig):
    code = "http_limits.CONNECTIONS, http_limits.CALLER_FLIGHT_BYTES = 8, 2**20"
    code += "\nhttp_limits.ROOM_S = 0.05"
    node = patched_node(shared_rig, "small", f"{code}\nhttp_limits.AGENT_REQUESTS = 4", forked=True)
    node.start()
    return node


def test_strangers_cannot_use_up_the_connections(small):
    key = api_key(small)
    with Raw(small, head("GET /agents", key)) as known, ExitStack() as stack:
        body_of(known.answer())
        strangers = [stack.enter_context(Raw(small)) for _ in range(30)]
        assert strangers[0].rest() == b""
        with rest(small, key) as newcomer:
            assert metric(newcomer, "http_connections") <= 8
        known.socket.sendall(head("GET /agents", key))
        body_of(known.answer())


def test_one_agent_cannot_use_up_the_connections(small, new_client):
    greedy, other = new_client(small), new_client(small)
    with ExitStack() as stack:
        statuses = [
            stack.enter_context(Raw(small, head("GET /inbox/stream", greedy.key))).socket.recv(12)
            for _ in range(8)
        ]
        store(other)
        assert statuses == [b"HTTP/1.1 200"] * 4 + [b"HTTP/1.1 503"] * 4
    wait_for("room", lambda: metric(other, "listeners") == 0)
    store(greedy)


def test_one_key_cannot_use_up_the_room_for_large_bodies(small, new_client):
    greedy, other = new_client(small), new_client(small)
    large = {"content": "a" * 100_000}
    request = head("POST /memories", greedy.key, f"Content-Length: {2**20}", "Expect: 100-continue")
    with Raw(small, request) as holder:
        assert b"100 Continue" in holder.socket.recv(100)
        refusal(greedy.post("/memories", json=large), 503, "unavailable")
        store(greedy, "small")
        store(other, **large)
    wait_for("room", lambda: greedy.post("/memories", json=large).status_code == 201)
