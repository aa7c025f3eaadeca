"""Interests, and the pointers that matching memories bring."""

import json
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from meshnode import MeshnodeError
from meshnode.features.interests.pointers import LATE_POINTERS, LIVE_POINTERS
from meshnode.features.memory.queries import IndexSource
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model import limits
from meshnode.model.interests import StoredInterest
from meshnode.node.config import RECALL_MODEL
from meshnode.record.ledger import Ledger
from meshnode.record.sqlite.database import read_only_uri
from meshnode.search.interests import InterestMatcher
from meshnode.search.protocol import Subscriber
from meshnode.search.relevance import RelevanceScorer
from tests.e2e.http.steps import api_key, body_of, patched_node, refusal, rest, serving
from tests.e2e.mcp.sessions import over_http
from tests.e2e.memory.test_recall import index_frozen, model_folder  # noqa: F401
from tests.e2e.rig import acting, ask, cli, next_wake, refused, stop, woken_until

MIGRATIONS = "database migration failures"
FAILED = "The database migration for orders failed on a lock timeout."


def pointers(agent):
    return [json.loads(each.payload) for each in agent.inbox(include_acked=True, limit=1000)]


def queued(node):
    with closing(sqlite3.connect(read_only_uri(node.home.store), uri=True)) as db:
        return db.execute("SELECT count(*) FROM unmatched").fetchone()[0]


def settled(node, agent):
    """The agent's pointers, once the node has matched all that it has."""
    wait_for("the queue", lambda: not queued(node))
    return pointers(agent)


def named(found):
    return [each["memory_id"] for each in found]


@pytest.mark.processes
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


@pytest.mark.processes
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


def test_a_memory_that_is_read_before_its_commit_is_announced_is_not_late(rig, monkeypatch):
    [node] = rig.running("a")
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add(MIGRATIONS)
    commit = Ledger.commit

    def commit_and_pause(*given):
        result = commit(*given)
        time.sleep(0.25)  # The matcher can read the queue meanwhile, and no watcher has run yet.
        return result

    monkeypatch.setattr(Ledger, "commit", commit_and_pause)
    stored = many(alice, LIVE_POINTERS)
    assert sorted(each.get("memory_id", "") for each in settled(node, bob)) == sorted(stored)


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


@pytest.mark.parametrize("ending", [stop, lambda node: node.kill()], ids=["stopped", "killed"])
@pytest.mark.processes
def test_a_bulk_ends_in_a_summary_and_a_restart_loses_none_of_the_next(rig, ending):
    [node] = rig.running("a")
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add(MIGRATIONS)
    stored = many(alice, LIVE_POINTERS + 20)
    wait_for("the summary", lambda: len(pointers(bob)) > LIVE_POINTERS)
    stored += many(alice, LATE_POINTERS + 3)
    alice.memory.store("Lunch is at noon on Fridays.")
    wait_for("the matching", lambda: queued(node) <= LATE_POINTERS + 3)
    assert len(pointers(bob)) == LIVE_POINTERS + 1
    ending(node)
    node.start()
    wait_for("the rest", lambda: len(pointers(bob)) == LIVE_POINTERS + LATE_POINTERS + 2)
    found = settled(node, bob)
    assert [each["count"] for each in found if "count" in each] == [20, 3]
    told = [match for each in found for match in each.get("matches", [each])]
    assert sorted(named(told)) == sorted(stored)


# Every match goes to a summary, which is due while the home has the file `due`.
_SUMMARIES_ON_DEMAND = """
from meshnode.features.interests.pointers import PointerSender
PointerSender._is_within_rate = lambda *_: False
PointerSender.is_summary_due = property(
    lambda self: self.has_summaries and (self._context.home.path / "due").exists())
"""


@pytest.mark.processes
def test_a_summary_names_nothing_that_the_agent_has_lost_the_right_to(rig):
    node = patched_node(rig, "a", _SUMMARIES_ON_DEMAND)
    node.start()
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add(MIGRATIONS)
    kept = alice.memory.store(FAILED, namespace="open").id
    alice.memory.store(FAILED, namespace="secret")
    alice.memory.store("Lunch is at noon on Fridays.")
    wait_for("the matching", lambda: queued(node) == 2)
    bob.register(namespaces=["open"])
    (node.home.path / "due").touch()
    [summary] = wait_for("the summary", lambda: pointers(bob))
    assert (summary["count"], named(summary["matches"])) == (1, [kept])


