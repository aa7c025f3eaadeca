"""Cards, headers, errors and settings, against the HTTP+JSON binding."""

import json

import httpx
import pytest
from a2a.types import AgentCard
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import ParseDict

from tests.e2e.a2a.steps import a2a_node, message, refusal
from tests.e2e.http.steps import api_key, patched_node, read, rest, url_of
from tests.e2e.rig import cli, run

CARD = "/.well-known/agent-card.json"


def keyless(node, method, path, **options):
    return httpx.request(method, url_of(node) + path, trust_env=False, verify=False, **options)


def test_the_nodes_card_is_the_one_route_without_a_key(node, caller, bob):
    response = keyless(node, "GET", CARD)
    card = response.json()
    validate_proto_required_fields(ParseDict(card, AgentCard()))
    assert response.headers["a2a-version"] == "1.0"
    assert card["supportedInterfaces"] == [
        {"url": f"{url_of(node)}/a2a/v1", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}
    ]
    assert [each["id"] for each in card["skills"]] == ["remember", "recall", "query", "share"]
    assert card["securitySchemes"].keys() == {"apiKey", "bearer"}
    assert response.headers["cache-control"] == "public, max-age=300"
    again = keyless(node, "GET", CARD, headers={"If-None-Match": response.headers["etag"]})
    assert again.status_code == 304
    for skill in card["skills"]:
        sent = message(json.loads(skill["examples"][0]))
        caller.to().start(sent)

    own = f"/a2a/v1/agents/{bob.agent_id}{CARD}"
    for path in (own, f"/a2a/v1/agents/nobody{CARD}", "/a2a/v1/tasks", "/a2a/v1/nothing"):
        response = keyless(node, "GET", path)
        refusal(response, 401, "UNAUTHENTICATED")
        assert response.headers["www-authenticate"].startswith("Bearer")
    card = keyless(node, "GET", own, headers={"Authorization": f"Bearer {caller.key}"}).json()
    assert ParseDict(card, AgentCard()).name == bob.agent_id
    validate_proto_required_fields(ParseDict(card, AgentCard()))
    with rest(node, caller.key) as client:
        assert "a2a" in read(client, "/capabilities")["features"]


def test_only_version_1_0_is_served(caller):
    for version in ("", "0.3", "1.1", "2.0", "1.0x"):
        response = caller.http.get("/tasks", headers={"A2A-Version": version})
        assert "A2A-Version: 1.0" in refusal(response, 400, "VERSION_NOT_SUPPORTED")
    for query, header in (("", "1.0.1"), ("?A2A-Version=1.0", "")):
        response = caller.http.get(f"/tasks{query}", headers={"A2A-Version": header})
        assert (response.status_code, response.headers["a2a-version"]) == (200, "1.0")
        assert response.headers["content-type"] == "application/a2a+json"
        assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("name", ["source_agent", "tenant_id", "agent_id", "principal", "agentId"])
def test_a_payload_that_names_an_identity_is_refused(caller, bob, name):
    named, skill = {name: caller.agent_id}, {"skill": "remember", "content": "x"}
    for body in (
        {"message": message({**skill, **named})},
        {"message": message({**skill, "metadata": {"deep": [named]}})},
        {"message": message(skill, metadata=named)},
        {"message": message(skill), "metadata": named},
        {"message": message(skill), **named},
    ):
        for path in ("/message:send", f"/agents/{bob.agent_id}/message:stream"):
            assert name in refusal(caller.http.post(path, json=body), 400, "INVALID_PARAMS")
    refusal(caller.http.get("/tasks", params=named), 400, "INVALID_PARAMS")
    assert caller.http.get("/tasks").json()["totalSize"] == 0
    assert caller.to().skill("query", created_by=caller.agent_id)["count"] == 0


def _nested(depth):
    return {"a": _nested(depth - 1)} if depth else 1


def _sending(*parts, **fields):
    return json.dumps({"message": message(*parts, **fields)})


