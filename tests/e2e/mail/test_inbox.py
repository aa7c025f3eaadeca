"""`inbox` and `ack`: pages, cursors and waits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode.lab.mesh import PATIENCE_S
from tests.e2e.rig import acting, ask, cli, payloads, refused, send_many

pytestmark = pytest.mark.processes


@pytest.fixture
def inbox(node, bob):
    return lambda *words: ask(node, "inbox", *acting(bob), *words)


@pytest.fixture
def ack(node, bob):
    return lambda *words: ask(node, "ack", *acting(bob), *words)


def texts(page):
    return [message["payload"] for message in page["messages"]]


def test_acking_the_newest_50_of_60_leaves_the_oldest_10(node, alice, bob, inbox, ack):
    send_many(node, alice, bob, 60)
    newest = inbox("--newest")
    assert (newest["count"], newest["unread_count"], newest["has_more"]) == (50, 60, True)
    assert ack(*(message["id"] for message in newest["messages"]))["count"] == 50
    rest = inbox("--unread-only")
    assert (texts(rest), rest["has_more"]) == (list("0123456789"), False)
    assert inbox("--all", "--limit", "1000")["count"] == 60


def test_cursors_page_through_and_ack_what_was_read(node, alice, bob, inbox, ack):
    send_many(node, alice, bob, 5)
    cursor = cli(node, "inbox", *acting(bob), "--limit", "2").out.split()[-1]
    second = inbox("--after", cursor, "--limit", "2")
    assert texts(second) == ["2", "3"]
    assert ack("--through", second["next_cursor"]) == {
        "count": 4,
        "status": "read",
        "unread_count": 1,
    }
    assert payloads(bob.inbox()) == ["4"]


def test_a_newest_first_cursor_goes_backwards_and_cannot_ack(node, alice, bob):
    send_many(node, alice, bob, 3)
    cursor = bob.inbox(newest=True, limit=1).next_cursor
    assert payloads(bob.inbox(newest=True, after=cursor)) == ["1", "0"]
    assert "did not show. Ack by id" in refused(node, "ack", *acting(bob), "--through", cursor)


def test_a_foreign_cursor_restarts_a_read_and_is_refused_for_an_ack(node, alice, bob):
    send_many(node, alice, bob, 2)
    foreign = alice.inbox().next_cursor
    ran = cli(node, "inbox", *acting(bob), "--after", foreign, "--json")
    assert texts(ran.json) == ["0", "1"]
    assert "starts from the beginning" in ran.err
    assert "nothing was acked" in refused(node, "ack", *acting(bob), "--through", foreign)


def test_a_wait_with_a_foreign_cursor_skips_no_mail_that_was_shown(node, alice, bob):
    alice.notify(bob.agent_id, "shown")
    bob.inbox()
    alice.notify(bob.agent_id, "new")
    page = bob.inbox(after=alice.inbox().next_cursor, wait_s=PATIENCE_S)
    assert payloads(page) == ["shown", "new"]


def test_one_message_or_one_conversation(alice, bob, inbox):
    first = alice.notify(bob.agent_id, "first")
    alice.notify(bob.agent_id, "aside")
    alice.notify(bob.agent_id, "second", conversation_id=first.id)
    assert texts(inbox("--conversation", first.id)) == ["first", "second"]
    bob.ack(first.id)
    assert texts(inbox("--id", first.id)) == ["first"]


def test_deferred_stays_unread_and_read_is_never_undone(alice, bob, ack):
    id_ = alice.notify(bob.agent_id, "hi").id
    assert ack(id_, "--status", "deferred")["unread_count"] == 1
    assert ack("--all", "--status", "replied")["unread_count"] == 0
    assert bob.ack(id_, status="deferred") == bob.ack(id_) == 0
    assert [(m.read, m.ack_status) for m in bob.inbox(id=id_)] == [(True, "replied")]


def test_one_unknown_id_acks_nothing(node, alice, bob):
    id_ = alice.notify(bob.agent_id, "hi").id
    assert "nothing was acked" in refused(node, "ack", *acting(bob), id_, "0" * 40)
    assert bob.inbox().unread_count == 1


def test_a_wait_starts_at_the_first_message_not_shown(alice, bob, inbox):
    alice.notify(bob.agent_id, "shown")
    bob.inbox()
    alice.notify(bob.agent_id, "peeked at")
    assert texts(inbox("--peek")) == ["shown", "peeked at"]
    assert texts(inbox("--wait")) == ["peeked at"]
    assert texts(inbox("--wait", "--timeout", "0.1")) == ["shown", "peeked at"]


def test_a_wait_passes_over_5000_shown_messages(node, alice, bob):
    send_many(node, alice, bob, 5000)
    page = bob.inbox(limit=1000)
    while page.has_more:
        page = bob.inbox(limit=1000, after=page.next_cursor)
    assert payloads(bob.inbox(wait_s=0.1, limit=1)) == ["0"]  # it timed out
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(bob.inbox, wait_s=PATIENCE_S)
        alice.notify(bob.agent_id, "new")
        assert payloads(waiting.result()) == ["new"]
    assert bob.ack(all=True) == 5001


def test_large_messages_are_paged_by_size(alice, bob):
    for _ in range(9):
        alice.notify(bob.agent_id, "x" * 2**20)
    first = bob.inbox()
    assert first.has_more
    assert first.count + bob.inbox(after=first.next_cursor).count == 9


def test_a_wait_rides_out_a_restart(shared_rig, node, alice, bob):
    waiting = shared_rig.stream(node, "inbox", *acting(bob), "--wait")
    cli(node, "down")
    node.start()
    alice.notify(bob.agent_id, "after the restart")
    assert texts(waiting.next()) == ["after the restart"]
    assert waiting.ended().status == 0
