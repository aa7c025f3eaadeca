"""A row and a service method are enough to serve an operation on the doors that the row names."""

import json
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from unittest.mock import patch

import pytest
from anyio.from_thread import start_blocking_portal
from click.testing import CliRunner
from typing_extensions import TypedDict

from meshnode import Client
from meshnode.api.operation import Door, Effect, Operation, Repeat, Table, Who, serves
from meshnode.api.table import TABLE
from meshnode.cli.context import CommandContext
from meshnode.client import outcomes
from meshnode.client.connection import Connection, call_once
from meshnode.client.identity import Identity
from meshnode.doors.mcp.budget import DEFAULT_BYTES, encode
from meshnode.lab.mesh import PATIENCE_S, LabMesh
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    OutcomeUnknownError,
    TooLargeError,
    UnavailableError,
)
from meshnode.wire.v1.api_pb2 import JsonCall, Request
from tests.api import toy
from tests.api.toy import SHOUT, Shout, Shouted
from tests.e2e.http.steps import api_key, body_of, refusal, rest, url_of
from tests.e2e.mcp.sessions import over_http, over_stdio
from tests.node.inside import inside


@dataclass(frozen=True)
class Take:
    name: str
    tags: tuple[str, ...] = ()
    timeout_secs: float = 0.0
    dedupe_key: str = ""

    def __post_init__(self):
        if self.name == "root":
            raise InvalidError("That name is taken.")


class Taken(TypedDict):
    name: str
    tags: list[str]
    quorum_met: bool


ON_SOCKET = replace(SHOUT, name="on_socket", doors=Door.SOCKET, rest="", mcp="")
ON_REST = replace(SHOUT, name="on_rest", doors=Door.REST, rest="POST /on_rest", mcp="")
FOR_OPERATOR = replace(
    SHOUT, name="for_operator", who=Who.OPERATOR, rest="POST /for_operator", mcp="memory_operate"
)
FOR_BOTH = replace(SHOUT, name="for_both", who=Who.BOTH, rest="", mcp="")
TAKE = Operation("take", Take, Taken, Who.AGENT, Effect.ADDS, Repeat.WITH_KEY, Door.SOCKET)
TAKE_BY_BODY = replace(TAKE, name="take_by_body", rest="PUT /names/{name}", mcp="memory_take")
TAKE_BY_QUERY = replace(TAKE, name="take_by_query", rest="GET /names/{name}", repeat=Repeat.UNSAFE)


class Variants:
    @serves(ON_SOCKET, ON_REST, FOR_OPERATOR, FOR_BOTH)
    async def shout(self, caller, call):
        return Shouted(agent=caller, text=call.text)

    @serves(TAKE, TAKE_BY_BODY, TAKE_BY_QUERY)
    async def take(self, caller, call):
        return Taken(name=call.name, tags=list(call.tags), quorum_met=call.name != "alone")


@pytest.fixture(scope="module")
def node():
    with patch.dict(TABLE.rows), LabMesh() as mesh, start_blocking_portal() as portal:
        for row in Table(globals().values()).rows.values():
            TABLE.add(row)
        node = mesh.add("a", listen=None, http_listen=mesh.free_address())
        with portal.wrap_async_context_manager(inside(node, online=True)) as running:
            running.calls.add(toy.ShoutService())
            running.calls.add(Variants())
            node.key, node.operator_key = api_key(node, "alice"), api_key(node)
            yield node


def on_socket(node, row, call, agent="alice"):
    return row.decode(call_once(Identity(node.home, agent), row.encode(call)))


def through_call(node, key, row, call):
    with Client(url=url_of(node), api_key=key) as client:
        return row.decode(client._call(row.encode(call)))


def post(node, key, path, **fields):
    with rest(node, key) as client:
        return client.post(path, json=fields)


def test_it_is_served_on_every_door_of_its_row(node):
    expected = {"agent": "alice", "text": "HIHI"}
    assert on_socket(node, SHOUT, Shout("hi", 2)) == expected
    assert through_call(node, node.key, SHOUT, Shout("hi", 2)) == expected
    assert body_of(post(node, node.key, "/shout", text="hi", times=2)) == expected
    with over_http(node, node.key) as mcp:
        assert mcp.call("shout", text="hi", times="2") == expected
        assert "'loud'" in mcp.call("shout", text="hi", loud=True)["note"]


