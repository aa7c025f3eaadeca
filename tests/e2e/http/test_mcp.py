"""/mcp behind the door's guard: keys, limits, and calls that nobody waits for any more."""

import json
import signal

import httpx
import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.http.steps import Raw, api_key, patched_node, read, refusal, revoke, send, url_of
from tests.e2e.mcp.sessions import INITIALIZE, over_http, refusal_of, result_of, tool_call
from tests.e2e.rig import Rig

# The node names the agents that are in a wait, in a file, so that a test need not guess.
_TELLING = """
import pathlib, sys
from meshnode.doors.http.request import DoorState
class Told(set):
    def tell(self):
        home = pathlib.Path(sys.argv[sys.argv.index("--home") + 1])
        (home / "next").write_text(" ".join([str("mcp" in sys.modules), *(e.caller for e in self)]))
        (home / "next").replace(home / "waiting")
    def add(self, each): super().add(each); self.tell()
    def remove(self, each): super().remove(each); self.tell()
made = DoorState.__init__
def make(self, *given): made(self, *given); self.waiting = Told()
DoorState.__init__ = make
"""


def telling(rig, name):
    """One turn each, so that a turn spent on nobody shows."""
    node = patched_node(rig, name, _TELLING, guard_turns=1)
    node.start()
    return node


@pytest.fixture(scope="module")
def node():
    with Rig() as rig:
        yield telling(rig, "solo")


def told(node):
    path = node.home.path / "waiting"
    return path.read_text().split() if path.exists() else []


def until_waiting(node, agent_id, count=1):
    wait_for(f"{count} waits", lambda: told(node).count(agent_id) == count)


def post(node, client, message, **headers):
    return client.post(f"{url_of(node)}/mcp", json=message, headers=headers)


def raw_wait(node, client, *lines):
    body = json.dumps(tool_call(7, "wait"))
    head = (
        "POST /mcp HTTP/1.1",
        "Host: localhost",
        f"X-API-Key: {client.key}",
        "Accept: application/json, text/event-stream",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
    )
    return Raw(node, "\r\n".join((*head, *lines, "", body)).encode())


def code_of(raw):
    return json.loads(raw.answer().json()["result"]["content"][0]["text"])["code"]


def assert_nothing_was_taken(node, alice, bob):
    until_waiting(node, bob.agent_id, 0)
    id_ = send(alice, bob)["id"]
    page = post(node, bob, tool_call(1, "wait", timeout_secs=0)).json()["result"]
    assert [each["id"] for each in page["structuredContent"]["messages"]] == [id_]


def test_the_guard_of_rest_stands_before_it(node, alice, bob):
    url = f"{url_of(node)}/mcp"
    refusal(httpx.post(url, json=INITIALIZE, trust_env=False), 401, "unauthenticated")
    for headers in (
        {"X-Agent-Id": bob.agent_id},
        {"Origin": "https://elsewhere.example"},
        {"Host": "elsewhere.example"},
    ):
        refusal(post(node, alice, INITIALIZE, **headers), 403, "denied")
    refusal(alice.post(url, json=INITIALIZE, params={"agent_id": bob.agent_id}), 403, "denied")
    refusal(alice.post(url, content=b" " * (16 * 2**20 + 1)), 413, "too_large")
    refusal(alice.get(url), 405, "method_not_allowed")
    refusal(alice.delete(url), 400, "invalid")
    assert "mcp" in read(alice, "/capabilities")["features"]


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28", "1999"])
def test_what_is_no_mcp_gets_an_error_of_json_rpc(node, alice, version):
    headers = {"Content-Type": "application/json", "MCP-Protocol-Version": version}
    for body in (
        b"",
        b"{",
        b"\xff",
        b"[" * 100,
        b"[]",
        b'"\\ud800"',
        b'{"jsonrpc": "2.0", "id": {}, "method": []}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": 5}}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "initialize"}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen"}',
    ):
        answer = alice.post(f"{url_of(node)}/mcp", content=body, headers=headers)
        assert answer.status_code < 500 and answer.json()["error"]["message"], body


def test_an_operator_key_acts_as_the_agent_that_it_names(node, alice, bob):
    key = api_key(node)
    with over_http(node, key, acting=alice.agent_id, mode="legacy") as session:
        assert session.call("notify", to=bob.agent_id, payload="x")["from"] == alice.agent_id
    with over_http(node, key) as session:
        assert session.call("agents")["you"] is None
        session.call("list")
        for tool in ("inbox", "wait", "threads"):
            assert "X-Agent-Id" in session.refused("denied", tool)
        assert "X-Agent-Id" in session.refused("denied", "store", content="x")
    refusal(post(node, alice, INITIALIZE, **{"X-API-Key": key, "X-Agent-Id": "who"}), 403, "denied")


def test_a_revoked_key_ends_a_wait(node, bob):
    with raw_wait(node, bob) as raw:
        until_waiting(node, bob.agent_id)
        revoke(node, bob.key)
        assert code_of(raw) == "unauthenticated"


def test_a_client_that_has_left_takes_nothing(node, alice, bob):
    with raw_wait(node, bob):
        until_waiting(node, bob.agent_id)
    assert_nothing_was_taken(node, alice, bob)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_cancelled_wait_takes_nothing(node, alice, bob, mode):
    with over_http(node, bob.key, mode=mode) as session:
        waiting = session.start("wait", timeout_secs=600)
        until_waiting(node, bob.agent_id)
        waiting.cancel()
        assert_nothing_was_taken(node, alice, bob)


def test_a_cancel_reaches_only_its_own_key_and_session(node, alice, bob):
    first, second = (post(node, bob, INITIALIZE).headers["mcp-session-id"] for _ in range(2))
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    with (
        raw_wait(node, bob, f"Mcp-Session-Id: {first}") as one,
        raw_wait(node, bob, f"Mcp-Session-Id: {second}") as two,
    ):
        until_waiting(node, bob.agent_id, 2)
        assert post(node, alice, cancel, **{"Mcp-Session-Id": second}).status_code == 202
        post(node, bob, cancel, **{"Mcp-Session-Id": first})
        assert code_of(one) == "gone"
        assert told(node).count(bob.agent_id) == 1
        bob.delete(f"{url_of(node)}/mcp", headers={"Mcp-Session-Id": second})
        assert code_of(two) == "gone"
    assert_nothing_was_taken(node, alice, bob)


@pytest.mark.processes
def test_the_sdk_loads_late_and_the_node_stops_with_waits_open(rig, new_client):
    node = telling(rig, "brief")
    bob = new_client(node)
    read(bob, "/inbox")
    assert told(node) == ["False"]
    with over_http(node, bob.key, mode="legacy") as session:
        session.tools()
        asking = session.start("ask", to=bob.agent_id, payload="anyone?", timeout_secs=600)
        wait_for("the question", lambda: read(bob, "/inbox")["count"])
        until_waiting(node, bob.agent_id)
        waiting = session.start("wait", timeout_secs=600)
        until_waiting(node, bob.agent_id, 2)
        assert told(node)[0] == "True"

        node.process.send_signal(signal.SIGTERM)
        assert "stopping" in refusal_of(waiting, "unavailable")
        assert result_of(asking)["reply"] is None
        assert node.process.wait(PATIENCE_S) == 0
        node.start()
        assert session.call("inbox")["count"] == 1
