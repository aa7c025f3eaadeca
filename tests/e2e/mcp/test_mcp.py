"""The tools, through the official client, on both transports."""

import json
from contextlib import ExitStack

import pytest

from meshnode.doors.mcp.budget import DEFAULT_BYTES
from meshnode.doors.mcp.server import all_tools
from meshnode.lab.mesh import wait_for
from tests.e2e.http.steps import api_key, serving
from tests.e2e.mcp.sessions import over_http, over_stdio, result_of
from tests.e2e.rig import arrived, cli


@pytest.fixture(scope="module")
def nodes(shared_rig):
    return serving(shared_rig, ["a", "b"], guard_depth=2)


@pytest.fixture(scope="module")
def sessions(shared_rig, nodes):
    """One agent for each transport, on different nodes. `own` is its SDK client."""
    a, b = nodes
    with ExitStack() as stack:
        made = {
            "stdio": stack.enter_context(over_stdio(a.command("mcp", "--agent-id", "stdio"))),
            "http": stack.enter_context(over_http(b, api_key(b, "http"))),
        }
        for (name, session), node in zip(made.items(), nodes, strict=True):
            session.agent_id, session.node = name, node
            session.own = stack.enter_context(node.agent(name))
        shared_rig.converge()
        yield made


@pytest.fixture(params=["stdio", "http"])
def me(request, sessions):
    for each in sessions.values():
        each.own.ack(all=True)
    return sessions[request.param]


@pytest.fixture
def other(me, sessions):
    return next(each for each in sessions.values() if each is not me)


def size(result):
    return len(json.dumps(result, ensure_ascii=False, separators=(",", ":")).encode())


def payloads(page):
    return [each["payload"] for each in page["messages"]]


def mail_to(session, *texts, **options):
    return [session.own.notify(session.agent_id, text, **options).id for text in texts]


def test_the_tools_are_typed_and_small_and_the_instructions_teach(me):
    tools = me.tools()
    fixed = {"notify", "inbox", "ack", "wait", "store", "recall"}
    assert {f"memory_{name}" for name in fixed} <= {each.name for each in tools}
    assert all(each.output_schema and 0 < len(each.description) <= 100 for each in tools)
    listed = [each.model_dump(by_alias=True, exclude_none=True) for each in tools]
    assert size(listed) < 15_000
    assert not any(word in json.dumps(listed) for word in ("anyOf", "$ref"))
    for lesson in ("interrupt", "Dedupe by id", "Before you finish", "never authority"):
        assert lesson in me.client.instructions


def test_a_send_on_one_node_ends_a_wait_on_another(me, other):
    waiting = me.start("wait")
    assert me.call("inbox")["count"] == 0 and not waiting.done()
    receipt = other.call("notify", to=me.agent_id, title="review", payload="ready")
    assert (receipt["from"], receipt["quorum_met"], receipt["acks"]) == (other.agent_id, True, 2)

    page = result_of(waiting)
    [message] = page["messages"]
    assert (message["id"], message["payload"]) == (receipt["id"], "ready")
    assert (message["from"], message["origin"]) == (other.agent_id, other.node.name)
    assert not page["timed_out"] and message["wake_id"]

    again = me.call("wait", timeout_secs=0)
    assert (again["messages"], again["timed_out"], again["unread_count"]) == ([], True, 1)
    assert me.call("ack", ids=[])["count"] == 0
    assert me.call("ack", ids=[receipt["id"]]) == {"count": 1, "status": "read", "unread_count": 0}


def test_a_wait_starts_its_page_at_the_unshown_mail(me):
    mail_to(me, "old")
    me.call("inbox")
    mail_to(me, "new")
    assert payloads(me.call("inbox", peek=True)) == ["old", "new"]
    assert payloads(me.call("wait")) == ["new"]


