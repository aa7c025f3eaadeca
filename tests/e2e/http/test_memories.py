import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode import Client
from meshnode.doors.rest.inputs import NewMemory
from meshnode.doors.rest.memories import _of_bulk
from meshnode.lab.mesh import wait_for
from meshnode.model import limits
from meshnode.model.errors import InvalidError, OutcomeUnknownError
from tests.e2e.http.steps import body_of, read, refusal, store


def test_a_memory_has_the_json_of_the_sdk(node, alice):
    fields = {"title": "t", "tags": ["a", "b"], "tier": "long", "priority": 9, "confidence": 0.5}
    receipt = store(alice, source="s", metadata={"n": 10**30}, ttl_secs=3600, novel=1, **fields)
    assert (receipt["title"], receipt["agent_id"]) == ("t", alice.agent_id)
    response = alice.get(f"/memories/{receipt['id']}", params={"novel": "1"})
    with Client(alice.agent_id, home=node.home.path) as client:
        memory = client.memory.get(receipt["id"]).to_dict()
        page = client.memory.list(namespace=alice.namespace).to_dict()
    assert response.json() == {"memory": memory, "conflicts": []}
    assert response.headers["etag"] == f'"{receipt["version"]}"'
    assert fields.items() <= memory.items()
    assert (memory["source"], memory["metadata"]["n"]) == ("s", 10**30) and memory["expires_at"]
    assert read(alice, "/memories", namespace=alice.namespace) == page


@pytest.mark.parametrize("quorum", [1, 2])
def test_a_receipt_has_the_json_of_the_sdk(node, alice, quorum):
    asked = {"title": 'é\n"', "namespace": alice.namespace, "dedupe_key": "k", "quorum": quorum}
    response = alice.post("/memories", json={"content": "x", **asked})
    with Client(alice.agent_id, home=node.home.path) as client:
        again = client.memory.store("x", **asked).to_dict()
    assert again["duplicate"]
    assert list(response.json().items()) == list({**again, "duplicate": False}.items())
    assert response.headers["etag"] == f'"{again["version"]}"'


@pytest.mark.parametrize(
    "fields",
    [
        dict.fromkeys(NewMemory.model_fields.keys() - {"content"}),
        {"content": "", "title": "", "tier": "", "tags": [], "metadata": {}, "ttl_secs": 0},
        {"tags": ["a", "", "a", "b, c"], "confidence": 0, "metadata": {"agent_id": "x", "n": 1}},
        {"tags": ["a"] * (limits.TAGS + 1)},
        {"tags": ["a" * (limits.LABEL_CHARS + 1)]},
        {"namespace": ""},
        {"namespace": "_reserved", "title": "t" * (limits.TITLE_CHARS + 1)},
        {"namespace": "\ud800"},
        {"dedupe_key": ""},
        {"dedupe_key": "k" * (limits.LABEL_CHARS + 1)},
        {"dedupe_key": "\ud800"},
        {"content": "\ud800"},
        {"tags": ["\ud800"]},
        {"metadata": {"a": "\ud800"}},
        {"metadata": {"a": "a" * limits.METADATA_BYTES}},
    ],
)
def test_one_memory_is_stored_or_refused_as_in_a_bulk(alice, fields):
    def stored(id_):
        memory = read(alice, f"/memories/{id_}")["memory"]
        return {
            name: memory[name] for name in memory.keys() & {*NewMemory.model_fields, "expires_at"}
        }

    item = {"content": "x", **fields}
    single = alice.post("/memories", content=json.dumps(item)).json()
    bulk = alice.post("/memories/bulk", content=json.dumps([item])).json()
    if bulk["errors"]:
        assert single.items() <= bulk["errors"][0].items()
    else:
        assert stored(single["id"]) == stored(bulk["ids"][0])


def test_concurrent_retries_store_one_memory(alice):
    with ThreadPoolExecutor(8) as threads:
        receipts = list(threads.map(lambda _: store(alice, dedupe_key="k"), range(8)))
    assert sorted(each["duplicate"] for each in receipts) == [False] + [True] * 7
    assert len({each["version"] for each in receipts}) == 1


def test_if_match_refuses_a_stale_edit_or_delete(alice):
    path = f"/memories/{store(alice, 'one')['id']}"
    first = {"If-Match": alice.get(path).headers["etag"]}
    edited = alice.put(path, json={"content": "two"}, headers=first)
    for stale in (first, {"If-Match": '"other"'}):
        refusal(alice.put(path, json={"content": "three"}, headers=stale), 412, "stale")
        refusal(alice.delete(path, headers=stale), 412, "stale")
    assert [m["content"] for m in read(alice, f"{path}/history")["memories"]] == ["two", "one"]
    assert body_of(alice.delete(path, headers={"If-Match": edited.headers["etag"]}))["deleted"]


def test_an_edit_may_name_its_namespace_but_no_other(alice):
    path = f"/memories/{store(alice, 'one')['id']}"
    moved = alice.put(path, json={"content": "two", "namespace": "elsewhere"})
    assert "cannot change" in refusal(moved, 400, "invalid")
    edited = body_of(alice.put(path, json={"title": "t", "namespace": alice.namespace}))
    assert (edited["content"], edited["title"], edited["quorum_met"]) == ("one", "t", True)


