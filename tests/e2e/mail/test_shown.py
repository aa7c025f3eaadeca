"""Reading mail costs no commit of its own, and a waiting read is answered from the commit."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from meshnode.features.mail import reader, shown
from meshnode.features.mail.queries.inbox import InboxQueries
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.concurrency import until
from meshnode.record.sqlite.database import read_only_uri
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED, ACK_STATUS_READ, ACK_STATUS_SHOWN
from tests.e2e.rig import arrived, ask, payloads, send_many, stop

HOUR_S = 3600


@pytest.fixture
def no_timer(monkeypatch):
    """Marks then reach the store only with another write."""
    monkeypatch.setattr(shown, "AWAIT_BATCH_S", HOUR_S)


@pytest.fixture
def hosts(rig):
    return rig.enrolled(["a", "b"])


def rows(node, sql, *parameters):
    with closing(sqlite3.connect(read_only_uri(node.home.store), uri=True)) as db:
        return db.execute(sql, parameters).fetchall()


def stored_acks(node, receipt):
    sql = "SELECT status FROM acks WHERE id = ? ORDER BY entry"
    return [status for (status,) in rows(node, sql, bytes.fromhex(receipt.id))]


def shown_to(recipient, sender):
    receipt = sender.notify(recipient.agent_id, "hello")
    assert payloads(recipient.inbox(wait_s=PATIENCE_S)) == ["hello"]
    return receipt


def wait_skips_older_mail(recipient, sender):
    """A wait starts its page at the first message that has not been shown."""
    arrived(recipient, sender.notify(recipient.agent_id, "later"))
    return payloads(recipient.inbox(wait_s=PATIENCE_S, peek=True)) == ["later"]


def test_mail_that_is_read_and_acked_costs_its_recipient_one_entry(no_timer, hosts, alice, bob):
    receipt = shown_to(bob, alice)
    bob.ack(receipt.id)
    assert stored_acks(hosts[1], receipt) == [ACK_STATUS_READ]


def test_a_mark_counts_before_it_is_stored(no_timer, hosts, alice, bob):
    receipt = shown_to(bob, alice)
    assert wait_skips_older_mail(bob, alice)
    assert ask(hosts[0], "trace", receipt.id)["state"] == "shown"
    assert stored_acks(hosts[1], receipt) == []


def test_a_mark_rides_with_the_next_batch(no_timer, monkeypatch, hosts, alice, bob):
    monkeypatch.setattr(shown, "AWAIT_ACK_S", 0)
    receipt = shown_to(bob, alice)
    [(before,)] = rows(hosts[1], "SELECT count(*) FROM seals")
    bob.notify(alice.agent_id, "about something else")
    assert stored_acks(hosts[1], receipt) == [ACK_STATUS_SHOWN]
    assert rows(hosts[1], "SELECT count(*) FROM seals")[0][0] <= before + 1


def test_an_idle_node_stores_a_mark_by_itself(monkeypatch, hosts, alice, bob):
    monkeypatch.setattr(shown, "AWAIT_BATCH_S", 0.05)
    receipt = shown_to(bob, alice)
    wait_for("the mark on the other node", lambda: stored_acks(hosts[0], receipt))


def test_a_clean_stop_stores_the_marks(no_timer, hosts, alice, bob):
    receipt = shown_to(bob, alice)
    stop(hosts[1])
    assert stored_acks(hosts[1], receipt) == [ACK_STATUS_SHOWN]


def test_deferred_mail_stays_shown(no_timer, hosts, alice, bob):
    receipt = shown_to(bob, alice)
    bob.ack(receipt.id, status="deferred")
    assert stored_acks(hosts[1], receipt) == [ACK_STATUS_SHOWN, ACK_STATUS_DEFERRED]
    assert wait_skips_older_mail(bob, alice)


@pytest.mark.processes
def test_a_crash_after_a_read_loses_no_mail(rig, hosts, alice, bob):
    shown_to(bob, alice)
    hosts[1].kill()
    rig.start([hosts[1]])
    assert payloads(bob.inbox()) == ["hello"]


@pytest.fixture
def waiting(monkeypatch):
    """Starts a read, and returns its future once it waits. It must then need no query."""
    waits = []

    async def wait(event, original=reader._NextMail.wait):
        waits.append(event)
        await original(event)

    def start(agent, **options):
        future = pool.submit(agent.inbox, wait_s=PATIENCE_S, **options)
        wait_for("the read to wait", lambda: waits)
        return future

    monkeypatch.setattr(reader._NextMail, "wait", wait)
    with ThreadPoolExecutor(1) as pool:
        yield start


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"title": "T", "priority": "urgent", "interrupt_policy": "wake", "ttl_s": HOUR_S},
        {"conversation_id": "c", "correlation_id": "r", "context_refs": ["a", "b"]},
    ],
)
def test_a_waiting_read_gets_the_page_of_a_query_without_one(
    hosts, alice, bob, waiting, monkeypatch, options
):
    read = waiting(bob, peek=True)
    with monkeypatch.context() as patches:
        patches.setattr(InboxQueries, "page", None)
        alice.notify(bob.agent_id, "hello", **options)
        page = read.result(PATIENCE_S)
    assert payloads(page) == ["hello"]
    assert page == bob.inbox(peek=True)


def test_a_waiting_read_keeps_to_its_limit_and_its_cursor_skips_nothing(hosts, alice, bob, waiting):
    read = waiting(bob, limit=2)
    last = send_many(hosts[0], alice, bob, 40)[-1]
    first = read.result(PATIENCE_S)
    arrived(bob, last)
    assert len(first) <= 2
    rest = bob.inbox(after=first.next_cursor)
    assert payloads(first) + payloads(rest) == [str(number) for number in range(40)]


def test_a_waiting_read_keeps_to_its_conversation(hosts, alice, bob, waiting):
    read = waiting(bob, conversation_id="wanted")
    arrived(bob, alice.notify(bob.agent_id, "other", conversation_id="other"))
    alice.notify(bob.agent_id, "this", conversation_id="wanted")
    assert payloads(read.result(PATIENCE_S)) == ["this"]


def test_mail_that_comes_before_a_woken_read_resumes_ends_its_wait(hosts, alice, bob, monkeypatch):
    steps = []

    async def resume_late(event):
        steps.append("waiting")
        await asyncio.Event.wait(event)
        await until(lambda: "both have come" in steps, PATIENCE_S)

    monkeypatch.setattr(reader._NextMail, "wait", resume_late)
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(bob.inbox, conversation_id="wanted", wait_s=2 * PATIENCE_S)
        wait_for("the read to wait", lambda: steps)
        for conversation in ("other", "wanted"):
            alice.notify(bob.agent_id, conversation, conversation_id=conversation)
        steps.append("both have come")
        assert payloads(read.result(PATIENCE_S)) == ["wanted"]
