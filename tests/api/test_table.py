"""The table covers the proto, and its rows allow exactly what the manual promises."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import pytest
from anyio.from_thread import start_blocking_portal

from meshnode.api import table
from meshnode.api.operation import Door, Table
from meshnode.api.table import TABLE
from meshnode.client.outcomes import may_resend
from meshnode.doors.calls import Caller, check_allowed
from meshnode.doors.http_app import rest_routes
from meshnode.doors.mcp.server import all_tools
from meshnode.lab.mesh import LabMesh
from meshnode.model.errors import DeniedError, NotFoundError
from meshnode.wire.v1.api_pb2 import ChangeAgent, Report, Request, Trace
from meshnode.wire.v1.memory_pb2 import FindMemories
from tests.e2e.a2a.steps import Caller as A2aCaller
from tests.e2e.a2a.steps import a2a_node, message
from tests.e2e.http.steps import url_of
from tests.node.inside import inside

FOR_AGENTS = {
    *("notify", "inbox", "ack", "agent_state", "attend", "threads"),
    *("store_memories", "edit_memory", "delete_memory"),
    *("change_interest ADD", "change_interest LIST", "change_interest REMOVE"),
}
FOR_BOTH = {
    *("get_memory", "list_memories", "history", "find_memories", "trace"),
    *("report STATUS", "report AGENTS", "report NAMESPACES"),
}


@pytest.fixture
def node():
    with LabMesh() as mesh:
        yield mesh.add("a", listen=None)


def every_call():
    """A request for each call of the proto and each of its actions or topics, by name."""
    calls = {}
    for field in Request.DESCRIPTOR.oneofs_by_name["call"].fields:
        parts = field.message_type.fields_by_name
        if choice := parts.get("action") or parts.get("topic"):
            for value in list(choice.enum_type.values)[1:]:
                name = f"{field.name} {value.name.partition('_')[2]}"
                calls[name] = Request(**{field.name: {choice.name: value.number}})
        elif field.name != "json_call":
            calls[field.name] = Request(**{field.name: {}})
    return calls


def allowed_to(caller):
    allowed = set()
    for name, request in every_call().items():
        try:
            check_allowed(caller, TABLE.find(request))
        except DeniedError:
            continue
        allowed.add(name)
    return allowed


def test_every_call_of_the_proto_has_a_row_with_its_message():
    calls = every_call()
    assert {"notify", "report HELD", "change_token MAKE"} <= calls.keys()
    for name, request in calls.items():
        row = TABLE.find(request)
        assert row, name
        assert type(getattr(request, request.WhichOneof("call"))) is row.request


def test_every_row_is_reached_by_its_own_request_and_has_a_service_method(node):
    async def scenario():
        async with inside(node) as a:
            for row in TABLE.rows.values():
                if row.proto:
                    fields = {"conversation_id": "c"} if row is table.READ_THREAD else {}
                    assert a.calls.row_of(row.encode(row.request(**fields))) is row
                else:
                    assert a.calls.row_of(Request(json_call={"name": row.name})) is row

    asyncio.run(scenario())


def test_a_request_selects_the_row_that_encoded_it():
    assert TABLE.find(table.SEARCH.encode(FindMemories(recall=True))) is table.SEARCH


def test_a_row_that_shares_a_message_is_found_even_if_it_is_added_last():
    rows = Table([table.CHANGE_AGENT_KEY, table.REGISTER_AGENT])
    assert rows.find(table.REGISTER_AGENT.encode(ChangeAgent())) is table.REGISTER_AGENT


def test_metrics_and_a2a_can_do_only_what_the_rows_open_to_them():
    with LabMesh() as mesh, start_blocking_portal() as portal:
        node = a2a_node(mesh, "a", listen=None)
        with (
            portal.wrap_async_context_manager(inside(node, online=True)),
            A2aCaller(node, "alice") as alice,
        ):
            body = {"message": message("hi"), "configuration": {"returnImmediately": True}}
            task = alice.http.post("/agents/alice/message:send", json=body).json()["task"]
            for row, method, path in (
                (table.NOTIFY, "POST", f"/tasks/{task['id']}:cancel"),
                (table.STATUS, "GET", f"{url_of(node)}/metrics"),
            ):
                with patch.dict(vars(row), doors=table.SDK):
                    assert alice.http.request(method, path, json={}).status_code == 403
                assert alice.http.request(method, path, json={}).status_code == 200


def test_a_client_resends_only_what_a_row_calls_safe():
    for request in every_call().values():
        assert may_resend(request) == (TABLE.find(request).repeat is not table.UNSAFE)
    unsafe = {name for name, request in every_call().items() if not may_resend(request)}
    assert unsafe == {"edit_memory", "delete_memory"}


def test_every_route_and_tool_that_a_row_names_exists():
    routes = {f"{each.method} {each.path}": each.row for each in rest_routes()}
    for row in TABLE.rows.values():
        assert not row.rest or routes[row.rest] is row
        assert not row.mcp or all_tools()[row.mcp].effect is row.effect


def test_what_each_caller_may_do_on_the_socket():
    assert allowed_to(Caller.on_socket("alice")) == FOR_AGENTS | FOR_BOTH
    assert allowed_to(Caller.on_socket()) == every_call().keys() - FOR_AGENTS


def test_what_each_api_key_may_do_through_post_call():
    register = {"change_agent REGISTER"}
    assert allowed_to(Caller("alice", False, Door.HTTP_CALL)) == FOR_AGENTS | FOR_BOTH
    assert allowed_to(Caller("", True, Door.HTTP_CALL)) == FOR_BOTH | register
    assert allowed_to(Caller("alice", True, Door.HTTP_CALL)) == FOR_AGENTS | FOR_BOTH | register


def test_on_the_socket_an_agent_traces_only_its_own_mail_and_gets_no_host_reports(node):
    async def scenario():
        async with inside(node) as a:
            for agent in ("alice", "eve"):
                await a.register(agent)
            id_ = (await a.send("alice")).id
            for caller in ("alice", ""):
                assert (await a.call(caller, trace=Trace(id=id_)))["to"] == "alice"

            refusals = set()
            for each in (id_, bytes(20)):
                with pytest.raises(NotFoundError) as refusal:
                    await a.call("eve", trace=Trace(id=each))
                refusals.add(str(refusal.value).replace(each.hex(), "ID"))
            assert len(refusals) == 1

            as_eve = Caller("eve", is_operator=True, door=Door.HTTP_CALL)
            assert "alice" in (await a.calls.answer(as_eve, Request(trace=Trace(id=id_)))).document
            with pytest.raises(DeniedError):
                await a.call("eve", report=Report(topic=Report.TOPIC_HELD))

    asyncio.run(scenario())


@pytest.mark.parametrize("same", ["name", "rest", "mcp"])
def test_two_rows_cannot_share_a_name_a_route_or_a_tool(same):
    other = {"name": "other", "rest": "POST /other", "mcp": "memory_other"}
    del other[same]
    with pytest.raises(ValueError, match=f"both have the {same}"):
        Table([table.NOTIFY, replace(table.NOTIFY, **other)])


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("meshnode.api.table", {"asyncio", "grpc", "pydantic"}),
        ("meshnode.client.sync.client", {"meshnode.api.table"}),
    ],
)
def test_imports_stay_light(module, absent):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not absent & set(loaded)