_FAILING_SENDS = """
from meshnode.model.errors import StorageError
from meshnode.features.interests import pointers, service
service.RETRY_S = 0.001
send, left = pointers.PointerSender._send, list(range(pointers.LIVE_POINTERS))
async def failing(*given):
    if left:
        raise StorageError(f"The disk is full, {left.pop()}.")
    await send(*given)
pointers.PointerSender._send = failing
"""


@pytest.mark.processes
def test_sends_that_fail_use_up_no_allowance(rig):
    node = patched_node(rig, "a", _FAILING_SENDS)
    node.start()
    alice, bob = node.agent("alice"), node.agent("bob")
    bob.interests.add(MIGRATIONS)
    stored = many(alice, 10)
    wait_for("the pointers", lambda: pointers(bob))
    assert sorted(each.get("memory_id", "") for each in settled(node, bob)) == sorted(stored)


@pytest.mark.processes
def test_a_restored_node_repeats_no_pointer(rig, tmp_path, listen):
    patient = "from meshnode.features.interests import service\nservice.CATCH_UP_S = 600"
    a, b = rig.add("a"), patched_node(rig, "b", patient)
    rig.start([a, b])
    rig.enroll_all()
    rig.converge()
    alice, bob = a.agent("alice"), b.agent("bob")
    bob.interests.add(MIGRATIONS)
    cli(b, "backup", str(tmp_path / "backup"))
    for _ in range(30):  # so that the pointers lie deep in the log that is to be lost
        bob.notify("alice", "x" * limits.PAYLOAD_BYTES, timeout_s=PATIENCE_S)
    stored = many(alice, 30)
    wait_for("the pointers", lambda: len(pointers(bob)) == len(stored))
    bob.ack(all=True)
    rig.converge()
    b.kill()
    shutil.rmtree(b.home.path)
    cli(b, "restore", str(tmp_path / "backup"))
    stop(a)
    b.start()
    bob.memory.search("anything")  # the index process is up before the backlog comes
    listener = listen(b, bob)
    a.start()
    rig.converge()
    assert sorted(each.get("memory_id", "") for each in settled(b, bob)) == sorted(stored)
    last = alice.notify("bob", "the end")
    assert woken_until(listener, last) == [last.id]


def test_a_memory_that_is_held_matches_once_it_is_admitted(rig):
    a, b = rig.running("ab")
    a.enroll(b)
    b.enroll(a, senders="carol")
    alice, bob = a.agent("alice"), b.agent("bob")
    bob.interests.add(MIGRATIONS)
    stored = alice.memory.store(FAILED, timeout_s=PATIENCE_S)
    assert stored.refused_by and settled(b, bob) == []
    for senders in ("*", "carol", "*"):
        cli(b, "peer", "allow", "a", "--senders", senders)
        wait_for("the pointer", lambda: pointers(bob))
    assert named(settled(b, bob)) == [stored.id]


@pytest.mark.processes
def test_a_full_node_drops_the_interests_of_revoked_agents(rig):
    node = patched_node(rig, "a", "from meshnode.model import limits\nlimits.INTERESTS = 2")
    node.start()
    alice, bob = node.agent("alice"), node.agent("bob")
    alice.interests.add(MIGRATIONS)
    bob.interests.add(MIGRATIONS)
    assert "revoke the keys" in refused(node, "interest", "add", "flaky tests", *acting(bob))
    cli(node, "agents", "revoke-key", *acting(alice))
    bob.interests.add("flaky tests")
    assert len(bob.interests.list()) == 2


def test_a_memory_that_cannot_be_scored_is_passed_over(rig, monkeypatch):
    [node] = rig.running("a")
    alice = node.agent("alice")
    bad, good = (alice.memory.store(FAILED, title=title).id for title in ("bad", "good"))
    scores = RelevanceScorer.scores
    monkeypatch.setattr(
        RelevanceScorer, "scores", lambda *given: scores(*given) * {"good": 1}[given[2]]
    )
    subscriber = Subscriber(
        "bob", ["**"], [StoredInterest("1", "bob", MIGRATIONS, "**", [], None, 0)]
    )
    matcher = InterestMatcher(IndexSource(node.home.store), None)
    assert matcher.match([subscriber], [(bad, True)]) == (1, [])
    assert [each.memory_id for each in matcher.match([subscriber], [(good, True)])[1]] == [good]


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
        listed = mcp.call("interest_list")["interests"]
        assert {each["id"] for each in listed} == {added["id"], other["id"]}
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