def test_a_retry_with_a_dedupe_key_stores_nothing_new(alice):
    first, again = (store(alice, dedupe_key="k") for _ in range(2))
    assert (again["id"], again["duplicate"]) == (first["id"], True)
    other = {"content": "other", "namespace": alice.namespace, "dedupe_key": "k"}
    refusal(alice.post("/memories", json=other), 409, "conflict")


def test_a_missed_quorum_is_202_and_the_write_is_kept(alice):
    item = {"content": "x", "namespace": alice.namespace, "quorum": 2}
    id_ = body_of(alice.post("/memories", json=item), 202)["id"]
    assert body_of(alice.post("/memories/bulk", json=[item]), 202)["needed"] == 2
    assert body_of(alice.delete(f"/memories/{id_}", params={"quorum": 2}), 202)["reason"]
    assert read(alice, "/memories", namespace=alice.namespace)["count"] == 1


def test_a_bad_item_costs_no_good_one(alice):
    good = {"content": "good", "namespace": alice.namespace}
    bad = [7, {}, {**good, "content": "\ud800"}, {**good, "agent_id": "eve"}, {**good, "tags": 1}]
    items = [good, *bad, {**good, "dedupe_key": "k"}, {**good, "title": "t", "dedupe_key": "k"}]
    stored = body_of(alice.post("/memories/bulk", content=json.dumps(items)), 201)
    codes = {each["index"]: each["code"] for each in stored["errors"]}
    assert codes == {**dict.fromkeys((1, 2, 3, 5), "invalid"), 4: "denied", 7: "conflict"}
    rows = read(alice, "/memories", namespace=alice.namespace)["memories"]
    assert (stored["created"], stored["ids"]) == (2, [m["id"] for m in reversed(rows)])


def test_a_bulk_that_stores_nothing_says_so(alice):
    assert body_of(alice.post("/memories/bulk", json=[]))["created"] == 0
    assert body_of(alice.post("/memories/bulk", json=[{}]), 400)["errors"][0]["index"] == 0
    refusal(alice.post("/memories/bulk", json={"content": "x"}), 400, "invalid")
    refusal(alice.post("/memories/bulk", json=[{"content": "x"}] * 1001), 413, "too_large")


def test_lists_are_filtered_and_paged(alice, bob):
    here = {"namespace": alice.namespace}
    old, new = (store(alice, tags=["a", "b"])["id"] for _ in range(2))
    by_bob = store(bob, tags=["a"], **here)["id"]

    def ids(**query):
        return [m["id"] for m in read(alice, "/memories", **here, **query)["memories"]]

    assert ids(agent_id=bob.agent_id) == [by_bob]
    assert ids(tags="a, b") == ids(tags=["a", "b"]) == [new, old]
    assert ids(after=read(alice, "/memories", limit=2, **here)["next_cursor"]) == [old]
    assert {**here, "count": 3} in read(alice, "/namespaces")["namespaces"]


def test_search_and_recall_find_words(alice):
    id_, here = store(alice, "the quokka sleeps")["id"], {"namespace": alice.namespace}
    [found] = wait_for("a match", lambda: read(alice, "/search", q="quokka", **here)["results"])
    assert (found["id"], found["score"] > 0) == (id_, True)
    for name in ("context", "q"):
        recalled = read(alice, "/recall", **{name: 'quokka" OR'}, budget_tokens=500, **here)
        assert ([m["id"] for m in recalled["memories"]], recalled["mode"]) == ([id_], "keyword")
    assert read(alice, "/recall", q="quokka", budget_tokens=1, **here)["memories"] == []
    refusal(alice.get("/recall"), 400, "invalid")


@pytest.mark.parametrize("route", ["/memories", "/notify"])
def test_a_mebibyte_is_taken_however_it_is_escaped_and_a_byte_more_is_not(alice, route):
    text = "\x01" * limits.PAYLOAD_BYTES
    body = {"content": text, "namespace": alice.namespace, "to": alice.agent_id}
    body_of(alice.post(route, json=body), 201)
    page = read(alice, "/inbox" if route == "/notify" else route, namespace=alice.namespace)
    assert text in (page.get("messages") or page["memories"])[0].values()
    refusal(alice.post(route, json={**body, "content": f"{text}x"}), 413, "too_large")


def test_the_body_of_a_delete_counts_as_that_of_any_write(alice, bob):
    path = f"/memories/{store(alice)['id']}"
    refusal(alice.request("DELETE", path, json={"agent_id": bob.agent_id}), 403, "denied")
    assert body_of(alice.request("DELETE", path, json={"quorum": 2}), 202)["needed"] == 2


def test_a_bulk_that_may_be_stored_is_not_called_refused():
    reply = _of_bulk([], {0: InvalidError("bad"), 1: OutcomeUnknownError("unknown")})
    assert (reply.status, b'"code":"outcome_unknown","created"' in reply.parts[0]) == (500, True)