def test_it_is_served_by_mcp_on_stdio(node):
    program = (
        "import meshnode.api.table, meshnode.cli.main, tests.api.toy\n"
        "meshnode.api.table.TABLE.add(tests.api.toy.SHOUT)\n"
        "meshnode.cli.main.main()"
    )
    words = ["--home", str(node.home.path), "--agent-id", "alice", "mcp"]
    with over_stdio([sys.executable, "-c", program, *words]) as mcp:
        assert mcp.call("shout", text="hi") == {"agent": "alice", "text": "HI"}


def test_its_command_prints_the_answer(node):
    words = ["hi", "--home", str(node.home.path), "--agent-id", "alice", "--json"]
    ran = CliRunner().invoke(toy.shout, words, obj=CommandContext(), catch_exceptions=False)
    assert json.loads(ran.stdout) == {"agent": "alice", "text": "HI"}


def test_a_command_acts_as_the_named_agent_where_both_may(node, monkeypatch):
    monkeypatch.delenv("MESHNODE_AGENT", raising=False)

    def acting(agent_id, **options):
        context = CommandContext(str(node.home.path), agent_id)
        return context.call(FOR_BOTH, Shout("hi"), **options)["agent"]

    assert [acting("alice"), acting(None), acting("alice", as_operator=True)] == ["alice", "", ""]


@pytest.mark.parametrize(
    "fields", [{"name": "я" * 40_000, "tags": ["a"]}, {"name": "a", "tags": ["tag"] * 10_000}]
)
def test_its_tool_cuts_a_long_answer_to_the_budget(node, fields):
    with over_http(node, node.key) as mcp:
        cut = mcp.call("take", **fields)
        assert DEFAULT_BYTES / 3 < len(encode(cut).encode()) <= DEFAULT_BYTES
        assert "max_bytes" in cut["note"]
        assert "a" in (cut["name"], *cut["tags"])
        assert mcp.call("take", **fields, max_bytes=200_000) == {**fields, "quorum_met": True}


def test_its_tool_says_not_to_resend_a_write_that_missed_its_quorum(node):
    with over_http(node, node.key) as mcp:
        assert "do not resend" in mcp.call("take", name="alone")["note"]


def test_its_types_are_published(node):
    with rest(node, node.key) as client:
        document = body_of(client.get("/openapi.json"))
    route, schemas = document["paths"]["/api/v1/shout"]["post"], document["components"]["schemas"]
    assert (route["operationId"], route["description"]) == ("shout", SHOUT.about)
    assert route["requestBody"]["content"]["application/json"]["schema"]["$ref"].endswith("/Shout")
    assert schemas["Shout"]["required"] == ["text"]
    assert schemas["Shout"]["properties"]["times"]["maximum"] == 3
    assert schemas["Shouted"]["required"] == ["agent", "text"]

    names = document["paths"]["/api/v1/names/{name}"]
    body = names["put"]["requestBody"]["content"]["application/json"]["schema"]
    assert (set(body["properties"]), body["required"]) == (
        {"tags", "timeout_secs", "dedupe_key"},
        [],
    )
    places = [(each["name"], each["in"]) for each in names["get"]["parameters"]]
    assert places[:2] == [("name", "path"), ("tags", "query")]

    with over_http(node, node.key) as mcp:
        [tool] = [each for each in mcp.tools() if each.name == "memory_shout"]
    assert tool.description == SHOUT.about
    assert tool.annotations.read_only_hint
    assert tool.input_schema["properties"]["text"] == {
        "type": "string",
        "description": "What to shout.",
    }
    assert set(tool.output_schema["properties"]) == {"agent", "text", "note"}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "text is missing"),
        ({"text": 5}, "text is wrong"),
        ({"text": "x" * 21}, "at most 20"),
        ({"text": "hi", "times": 4}, "times is wrong"),
    ],
)
def test_every_door_names_the_field_at_fault(node, fields, complaint):
    request = Request(json_call=JsonCall(name="shout", json=json.dumps(fields)))
    with pytest.raises(InvalidError, match=complaint):
        call_once(Identity(node.home, "alice"), request)
    assert complaint in refusal(post(node, node.key, "/shout", **fields), 400, "invalid")
    with over_http(node, node.key) as mcp:
        assert complaint in mcp.refused("invalid", "shout", **fields)


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("take", "", InvalidError),
        ("take", "null", InvalidError),
        ("take", "[]", InvalidError),
        ("take", '{"name": "\\ud800"}', InvalidError),
        ("take", '{"name": "a", "timeout_secs": NaN}', InvalidError),
        ("take", '{"name": "root"}', InvalidError),
        ("take", "[" * 5000, InvalidError),
        ("take", json.dumps({"name": "a", "tags": [0] * 60_000}), TooLargeError),
        ("no_such_row", "{}", InvalidError),
        ("notify", "{}", InvalidError),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_call_is_refused(node, name, text, error):
    with closing(Connection(Identity(node.home, "alice"))) as connection, pytest.raises(error):
        connection.call(Request(json_call=JsonCall(name=name, json=text)), PATIENCE_S)


