"""API keys, and who a request acts as."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode.lab.mesh import PATIENCE_S
from meshnode.node.recovery import back_up, restore
from meshnode.wire.v1 import api_pb2
from meshnode.wire.v1.api_pb2 import ChangeAgent, ReadInbox, Request
from tests.e2e.http.steps import (
    Raw,
    api_key,
    body_of,
    call,
    head,
    patched_node,
    read,
    refusal,
    rest,
    revoke,
    send,
    store,
    streaming,
    url_of,
)
from tests.e2e.rig import ask, cli, refused, stop


def change(node, action, agent_id):
    node.call(Request(change_agent=ChangeAgent(action=action, agent_id=agent_id)))


def works(node, key):
    with rest(node, key) as client:
        return {200: True, 401: False}[client.get("/capabilities").status_code]


def test_no_route_but_health_answers_without_a_key(node, alice):
    paths = read(alice, "/openapi.json")["paths"]
    routes = [(method, path.format(id="0" * 40)) for path in paths for method in paths[path]]
    routes += [("get", "/metrics"), ("get", "/"), ("get", "/api/v1/health/"), ("head", "/metrics")]
    near_miss = alice.key[:-1] + ("0" if alice.key[-1] != "0" else "1")
    with rest(node) as stranger:
        for headers in ({}, {"X-API-Key": near_miss}, {"Authorization": f"Basic {alice.key}"}):
            statuses = {
                (method, path): stranger.request(
                    method, url_of(node) + path, headers=headers
                ).status_code
                for method, path in routes
            }
            assert statuses.pop(("get", "/api/v1/health")) == 200
            assert set(statuses.values()) == {401} and len(statuses) > 20
        assert "agents token" in refusal(stranger.get("/inbox"), 401, "unauthenticated")
        body_of(stranger.get("/inbox", headers={"Authorization": f"bearer {alice.key}"}))


def test_no_agent_can_read_or_ack_the_inbox_of_another(alice, bob, operator):
    id_ = send(bob, bob, "confidential")["id"]
    as_bob = {"X-Agent-Id": bob.agent_id}
    for path in ("/inbox", "/inbox/stream"):
        refusal(alice.get(path, headers=as_bob), 403, "denied")
        refusal(alice.get(path, params={"agent_id": [alice.agent_id, bob.agent_id]}), 403, "denied")
        refusal(operator.get(path), 403, "denied")
        refusal(operator.get(path, params={"agent_id": bob.agent_id}), 403, "denied")
    reading = Request(inbox=ReadInbox()).SerializeToString()
    refusal(alice.post("/call", content=reading, headers=as_bob), 403, "denied")
    assert call(operator, inbox=ReadInbox()).failure.code == "denied"
    refusal(alice.post("/inbox/ack", json={"ids": [id_]}), 404, "not_found")
    refusal(alice.post("/inbox/ack", json={"all": True, "agent_id": bob.agent_id}), 403, "denied")
    cursor = read(bob, "/inbox", peek=True)["next_cursor"]
    for client in (alice, operator):
        for path, query in (
            ("/inbox", {"id": id_}),
            ("/inbox", {"after": cursor, "all": True}),
            (f"/memories/{id_}", {}),
            ("/memories", {"namespace": f"_inbox/{bob.agent_id}"}),
            ("/search", {"q": "confidential"}),
        ):
            assert "confidential" not in client.get(path, params=query).text
    assert read(bob, "/inbox")["unread_count"] == 1


def test_a_write_cannot_name_another_author(alice, bob):
    body = {"content": "x", "to": bob.agent_id, "namespace": alice.namespace}
    for route in ("/notify", "/memories"):
        refusal(alice.post(route, json={**body, "agent_id": bob.agent_id}), 403, "denied")
        body_of(alice.post(route, json={**body, "agent_id": alice.agent_id}), 201)
    assert send(alice, bob, **{"from": "eve"})["from"] == alice.agent_id


def test_an_operator_key_acts_as_the_local_agent_that_it_names(node, alice, operator):
    id_ = store(alice)["id"]
    about = read(operator, "/capabilities")
    assert (about["agent_id"], about["hub_id"]) == (None, node.status()["fingerprint"])
    assert read(operator, f"/memories/{id_}")["memory"]["id"] == id_
    refusal(operator.delete(f"/memories/{id_}"), 403, "denied")
    operator.headers["X-Agent-Id"] = alice.agent_id
    assert send(operator, alice)["from"] == read(operator, "/capabilities")["agent_id"]
    assert read(operator, "/inbox")["count"] == 1
    operator.headers["X-Agent-Id"] = "stranger"
    refusal(operator.get("/inbox"), 403, "denied")
    refusal(operator.post("/call", content=b""), 403, "denied")


def test_only_an_operator_key_registers_agents(alice, operator):
    new = {"agent_id": "ai:new", "agent_type": "ci", "capabilities": ["x"], "namespaces": ["pub"]}
    registering = ChangeAgent(action=ChangeAgent.ACTION_REGISTER, agent_id="ai:newer")
    refusal(alice.post("/agents", json=new), 403, "denied")
    assert call(alice, change_agent=registering).failure.code == "denied"
    operator.headers["X-Agent-Id"] = "ai:newer"
    assert call(operator, change_agent=registering).document
    operator.headers["X-Agent-Id"] = "ai:new"
    assert body_of(operator.post("/agents", json=new), 201)["registered"] is True
    types = {each["agent_id"]: each["agent_type"] for each in read(alice, "/agents")["agents"]}
    assert (types["ai:new"], types["ai:newer"]) == ("ci", "")
    refusal(operator.post("/memories", json={"content": "x", "namespace": "no"}), 403, "denied")
    refusal(operator.get(f"/memories/{store(alice)['id']}"), 404, "not_found")


def test_no_key_reaches_peers_invites_or_keys(alice, operator):
    for request in (
        {"change_agent": ChangeAgent(action="ACTION_REVOKE_KEY", agent_id=alice.agent_id)},
        {"change_agent": ChangeAgent(action="ACTION_SUCCEED", agent_id=alice.agent_id)},
        {"change_token": api_pb2.ChangeToken(action="ACTION_MAKE")},
        {"change_peer": api_pb2.ChangePeer(action="ACTION_REMOVE", peer="x")},
        {"invite": api_pb2.MakeInvite()},
        {"join": api_pb2.UseInvite()},
        {"inspect": api_pb2.Inspect()},
    ):
        assert {call(client, **request).failure.code for client in (alice, operator)} == {"denied"}


def test_an_agents_key_traces_only_its_own_mail(node, alice, bob, operator, new_client):
    id_, third = bytes.fromhex(send(alice, bob)["id"]), new_client(node)
    for client in (alice, bob, operator):
        assert bob.agent_id in call(client, trace={"id": id_}).document
    hidden, absent = (call(third, trace={"id": each}).failure for each in (id_, bytes(20)))
    assert hidden.code == absent.code == "not_found"
    assert hidden.message.replace(id_.hex(), "00" * 20) == absent.message
    assert call(operator, trace={"id": bytes(100_000)}).failure.code == "invalid"


def test_no_key_gets_the_reports_that_are_for_the_host(alice, operator):
    for topic in ("TOPIC_HELD", "TOPIC_PEERS", "TOPIC_HUB", "TOPIC_DISCOVERED"):
        for client in (alice, operator):
            assert call(client, report={"topic": topic}).failure.code == "denied"


@pytest.mark.parametrize("ended", ["the API key", "the agent's key"])
def test_a_revocation_ends_streams_polls_and_slow_writes_for_good(node, alice, bob, ended):
    body = b'{"content": "late"}'
    with (
        ThreadPoolExecutor() as threads,
        Raw(node, head("POST /memories", alice.key, f"Content-Length: {len(body)}")) as slow,
    ):
        polling = threads.submit(alice.get, "/inbox", params={"wait": PATIENCE_S})
        with streaming(alice) as events, streaming(bob) as bystander:
            if ended == "the API key":
                revoke(node, alice.key)
            else:
                change(node, ChangeAgent.ACTION_REVOKE_KEY, alice.agent_id)
            assert events.next() is None
            assert send(bob, bob)["id"] == bystander.next()["inbox_row_id"]
        refusal(polling.result(), 401, "unauthenticated")
        slow.socket.sendall(body)
        refusal(slow.answer(), 401, "unauthenticated")
    assert works(node, api_key(node, alice.agent_id))
    assert not works(node, alice.key)


WRITES_IN_PAIRS = """
from meshnode.doors.http import gathering, request
gathering.WAIT_S = 600
def expecting_two():
    gatherer = gathering.Gatherer()
    gatherer._expected, gatherer._expected_until = 2, float("inf")
    return gatherer
