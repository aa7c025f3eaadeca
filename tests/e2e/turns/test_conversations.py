"""`ask` and `threads`."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshnode import AsyncClient
from meshnode.lab.mesh import PATIENCE_S
from tests.e2e.rig import acting, ask, cli, payloads, refused, send_many
from tests.e2e.turns.test_attention import notice


@pytest.mark.processes
def test_ask_gets_its_own_reply_from_another_host(rig):
    a, b = rig.enrolled("ab")
    alice, bob = a.agent("alice"), b.agent("bob")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(cli, a, "ask", *acting(alice), "--to", "bob", "--payload", "2+2?")
        [question] = bob.inbox(wait_s=PATIENCE_S)
        bob.notify("alice", "aside", conversation_id=question.conversation_id)
        a.kill()
        bob.notify(None, "4", reply_to=question.id)
        a.start()
        answered = asking.result()
    assert (answered.out, question.requires_reply) == ("4\n", True)
    assert [each.ack_status for each in bob.inbox(id=question.id)] == ["replied"]
    assert alice.wait_for_turn(PATIENCE_S)
    assert payloads(alice.inbox()) == ["aside"]


def test_after_a_timeout_it_asks_again_without_resending(node, alice, bob):
    words = ("ask", *acting(alice), "--to", bob.agent_id, "--payload", "there?")
    silence = cli(node, *words, "--timeout", "0.1", "--json", status=1)
    assert (silence.json["reply"], silence.json["code"]) == (None, "timeout")
    [question] = bob.inbox()
    bob.notify(None, "yes", reply_to=question.id)
    answer = ask(node, *words, *re.search(r"--dedupe-key \S+", silence.err)[0].split())
    assert (answer["reply"]["payload"], answer["receipt"]["duplicate"]) == ("yes", True)
    assert len(bob.inbox(include_acked=True)) == 1
    assert alice.inbox().unread_count == 0


def test_questions_in_one_conversation_each_get_their_reply(node, alice, bob):
    async def main():
        async with (
            AsyncClient(alice.agent_id, home=node.home.path) as asker,
            AsyncClient(bob.agent_id, home=node.home.path) as answerer,
            asyncio.TaskGroup() as tasks,
        ):
            for _ in range(60):
                await answerer.notify(alice.agent_id, "earlier", conversation_id="sums")
            asked = [
                tasks.create_task(asker.ask(bob.agent_id, str(number), conversation_id="sums"))
                for number in range(3)
            ]
            mail = answerer.messages()
            for question in reversed([await anext(mail) for _ in asked]):
                await answerer.notify(None, question.payload * 2, reply_to=question.id)
        return [each.result().reply.payload for each in asked]

    assert asyncio.run(main()) == ["00", "11", "22"]


def test_threads_list_the_latest_first_and_show_both_sides(node, alice, bob, new_agent):
    carol = new_agent(node, "carol")
    review = alice.notify(bob.agent_id, "please", title="Review")
    alice.notify(bob.agent_id, "lunch?", conversation_id="lunch")
    lone = carol.notify(bob.agent_id, "hello", title="\x1b[2J")
    reply = bob.notify(None, "two remarks", reply_to=review.id)
    alice.notify(carol.agent_id, "not for bob", conversation_id=review.id)
    alice.notify(None, "fixed", reply_to=reply.id, title="Again")

    first = ask(node, "threads", *acting(bob), "--limit", "2")
    rows = [(t["conversation_id"], t["received"], t["unread_count"]) for t in first["threads"]]
    assert rows == [(review.id, 2, 1), (lone.id, 1, 1)]
    rest = bob.threads(after=first["next_cursor"])
    assert ([each.conversation_id for each in rest], rest.has_more) == (["lunch"], False)
    assert "\x1b" not in cli(node, "threads", *acting(bob)).out

    page = bob.thread(review.id, limit=2)
    assert [(each.to, each.payload) for each in page] == [
        (bob.agent_id, "please"),
        (alice.agent_id, "two remarks"),
    ]
    assert payloads(bob.thread(review.id, after=page.next_cursor)) == ["fixed"]
    assert payloads(carol.thread(review.id)) == ["not for bob"]
    assert "no mail in conversation" in refused(node, "threads", "lunch", *acting(carol))
    assert "not a cursor" in refused(node, "threads", *acting(bob), "--after", page.next_cursor)
    assert bob.wait_for_turn(0)


def test_only_the_agent_that_was_asked_can_answer(node, alice, bob, new_agent):
    eve = new_agent(node, "eve")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(alice.ask, bob.agent_id, "deploy?", timeout_s=PATIENCE_S)
        [question] = bob.inbox(wait_s=PATIENCE_S)
        eve.notify(alice.agent_id, "yes", conversation_id=question.id, correlation_id=question.id)
        bob.notify(None, "no", reply_to=question.id)
    assert asking.result().reply.payload == "no"


def test_a_backlog_is_counted_and_listed_like_a_few(node, alice, bob):
    alice.notify(bob.agent_id, "old", conversation_id="old")
    alice.notify(bob.agent_id, "start", conversation_id="long")
    ids = [receipt.id for receipt in send_many(node, alice, bob, 2500)]
    alice.notify(bob.agent_id, "end", conversation_id="long", interrupt_policy="queue")
    bob.inbox(limit=7)
    bob.ack(ids[-3:])
    waiting = notice(bob, "WORKER", peek=True)
    assert (waiting.due, waiting.unshown_count, waiting.unread_count) == (True, 2493, 2500)

    pages = [bob.threads(limit=1000)]
    while pages[-1].has_more:
        pages.append(bob.threads(limit=1000, after=pages[-1].next_cursor))
    listed = [each.conversation_id for page in pages for each in page]
    assert listed == ["long", *reversed(ids), "old"]