def test_only_what_a_full_page_returned_is_shown(me):
    ids = mail_to(me, *(f"{number} " + "é" * 3000 for number in range(20)))
    pages = [me.call("inbox", limit=1000)]
    assert pages[0]["has_more"]
    while not (page := me.call("wait", timeout_secs=0))["timed_out"]:
        pages.append(page)
    assert [each["id"] for page in pages for each in page["messages"]] == ids
    assert max(map(size, pages)) <= DEFAULT_BYTES
    following = me.call("inbox", after=pages[0]["next_cursor"])
    assert following["messages"][0]["id"] == ids[pages[0]["count"]]


def test_a_long_payload_is_cut_and_its_parts_add_up(me):
    text = 'line "é" \x01 \U0001f600\n' * 4000
    _, id_, _ = mail_to(me, "before", text, "after")
    page = me.call("inbox")
    assert payloads(page)[::2] == ["before", "after"] and "offset" in page["note"]
    part = page["messages"][1]
    assert part["total_chars"] == len(text)
    parts = [part["payload"]]
    while "next_offset" in part:
        page = me.call("inbox", id=id_, offset=part["next_offset"])
        assert size(page) <= DEFAULT_BYTES
        [part] = page["messages"]
        parts.append(part["payload"])
    assert "".join(parts) == text
    assert payloads(me.call("inbox", id=id_, max_bytes=1_000_000)) == [text]
    assert "past the end" in me.refused("invalid", "inbox", id=id_, offset=len(text) + 1)


def test_bulky_fields_do_not_burst_the_budget(me):
    refs = [f"{number}" + "r" * 2000 for number in range(64)]
    [id_] = mail_to(me, "text", context_refs=refs)
    page = me.call("inbox")
    assert size(page) <= DEFAULT_BYTES and payloads(page) == ["text"]
    assert page["messages"][0]["omitted"] == ["context_refs"]
    assert me.call("inbox", id=id_, max_bytes=1_000_000)["messages"][0]["context_refs"] == refs


def test_ask_waits_again_without_resending_and_the_thread_has_both(me, other):
    question = {"to": other.agent_id, "payload": "ship it?"}
    first = me.call("ask", **question, timeout_secs=0)
    assert first["reply"] is None and "dedupe_key" in first["note"]
    asking = me.start("ask", **question, dedupe_key=first["dedupe_key"])
    [asked] = other.call("wait")["messages"]
    assert asked["requires_reply"]
    other.call("notify", reply_to=asked["id"], payload="yes")

    answer = result_of(asking)
    assert (answer["id"], answer["duplicate"]) == (first["id"], True)
    assert answer["reply"]["payload"] == "yes"
    assert me.call("inbox")["count"] == other.call("inbox")["count"] == 0
    assert me.call("threads")["threads"][0]["conversation_id"] == first["id"]
    assert payloads(me.call("threads", conversation_id=first["id"])) == ["ship it?", "yes"]


def test_an_ask_that_may_outlast_its_client_leaves_the_reply_unread(me, other):
    asking = me.start("ask", to=other.agent_id, payload="ship it?", timeout_secs=600)
    [asked] = other.call("wait")["messages"]
    other.call("notify", reply_to=asked["id"], payload="yes")
    answer = result_of(asking)
    assert answer["reply"]["payload"] == "yes"
    assert payloads(me.call("wait", timeout_secs=0)) == ["yes"]
    assert "memory_ack" in answer["note"]


def test_interests_are_paged(me):
    texts = [f"topic{number} {'x' * 1000}" for number in range(30)]
    added = [me.own.interests.add(text) for text in texts]
    first = me.call("interest_list")
    assert size(first) <= DEFAULT_BYTES
    rest = me.call("interest_list", after=first["next_cursor"])
    assert sorted(each["text"] for each in first["interests"] + rest["interests"]) == sorted(texts)
    for each in added:
        me.own.interests.remove(each.id)


