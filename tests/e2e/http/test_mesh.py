"""Memories through REST, on four nodes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.http.steps import body_of, metric, read, refusal, send, serving, store
from tests.e2e.rig import stop

AWKWARD = [
    "'); DROP TABLE memories; --",
    "<script>alert('&amp;')</script>",
    "nul\0inside\0",
    "cr\rcrlf\r\nlf\n\t ",
    "\ufeff日本語 עברית \u202e 👩‍👩‍👧 e\u0301 \u2028\u2029 \uffff \U0010ffff",
    '\\u0041 \\" %00 %s {0}',
    "",
]


@pytest.fixture(scope="module")
def nodes(shared_rig):
    return serving(shared_rig, "abcd")


@pytest.fixture
def clients(nodes, new_client):
    return [new_client(node) for node in nodes]


def shown(client, id_, **expected):
    """The memory, once this node shows it with these fields."""

    def look():
        memory = client.get(f"/memories/{id_}").json().get("memory")
        return memory if memory and expected.items() <= memory.items() else None

    return wait_for(f"a memory with {expected}", look)


def listed(client, namespace, count):
    def look():
        page = read(client, "/memories", namespace=namespace, limit=1000)
        return page["memories"] if page["count"] >= count else None

    return wait_for(f"{count} memories", look)


def test_three_agents_write_at_once_and_a_fourth_node_shows_every_row_with_its_author(clients):
    *writers, reader = clients

    def write(client):
        forged = {"namespace": reader.namespace, "metadata": {"agent_id": "mallory"}}
        return [store(client, f"{n}", timeout_secs=PATIENCE_S, **forged) for n in range(20)]

    with ThreadPoolExecutor() as threads:
        receipts = dict(zip(writers, threads.map(write, writers), strict=True))
    assert all(r["quorum_met"] and r["needed"] == 2 for each in receipts.values() for r in each)
    rows = listed(reader, reader.namespace, 60)
    assert {m["id"]: (m["content"], m["agent_id"], m["metadata"]) for m in rows} == {
        receipt["id"]: (f"{n}", writer.agent_id, {"agent_id": writer.agent_id})
        for writer, each in receipts.items()
        for n, receipt in enumerate(each)
    }


def test_an_edit_by_another_agent_spreads_and_the_creator_stays(clients):
    creator, editor, *_ = clients
    id_ = store(creator, "draft", title="kept", timeout_secs=PATIENCE_S)["id"]
    shown(editor, id_)
    edit = {"content": "final", "timeout_secs": PATIENCE_S}
    assert body_of(editor.put(f"/memories/{id_}", json=edit))["quorum_met"]
    for client in clients:
        memory = shown(client, id_, content="final", title="kept", updated_by=editor.agent_id)
        assert memory["agent_id"] == memory["metadata"]["agent_id"] == creator.agent_id


def test_a_bulk_of_a_thousand_arrives_whole(clients):
    writer, *others = clients
    items = [{"content": f"row {n}", "namespace": writer.namespace} for n in range(1000)]
    waiting = {"quorum": 4, "timeout_secs": PATIENCE_S}
    stored = body_of(writer.post("/memories/bulk", json=items, params=waiting), 201)
    assert (stored["created"], stored["errors"], stored["acks"]) == (1000, [], 4)
    for client in others:
        rows = read(client, "/memories", namespace=writer.namespace, limit=1000)["memories"]
        assert [(m["id"], m["content"]) for m in reversed(rows)] == [
            (id_, f"row {n}") for n, id_ in enumerate(stored["ids"])
        ]


@pytest.mark.parametrize("ascii_only", [True, False])
def test_any_text_comes_back_unchanged_on_another_node(clients, ascii_only):
    writer, *_, reader = clients
    for text in AWKWARD:
        fields = {"content": text, "title": text, "source": text, "tags": [f"{text}."]}
        body = {**fields, "metadata": {text: [text]}, "quorum": 4, "timeout_secs": PATIENCE_S}
        sent = writer.post("/memories", content=json.dumps(body, ensure_ascii=ascii_only))
        memory = shown(reader, body_of(sent, 201)["id"])
        assert fields.items() <= memory.items()
        assert memory["metadata"][text] == [text]
        id_ = send(writer, reader, text, title=text, timeout_secs=PATIENCE_S)["id"]
        [message] = read(reader, "/inbox", id=id_, wait=PATIENCE_S)["messages"]
        assert (message["payload"], message["title"]) == (text, text)


def test_concurrent_edits_converge_and_a_delete_holds_on_a_node_that_was_down(nodes, clients):
    (*up, away), (a, *_, d) = nodes, clients
    edited, doomed = (store(a, quorum=4, timeout_secs=PATIENCE_S)["id"] for _ in range(2))
    stop(away)
    patient = {"timeout_secs": PATIENCE_S}
    body_of(a.put(f"/memories/{edited}", json={"content": "by a", **patient}))
    assert body_of(a.delete(f"/memories/{doomed}", params=patient))["deleted"] is True
    assert metric(a, "peer_connected", peer="d") == 0
    wait_for("the gossip", lambda: metric(a, "peer_reachable", peer="d") == 0)
    assert metric(a, "peer_reachable", peer="b") == 1
    assert metric(a, "disk_free_bytes") > 0
    assert metric(a, "peer_lag_entries", peer="d") >= 2
    for node in up:
        stop(node)

    away.start()
    for id_ in (edited, doomed):
        missed = body_of(d.put(f"/memories/{id_}", json={"content": "by d"}), 202)
        assert (missed["quorum_met"], missed["acks"], missed["content"]) == (False, 1, "by d")
        assert missed["reason"]
    assert metric(d, "quorum_misses_total", kind="memory") == 2
    for node in up:
        node.launch()
    for node in up:
        node.wait_until_up()

    for client in clients:
        wait_for("the conflict", lambda c=client: read(c, f"/memories/{edited}")["conflicts"])
        found = read(client, f"/memories/{edited}")
        assert found["memory"]["content"] == "by d"
        assert [each["content"] for each in found["conflicts"]] == ["by a"]
        assert found["memory"]["conflicts"] == found["conflicts"]
        wait_for("the delete", lambda c=client: c.get(f"/memories/{doomed}").is_error)
        assert "deleted" in refusal(client.get(f"/memories/{doomed}"), 404, "not_found")