_BAD = (400, "INVALID_PARAMS")
_TYPE = (400, "CONTENT_TYPE_NOT_SUPPORTED")
_LARGE = (413, "TOO_LARGE")
_BAD_ANYWHERE = [
    ("", _BAD, "lacks message"),
    ("{", _BAD, "not valid JSON"),
    ("[]", _BAD, "SendMessageRequest"),
    (b"\xff", _BAD, "UTF-8"),
    ('{"message": 7}', _BAD, "SendMessageRequest"),
    ('{"message": {"parts": [null]}}', _BAD, "SendMessageRequest"),
    (_sending(), _BAD, "message.parts"),
    (_sending("x", messageId=""), _BAD, "message.messageId"),
    (_sending("x", messageId="m" * 251), _LARGE, "messageId"),
    (_sending("x", contextId="c" * 251), _LARGE, "contextId"),
    (_sending("x", role="ROLE_AGENT"), _BAD, "ROLE_USER"),
    (_sending("x", role="user"), _BAD, "message.role"),
    (_sending("x", taskId="none"), (404, "TASK_NOT_FOUND"), "no task"),
    (_sending("\ud800"), _BAD, "Unicode"),
    (_sending({"\ud800": 1}), _BAD, "Unicode"),
    (_sending({"n": 7}).replace(": 7", ": 1e999"), _BAD, "ranges"),
    (_sending({"n": 10**350}), _BAD, "ranges"),
    (_sending(parts=[{}]), _BAD, "part is empty"),
    (_sending(parts=[{"text": "a", "url": "b"}]), _BAD, "message.parts"),
    (_sending(parts=[{"raw": "AAAA"}]), _TYPE, "raw bytes"),
    (_sending(parts=[{"text": "x", "mediaType": "image/png"}]), _TYPE, "image/png"),
    (_sending(*"x" * 65), _LARGE, "64 parts"),
    (_sending(_nested(29)), _BAD, "nested"),
    (_sending([0] * 10_000), _LARGE, "JSON values"),
    (_sending({"skill": "share", "content": "x" * (2**20 + 1)}), _LARGE, "1 MiB"),
    (json.dumps({"message": message("x"), "tenant": "t"}), _BAD, "tenant"),
    (json.dumps({"message": message("x"), "configuration": {"historyLength": -1}}), _BAD, "negat"),
]


def test_bad_messages_are_refused_with_their_cause(caller, bob):
    to_bob = f"/agents/{bob.agent_id}/message:stream"
    cases = [(path, *case) for case in _BAD_ANYWHERE for path in ("/message:send", to_bob)]
    cases += [
        ("/message:send", _sending({"skill": "forget"}), _BAD, "no skill 'forget'"),
        ("/message:send", _sending({"skill": ["recall"]}), _BAD, "one data part"),
        ("/message:send", _sending(None), _BAD, "one data part"),
        ("/message:send", _sending({"skill": "recall"}), _BAD, "what to recall"),
        ("/message:send", _sending({"skill": "share"}), _BAD, "content is missing"),
        ("/message:send", _sending({"skill": "query", "limit": 0}), _BAD, "limit"),
        ("/message:send", _sending(parts=[{"url": "https://a.example"}]), _TYPE, "no files"),
        (to_bob, _sending("x", metadata={"priority": "now"}), _BAD, "priority"),
        (to_bob, _sending("x", metadata={"ttl_secs": "soon"}), _BAD, "ttl_secs"),
        (f"/agents/{bob.agent_id}x/message:send", _sending("x"), (404, "NOT_FOUND"), "Did you"),
    ]
    for path, body, error, cause in cases:
        assert cause in refusal(caller.http.post(path, content=body), *error), body[:200]
    assert caller.http.get("/tasks").json()["totalSize"] == bob.inbox().count == 0
    assert caller.to(bob).start(message(_nested(28)))["history"][0]["parts"][0]["data"]


def test_bad_routes_and_queries_are_refused(caller):
    for query in (
        "pageSize=0",
        "pageSize=101",
        "pageSize=many",
        "pageToken=x",
        "historyLength=-1",
        "historyLength=99999999999",
        "status=working",
        "status=99",
        "statusTimestampAfter=today",
        "includeArtifacts=perhaps",
        "contextId=%ff",
    ):
        refusal(caller.http.get(f"/tasks?{query}"), *_BAD)
    refusal(caller.http.get("/extendedAgentCard"), 400, "UNSUPPORTED_OPERATION")
    refusal(caller.http.post("/tenant/message:send"), 404, "METHOD_NOT_FOUND")
    refusal(caller.http.get("/tasks/%00:subscribe"), 404, "TASK_NOT_FOUND")
    refusal(caller.http.get("/tasks", headers={"Host": "other.example"}), 403, "DENIED")
    refusal(response := caller.http.get("/message:send"), 405, "METHOD_NOT_ALLOWED")
    assert response.headers["allow"] == "POST"


_NO_SDK = "import sys\nsys.modules['a2a'] = None"


@pytest.mark.processes
def test_a_node_without_a2a_has_no_routes_and_needs_no_sdk(rig):
    node = patched_node(rig, "off", _NO_SDK)
    node.start()
    key = api_key(node, "alice")
    for headers in ({}, {"X-API-Key": key}):
        assert keyless(node, "GET", CARD, headers=headers).status_code == 404
        assert keyless(node, "POST", "/a2a/v1/message:send", headers=headers).status_code == 404
    with rest(node, key) as client:
        assert "a2a" not in read(client, "/capabilities")["features"]


@pytest.mark.processes
def test_a_start_that_cannot_serve_a2a_says_why(rig):
    node = rig.add("n", http_listen=rig.free_address())
    written = node.home.config.read_text()
    for table, cause in (
        ("", "no `public_url`"),
        ('public_url = "http://node.example"', "https"),
    ):
        node.home.config.write_text(f"{written}\n[a2a]\nenabled = true\n{table}\n")
        assert cause in cli(node, "serve", status=1).err
    lacking = a2a_node(rig, "m", _NO_SDK, forked=False)
    assert "'.[a2a]'" in run(lacking.command("serve"), status=1).err