def test_a_route_takes_fields_from_its_path_and_its_query_or_body(node):
    with rest(node, node.key) as client:
        taken = body_of(client.get("/names/x", params={"tags": "a,b", "timeout_secs": "1.5"}))
        assert taken == {"name": "x", "tags": ["a", "b"], "quorum_met": True}
        assert body_of(client.put("/names/y", json={"name": "z", "tags": ["c"]}))["name"] == "y"
        assert body_of(client.put("/names/alone"), 202)["quorum_met"] is False
        assert "is taken" in refusal(client.put("/names/root"), 400, "invalid")
        refusal(client.put("/names/y", json={"agent_id": "bob"}), 403, "denied")
        refusal(client.get("/names/y", params={"agent_id": "bob"}), 403, "denied")


def test_a_caller_that_its_row_does_not_name_is_refused(node):
    for row, agent, key, tool in (
        (SHOUT, "", node.operator_key, "shout"),
        (FOR_OPERATOR, "alice", node.key, "operate"),
    ):
        with pytest.raises(DeniedError, match="Only"):
            on_socket(node, row, Shout("hi"), agent)
        with pytest.raises(DeniedError, match="Only"):
            through_call(node, key, row, Shout("hi"))
        assert "Only" in refusal(post(node, key, f"/{row.name}", text="hi"), 403, "denied")
        with over_http(node, key) as mcp:
            assert "Only" in mcp.refused("denied", tool, text="hi")
    assert on_socket(node, FOR_OPERATOR, Shout("hi"), "") == {"agent": "", "text": "hi"}


def test_a_door_that_its_row_does_not_name_refuses_it(node):
    assert on_socket(node, ON_SOCKET, Shout("hi"))["text"] == "hi"
    with pytest.raises(DeniedError, match="No API key"):
        through_call(node, node.key, ON_SOCKET, Shout("hi"))
    refusal(post(node, node.key, "/on_socket", text="hi"), 404, "not_found")
    with over_http(node, node.key) as mcp:
        assert not [each for each in mcp.tools() if "on_" in each.name]

    assert body_of(post(node, node.key, "/on_rest", text="hi"))["text"] == "hi"
    with pytest.raises(DeniedError, match="socket does not offer on_rest"):
        on_socket(node, ON_REST, Shout("hi"))


def test_a_client_treats_a_lost_answer_as_its_row_says(node):
    lost = UnavailableError("The node has gone.")
    safe = SHOUT.encode(Shout("hi"))
    keyed = TAKE.encode(Take("x", timeout_secs=5, dedupe_key="k"))
    unsafe = TAKE_BY_QUERY.encode(Take("x"))

    assert outcomes.after_loss(safe, lost) is lost
    assert outcomes.after_loss(keyed, lost).dedupe_key == "k"
    error = outcomes.after_loss(unsafe, lost)
    assert isinstance(error, OutcomeUnknownError)
    assert "safe" not in str(error)
    assert [outcomes.may_resend(each) for each in (safe, keyed, unsafe)] == [True, True, False]
    assert not outcomes.may_resend(TAKE.encode(Take("x")))
    assert outcomes.patience_s(keyed) == outcomes.patience_s(safe) + 5
    with pytest.raises(InvalidError, match="as JSON"):
        TAKE.encode(Take("x", timeout_secs=float("nan")))


def test_a_request_is_limited_by_its_size_in_utf_8(node):
    assert len(on_socket(node, TAKE, Take("я" * 2**19))["name"]) == 2**19
    with pytest.raises(TooLargeError, match="2 MiB"):
        on_socket(node, TAKE, Take("я" * 2**20))
    with pytest.raises(InvalidError, match="as JSON"):
        on_socket(node, TAKE, Take("\ud800"))