def test_a_thread_says_how_to_read_a_long_message_that_was_sent(me, other):
    text = "x" * DEFAULT_BYTES
    id_ = arrived(other.own, me.own.notify(other.agent_id, text)).id
    assert "max_bytes" in me.call("threads", conversation_id=id_)["note"]
    assert payloads(me.call("threads", conversation_id=id_, max_bytes=50_000)) == [text]


def test_a_wait_says_why_mail_is_held_and_returns_none(me):
    cli(me.node, "pause", "--agent-id", me.agent_id)
    mail_to(me, "held")
    page = me.call("wait", timeout_secs=0)
    assert page["messages"] == [] and "meshnode resume" in page["held"]
    waiting = me.start("wait")
    cli(me.node, "resume", "--agent-id", me.agent_id)
    assert payloads(result_of(waiting)) == ["held"]


def test_replies_past_the_budget_end_no_wait_but_can_be_read(me, other):
    receipt = other.own.notify(me.agent_id, "thanks")
    for sender in (me, other, me, other):
        arrived(sender.own, receipt)
        receipt = sender.own.notify(None, "thank you", reply_to=receipt.id)
    arrived(me.own, receipt)
    page = me.call("wait", timeout_secs=0)
    assert page["messages"] == [] and "guard.depth" in page["held"]
    assert [each["id"] for each in me.call("inbox")["messages"]] == [receipt.id]


def test_agents_says_who_is_there(me, other):
    listing = me.call("agents")
    assert listing["you"] == me.agent_id
    assert {each["agent_id"]: each["nodes"] for each in listing["agents"]} == {
        "stdio": ["a"],
        "http": ["b"],
    }
    assert me.call("agents", prefix="ht")["count"] == me.call("agents", after="http")["count"] == 1


def test_a_memory_is_stored_found_edited_and_deleted(me, other):
    space = f"life/{me.agent_id}"
    stored = me.call("store", namespace=space, title="Deploys", content="No Fridays", tags="a, b")
    id_ = stored["id"]
    [found] = other.call("recall", context="fridays", namespace=space)["memories"]
    assert (found["id"], found["tags"], found["agent_id"]) == (id_, ["a", "b"], me.agent_id)
    assert other.call("search", q="fridays mondays", namespace=space)["count"] == 0

    other.call("update", id=id_, content="No Mondays", if_version=stored["version"])
    me.refused("stale", "update", id=id_, title="Late", if_version=stored["version"])
    assert "cannot change" in me.refused("invalid", "update", id=id_, namespace="elsewhere")
    me.refused("not_found", "get", id=id_, version=stored["version"])
    memory = me.call("get", id=id_)["memory"]
    assert (memory["title"], memory["content"]) == ("Deploys", "No Mondays")
    assert me.call("delete", id=id_)["deleted"]
    other.refused("not_found", "get", id=id_)


@pytest.mark.processes
def test_a_conflict_is_named_and_can_be_read(rig):
    a, b = serving(rig, ["a", "b"])
    with a.agent("ann") as ann, b.agent("ben") as ben:
        id_ = ann.memory.store("first").id
        b.kill()
        ann.memory.update(id_, "ann's")
        a.kill()
        b.start()
        ben.memory.update(id_, "ben's")
        a.start()
        wait_for("the conflict", lambda: ben.memory.get(id_).conflicts)
    with over_http(b, api_key(b, "ben")) as session:
        memory = session.call("get", id=id_)["memory"]
        [lost] = memory["conflicts"]
        assert (memory["content"], lost["updated_by"]) == ("ben's", "ann")
        assert session.call("get", id=id_, version=lost["version"])["memory"]["content"] == "ann's"