request.Gatherer = expecting_two
"""


@pytest.mark.parametrize("route", ["/memories", "/notify"])
def test_a_revocation_ends_a_write_that_waits_for_others(rig, new_client, route):
    node = patched_node(rig, "a", WRITES_IN_PAIRS, forked=True)
    rig.start([node])
    alice, bob = new_client(node), new_client(node)
    body = json.dumps({"content": "late", "to": bob.agent_id}).encode()
    with Raw(node, head(f"POST {route}", alice.key, f"Content-Length: {len(body)}") + body) as late:
        assert works(node, alice.key)  # The node has now read the earlier request too.
        revoke(node, alice.key)
        kept = store(bob)
        refusal(late.answer(), 401, "unauthenticated")
    assert [each["id"] for each in read(bob, "/memories")["memories"]] == [kept["id"]]
    assert read(bob, "/inbox")["messages"] == []


def test_api_keys_outlast_a_replaced_agent_key(node, alice):
    for _ in range(2):
        change(node, ChangeAgent.ACTION_SUCCEED, alice.agent_id)
        assert works(node, alice.key)


def test_the_command_makes_lists_and_revokes_keys(node, alice):
    key = cli(node, "agents", "token", "--agent-id", alice.agent_id).out.removesuffix("\n")
    assert works(node, key)
    assert key[-64:] not in node.home.api_keys.read_text()
    assert node.home.api_keys.stat().st_mode & 0o777 == 0o600
    _, listed = ask(node, "agents", "token", "--list", "--agent-id", alice.agent_id)["tokens"]
    cli(node, "agents", "token", "--revoke", listed["id"])
    assert (works(node, key), works(node, alice.key)) == (False, True)
    assert "agents register" in refused(node, "agents", "token", "--agent-id", "nobody")


def test_a_key_made_while_stopped_survives_a_backup_and_damage_closes_the_door(rig):
    node = rig.add("a", http_listen=rig.free_address())
    key = cli(node, "agents", "token", "--operator").out.strip()
    back_up(node.home, rig.path / "backup", overwrite=False)
    node.home.path.rename(rig.path / "lost")
    restore(rig.path / "backup", node.home)
    node.start()
    agents_key = api_key(node, "ai:a")
    assert works(node, key) and works(node, agents_key)
    stop(node)

    damaged = node.home.api_keys.read_text().replace('"ai:a"', '""')
    node.home.api_keys.write_text(damaged)
    node.start()
    with rest(node, agents_key) as client:
        assert "damaged" in refusal(client.get("/agents"), 503, "storage")
    [alert] = node.status()["alerts"]
    assert alert in refused(node, "agents", "token", "--operator")
    assert node.home.api_keys.read_text() == damaged
    node.home.api_keys.unlink()
    assert works(node, api_key(node)) and not works(node, key)
