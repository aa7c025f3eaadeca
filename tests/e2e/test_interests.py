"""Interests, and the pointers that matching memories bring."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from meshnode import MeshnodeError
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model import limits
from meshnode.node.config import RECALL_MODEL
from meshnode.services.pointers import LATE_POINTERS, LIVE_POINTERS
from meshnode.store.database import read_only_uri
from tests.e2e.care import stop
from tests.e2e.http.mcp_steps import over_http
from tests.e2e.http.steps import api_key, body_of, refusal, rest, serving
from tests.e2e.rig import acting, ask, cli, next_wake, refused
from tests.e2e.test_recall import index_frozen, model_folder  # noqa: F401

MIGRATIONS = "database migration failures"
FAILED = "The database migration for orders failed on a lock timeout."


def pointers(agent):
    return [json.loads(each.payload) for each in agent.inbox(include_acked=True, limit=1000)]


def settled(node, agent):
    """The agent's pointers, once the node has matched all that it has."""
    with closing(sqlite3.connect(read_only_uri(node.home.store), uri=True)) as db:
        wait_for("the queue", lambda: not db.execute("SELECT 1 FROM unmatched").fetchall())
    return pointers(agent)


def named(found):
    return [each["memory_id"] for each in found]


def test_a_memory_from_another_host_wakes_once_for_overlapping_interests(rig, listen):
    a, b = rig.enrolled("ab")
    alice, bob = a.agent("alice"), b.agent("bob")
    best = ask(b, "interest", "add", *MIGRATIONS.split(), *acting(bob))
    bob.interests.add("slow database migration locks and their timeouts in production")
    alice.interests.add(MIGRATIONS)
    listener = listen(b, bob)
    alice.memory.store("Lunch is at noon on Fridays.")
    stored = alice.memory.store(FAILED, title="SECRET", namespace="team/db")
    wake = next_wake(listener)
    [message] = bob.inbox()
    assert (wake.inbox_row_id, wake.decision) == (message.id, "wake_session")
    assert (message.context_refs, "SECRET" in str(message)) == ((f"memory:{stored.id}",), False)
    pointer = json.loads(message.payload)
    assert 0.5 < pointer.pop("score") <= 1
    assert pointer == {
        "type": "memory_match",
        "memory_id": stored.id,
        "namespace": "team/db",
        "interest_id": best["id"],
        "interest": MIGRATIONS,
        "mode": "keyword",
    }

    bob.ack(message)
    b.kill()
    cli(b, "rebuild")
    b.start()
    alice.memory.update(stored.id, FAILED + " Again.", timeout_s=PATIENCE_S)
    rig.converge()
    assert (named(settled(b, bob)), settled(a, alice)) == ([stored.id], [])


def test_filters_rights_and_edits(node, alice, bob, new_agent):
    space = alice.agent_id
    limited, tagged = new_agent(node), new_agent(node)
    limited.register(namespaces=[f"{space}/open/**"])
    limited.interests.add(MIGRATIONS)
    tagged.interests.add(MIGRATIONS, tags=["db", "prod"])
    bob.interests.add(MIGRATIONS, namespace=f"{space}/secret")
    with pytest.raises(MeshnodeError, match="may not use"):
        limited.interests.add(MIGRATIONS, namespace=f"{space}/secret")

    secret = alice.memory.store(FAILED, namespace=f"{space}/secret", tags=["db"]).id
    open_ = alice.memory.store("Nothing yet.", namespace=f"{space}/open/x", tags=["db", "prod"]).id
    assert settled(node, limited) == []
    alice.memory.update(open_, FAILED)
    found = [named(settled(node, each)) for each in (bob, limited, tagged)]
    assert found == [[secret], [open_], [open_]]


def test_a_removed_interest_or_a_high_threshold_brings_nothing(node, alice, bob):
    space = {"namespace": alice.agent_id}
    gone = bob.interests.add(MIGRATIONS, **space)
    assert bob.interests.add(f" {MIGRATIONS} ", **space) == gone
    strict = bob.interests.add(f"{MIGRATIONS} orders rollback", threshold=1, **space)
    assert "no interest" in refused(node, "interest", "remove", gone.id, *acting(alice))
    cli(node, "interest", "remove", gone.id.upper(), *acting(bob))
    assert ask(node, "interest", "list", *acting(bob))["interests"] == [strict.to_dict()]
    alice.memory.store(FAILED, **space)
    assert settled(node, bob) == []
    bob.interests.add(strict.text, threshold=0.1, **space)
    stored = alice.memory.store(FAILED, **space)
    assert named(settled(node, bob)) == [stored.id]