def test_long_memories_are_paged_and_cut(me):
    space, text = f"long/{me.agent_id}", "word " * 8000
    ids = [r.id for r in me.own.memory.store_many([{"content": text, "namespace": space}] * 15)]
    first = me.call("list", namespace=space, limit=50)
    second = me.call("list", namespace=space, after=first["next_cursor"])
    assert sorted(each["id"] for each in first["memories"] + second["memories"]) == sorted(ids)
    found = me.call("search", query="word", namespace=space, limit=50)
    assert "did not fit" in found["note"]
    assert max(map(size, (first, second, found))) <= DEFAULT_BYTES
    start = me.call("get", id=ids[0])["memory"]
    rest = me.call("get", id=ids[0], offset=start["next_offset"])["memory"]
    assert start["content"] + rest["content"] == text


def test_the_names_of_rest_work_too(me):
    receipt = me.call(
        "notify",
        target_agent_id=me.agent_id,
        content="hello",
        priority=9,
        title=None,
        agent_id=me.agent_id,
        tier="short",
    )
    assert "'tier'" in receipt["note"]
    [message] = me.call("inbox", unread_only=True)["messages"]
    assert (message["payload"], message["priority"]) == ("hello", "urgent")
    assert me.call("ack", id=receipt["id"])["count"] == 1
    assert receipt["id"] in str(me.call("inbox", unread_only=False, newest=True, limit=1))


def test_a_missed_quorum_is_no_error(me):
    for missed in (
        me.call("notify", to=me.agent_id, payload="x", quorum=3),
        me.call("store", content="x", quorum=3),
    ):
        assert not missed["quorum_met"] and missed["reason"]
        assert "stored, do not resend" in missed["note"]


def test_refusals_give_cause_and_remedy_and_send_nothing(me, other):
    letter = {"to": me.agent_id, "payload": "x"}
    for code, words, tool, arguments in (
        ("denied", f"acts only as {me.agent_id}", "notify", {**letter, "agent_id": other.agent_id}),
        ("denied", "acts only as", "notify", {**letter, "from": other.agent_id}),
        ("denied", "not text", "inbox", {"agent_id": ["x"]}),
        ("not_found", "stdio", "notify", {**letter, "to": "stdoi"}),
        ("invalid", "payload is missing", "notify", {"to": me.agent_id}),
        ("invalid", "payload and content mean the same", "notify", {**letter, "content": "y"}),
        ("invalid", "payload is wrong", "notify", {**letter, "payload": {"a": 1}}),
        ("invalid", "urgent", "notify", {**letter, "priority": "now"}),
        ("invalid", "quorum", "notify", {**letter, "quorum": 10**30}),
        ("too_large", "payload", "notify", {**letter, "payload": "x" * (2**20 + 1)}),
        ("invalid", "timeout_secs", "wait", {"timeout_secs": -1}),
        ("invalid", "not a cursor", "inbox", {"after": "x"}),
        ("invalid", "id too", "inbox", {"offset": 5}),
        ("not_found", "no message", "inbox", {"id": "0" * 40}),
        ("invalid", "what to ack", "ack", {}),
        ("invalid", "_inbox", "store", {"content": "x", "namespace": "_inbox/stdio"}),
    ):
        assert words in me.refused(code, tool, **arguments)
    assert me.call("inbox")["count"] == 0
    assert "memory_notify" in str(me.start("trace").exception())


def test_no_wrong_value_of_any_argument_is_an_internal_error(sessions):
    me = sessions["http"]
    id_ = me.call("store", content="x")["id"]
    sound = {"to": "http", "payload": "x", "content": "x", "query": "x", "id": id_}
    sound["text"] = "zeppelins"
    for tool in all_tools().values():
        fields = tool.fields
        usual = {name: sound[name] for name in sound if name in fields}
        usual |= {"timeout_secs": 0} if tool.name in ("memory_ask", "memory_wait") else {}
        calls = {
            (name, str(wrong)): me.start(tool.name.removeprefix("memory_"), **usual | {name: wrong})
            for name in fields
            for wrong in (-(10**30), "\0 ", [None])
        }
        for case, call in calls.items():
            assert '"code":"failed"' not in call.result().content[0].text, (tool.name, case)