def test_a_pointer_waits_out_a_pause(node, alice, bob):
    bob.interests.add(MIGRATIONS, namespace=alice.agent_id)
    cli(node, "pause", bob.agent_id)
    alice.memory.store(FAILED, namespace=alice.agent_id)
    assert len(bob.inbox(peek=True, wait_s=PATIENCE_S)) == 1
    assert not bob.wait_for_turn(0)
    cli(node, "resume", bob.agent_id)
    assert bob.wait_for_turn(0)


def test_a_kill_between_the_write_and_the_match_loses_no_pointer(rig):
    [node] = rig.running("a")
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add(MIGRATIONS)
    alice.memory.search("anything")
    with index_frozen(node):
        stored = alice.memory.store(FAILED)
        assert pointers(bob) == []
        node.process.send_signal(signal.SIGSTOP)
    node.kill()
    node.start()
    assert named(settled(node, bob)) == [stored.id]


def many(agent, count):
    items = [{"content": f"{FAILED} Run {number}."} for number in range(count)]
    return [each.id for each in agent.memory.store_many(items, quorum=1)]


def test_a_new_node_gets_no_pointers_to_the_past_and_a_returning_one_few(rig):
    a, b = rig.running("ab")
    alice, bob = a.agent("alice"), b.agent("bob")
    past = many(alice, 300)
    bob.interests.add(MIGRATIONS)
    rig.join_all()
    wait_for("the catch-up", lambda: len(bob.memory.list(limit=1000)) == len(past))
    assert settled(b, bob) == []

    stop(b)
    missed = many(alice, 300)
    b.start()
    wait_for("the summary", lambda: len(pointers(bob)) > LATE_POINTERS)
    *single, summary = settled(b, bob)
    assert (len(single), summary["count"]) == (LATE_POINTERS, len(missed) - LATE_POINTERS)
    assert set(named(single)).isdisjoint(named(summary["matches"]))
    assert set(named(single + summary["matches"])) < set(missed)

    live = alice.memory.store(FAILED)
    wait_for("the live one", lambda: pointers(bob)[-1].get("memory_id") == live.id)


def test_an_import_ends_in_a_summary_and_a_stop_sends_the_last(rig):
    [node] = rig.running("a")
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add(MIGRATIONS)
    many(alice, LIVE_POINTERS + 20)
    wait_for("the summary", lambda: len(pointers(bob)) > LIVE_POINTERS)
    many(alice, 3)
    assert len(settled(node, bob)) == LIVE_POINTERS + 1
    stop(node)
    node.start()
    assert [each["count"] for each in pointers(bob)[LIVE_POINTERS:]] == [20, 3]


def test_a_paraphrase_matches_by_meaning(rig, model_folder):  # noqa: F811
    [node] = rig.running("a", recall_model=RECALL_MODEL)
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add("running out of disk space")
    alice.memory.store("The team lunch moves to Thursday.")
    stored = alice.memory.store("The storage volume on the build server is 98% full.")
    [pointer] = settled(node, bob)
    assert (pointer["memory_id"], pointer["mode"]) == (stored.id, "hybrid")


def test_over_rest_and_mcp(rig):
    [node] = serving(rig, ["a"])
    key = api_key(node, "bob")
    with rest(node, key) as http, over_http(node, key) as mcp:
        added = body_of(http.post("/interests", json={"text": MIGRATIONS, "tags": ["db"]}), 201)
        other = mcp.call("interest_add", text="flaky tests", namespace="ci/**")
        assert [each["id"] for each in mcp.call("interest_list")["interests"]] == [
            added["id"],
            other["id"],
        ]
        stored = node.agent("alice").memory.store(FAILED, tags=["db"])
        assert mcp.call("wait")["messages"][0]["context_refs"] == [f"memory:{stored.id}"]
        assert body_of(http.delete(f"/interests/{other['id']}"))["removed"]
        mcp.call("interest_remove", id=added["id"])
        assert body_of(http.get("/interests")) == {"interests": [], "count": 0}
        refusal(http.delete(f"/interests/{added['id']}"), 404, "not_found")


def test_bad_interests_are_refused(node, bob):
    for words, cause in (
        ([" "], "needs its text"),
        (["is it so?"], "no word"),
        (["x" * 1025], "limit is 1024"),
        (["tests", "--namespace", "a/*/b"], "not a pattern"),
        (["tests", "--threshold", "nan"], "threshold"),
        (["\udcff tests"], "UTF-8"),
    ):
        assert cause in refused(node, "interest", "add", *words, *acting(bob))
    for number in range(limits.AGENT_INTERESTS):
        bob.interests.add(f"topic{number}", namespace=bob.agent_id)
    assert "Remove some" in refused(node, "interest", "add", "more tests", *acting(bob))
