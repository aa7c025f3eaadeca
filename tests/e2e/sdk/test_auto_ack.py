"""`messages(auto_ack=True)`, with both clients, on the socket and over HTTP."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from meshnode import AsyncClient, Client, MeshnodeError, UnavailableError
from meshnode.client.aio import acker as async_acker
from meshnode.client.sync import acker as sync_acker
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import StorageError
from tests.e2e.http.steps import api_key, revoke, url_of
from tests.e2e.rig import run, send_many, unread
from tests.e2e.sdk.network import Relay

pytestmark = pytest.mark.processes


class Reader:
    """Steps through a loop. Between two steps, the handler of the last message is blocked."""

    def __init__(self, client, start):
        self.client = client
        self.start = start
        """Starts a function of the client, and returns a future."""
        self.mail = client.messages(auto_ack=True)
        self.is_async = isinstance(client, AsyncClient)
        self.before_ack = lambda ids: None
        send = client._transport.call

        def call(request):
            if request.HasField("ack"):
                self.before_ack(request.ack.ids)
            return send(request)

        client._transport.call = call

    def call(self, use):
        return self.start(use).result(PATIENCE_S)

    def ask(self):
        return self.start(lambda _: anext(self.mail) if self.is_async else next(self.mail))

    def take(self, count=1):
        """Takes this many messages, and returns the last."""
        return [self.ask().result(PATIENCE_S) for _ in range(count)][-1]

    def leave(self):
        self.call(lambda _: self.mail.aclose() if self.is_async else self.mail.close())

    def fail_acks(self, error):
        """Makes each ack call raise, and returns the list of those that did."""
        failed = []

        def fail(ids):
            failed.append(ids)
            raise error

        self.before_ack = fail
        return failed

    def allow_acks(self):
        self.before_ack = lambda ids: None


@contextmanager
def reading(kind, *arguments, **options):
    client, loop = kind(*arguments, **options), asyncio.new_event_loop()

    async def awaited(use):
        return await use(client)

    def start(use):
        if kind is AsyncClient:
            return asyncio.run_coroutine_threadsafe(awaited(use), loop)
        return threads.submit(use, client)

    threads = ThreadPoolExecutor()
    running = threads.submit(loop.run_forever)
    reader = Reader(client, start)
    try:
        yield reader
        reader.leave()
        reader.call(lambda client: client.close())
        assert not asyncio.all_tasks(loop)
        assert "meshnode" not in [thread.name for thread in threading.enumerate()]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        running.result()
        loop.close()
        threads.shutdown(wait=False)


@pytest.fixture(scope="module")
def node(shared_rig):
    return shared_rig.running(["solo"], http_listen=shared_rig.free_address())[0]


@pytest.fixture(params=[Client, AsyncClient])
def kind(request):
    return request.param


@pytest.fixture
def local(kind, node, bob):
    with reading(kind, bob.agent_id, home=node.home.path) as reader:
        yield reader


@pytest.fixture(params=["socket", "http"])
def reader(request, kind, node, bob):
    way = {"home": node.home.path}
    if request.param == "http":
        way = {"url": url_of(node), "api_key": api_key(node, bob.agent_id)}
    with reading(kind, bob.agent_id, **way) as reader:
        yield reader


@pytest.fixture
def three(node, alice, bob):
    return send_many(node, alice, bob, 3)


@pytest.fixture
def set_limit(monkeypatch):
    def set_(name, value):
        for module in (async_acker, sync_acker):
            monkeypatch.setattr(module, name, value)

    return set_


def wait_for_unread(agent, expected):
    wait_for(f"only {expected} to be unread", lambda: unread(agent) == expected)


def test_acks_are_stored_while_a_handler_or_the_loop_waits(reader, three, alice, bob):
    reader.take(2)
    wait_for_unread(bob, ["1", "2"])
    reader.take()
    waiting = reader.ask()
    wait_for_unread(bob, [])
    alice.notify(bob.agent_id, "live")
    assert waiting.result(PATIENCE_S).payload == "live"


def test_a_backlog_of_many_pages_comes_once_and_in_order(reader, node, alice, bob):
    send_many(node, alice, bob, 600)
    assert [reader.take().payload for _ in range(600)] == list(map(str, range(600)))
    reader.leave()
    assert unread(bob) == ["599"]


def test_the_end_of_the_loop_stores_all_acks_but_the_last(reader, three, bob):
    reader.take(3)
    reader.leave()
    assert unread(bob) == ["2"]


def test_closing_the_client_stores_the_acks_of_an_open_loop(reader, three, bob):
    reader.take(3)
    reader.call(lambda client: client.close())
    assert unread(bob) == ["2"]


def test_a_second_loop_does_not_repeat_what_an_open_one_has_handled(local, three):
    local.take(3)
    first, local.mail = local.mail, local.client.messages(auto_ack=True)
    assert local.take().payload == "2"
    local.leave()
    local.mail = first


PROGRAM = """
import asyncio, os, signal, sys
from meshnode import AsyncClient, Client

def stop(message):
    return message.payload == "2"

client = {kind}(sys.argv[1], home=sys.argv[2])
{code}
"""
ENDINGS = {
    "break": "for m in client.messages(auto_ack=True):\n if stop(m): break\nos._exit(0)",
    "exception": """
try:
    with client:
        for m in (mail := client.messages(auto_ack=True)): 1 / (not stop(m))
except ZeroDivisionError: os._exit(0)""",
    "exit": "for m in (mail := client.messages(auto_ack=True)):\n if stop(m): sys.exit()",
    "async break": """
async def main():
    async with client:
        async for m in client.messages(auto_ack=True):
            if stop(m): break
    assert asyncio.all_tasks() == {asyncio.current_task()}
asyncio.run(main())""",
    "async exit": """
async def main():
    async for m in client.messages(auto_ack=True):
        if stop(m): break
asyncio.run(main())""",
    "async cancellation": """
async def main():
    async with client:
        async for m in client.messages(auto_ack=True):
            if stop(m):
                asyncio.current_task().cancel()
                await asyncio.Event().wait()
try: asyncio.run(main())
except asyncio.CancelledError: pass""",
}


def program(node, agent, code):
    text = PROGRAM.format(kind="AsyncClient" if "async" in code else "Client", code=code)
    return [sys.executable, "-c", text, agent.agent_id, node.home.path]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_ends_acks_what_it_has_handled(ending, node, three, bob):
    assert run(program(node, bob, ENDINGS[ending])).err == ""
    assert unread(bob) == ["2"]


def test_a_killed_program_gets_its_last_message_again(node, three, bob):
    code = "for m in client.messages(auto_ack=True):\n if m.payload == '1': signal.pause()"
    with subprocess.Popen(program(node, bob, code)) as process:
        try:
            wait_for_unread(bob, ["1", "2"])
        finally:
            process.send_signal(signal.SIGKILL)
    assert unread(bob) == ["1", "2"]


def test_a_restart_loses_no_ack_and_repeats_no_mail(reader, node, three, alice, bob):
    reader.take()
    node.kill()
    tried = threading.Event()
    reader.before_ack = lambda ids: tried.set()
    reader.take(2)
    waiting = reader.ask()
    assert tried.wait(PATIENCE_S)
    node.start()
    wait_for_unread(bob, [])
    alice.notify(bob.agent_id, "live")
    assert waiting.result(PATIENCE_S).payload == "live"


def test_an_ack_whose_answer_is_lost_is_sent_again(kind, node, three, bob):
    with (
        Relay(node) as relay,
        reading(kind, url=relay.url, api_key=api_key(node, bob.agent_id)) as reader,
    ):
        reader.take()
        relay.answers_to_lose = 3
        reader.take()
        wait_for("three lost answers", lambda: not relay.answers_to_lose)
        assert reader.take().payload == "2"
    assert unread(bob) == ["2"]


def test_an_unknown_id_does_not_block_the_others(local, node, alice, bob):
    lost = bytes.fromhex(send_many(node, alice, bob, 6)[2].id)

    def rename(ids):
        ids[:] = [bytes(20) if each == lost else each for each in ids]

    local.before_ack = rename
    local.take(6)
    local.leave()
    assert unread(bob) == ["2", "5"]


def test_a_revoked_key_is_raised_from_the_loop(kind, node, three, bob, caplog):
    key = api_key(node, bob.agent_id)
    with reading(kind, url=url_of(node), api_key=key) as reader:
        reader.take()
        revoke(node, key)
        with pytest.raises(MeshnodeError) as refusal:
            reader.take(3)
    assert refusal.value.code == "denied"
    assert "may come again" in caplog.text
    assert unread(bob) == ["0", "1", "2"]


def test_a_failed_ack_is_raised_from_a_loop_that_waits_for_mail(local, alice, bob):
    alice.notify(bob.agent_id, "one")
    local.fail_acks(StorageError("The disk is full."))
    with pytest.raises(StorageError):
        local.take(2)


def test_the_loop_takes_no_mail_while_too_many_acks_are_due(local, three, alice, bob, set_limit):
    set_limit("MOST_DUE", 3)
    failed = local.fail_acks(UnavailableError())
    local.take(3)
    alice.notify(bob.agent_id, "live")
    waiting, before = local.ask(), len(failed)
    wait_for("more attempts", lambda: len(failed) > before + 3)
    assert not waiting.done()
    local.allow_acks()
    assert waiting.result(PATIENCE_S).payload == "live"


def test_the_end_of_the_loop_gives_up_on_a_node_that_is_away(local, three, bob, set_limit, caplog):
    set_limit("FINISH_S", 0.1)
    local.fail_acks(UnavailableError())
    local.take(3)
    local.leave()
    assert "The acks of 2 handled messages failed" in caplog.text
    assert unread(bob) == ["0", "1", "2"]


def test_deferred_and_replied_mail_keeps_its_status(reader, node, alice, bob):
    send_many(node, alice, bob, 4)
    deferred = reader.take()
    reader.call(lambda client: client.ack(deferred, status="deferred"))
    replied = reader.take()
    reader.call(lambda client: client.notify(None, "yes", reply_to=replied.id))
    reader.take()
    reader.call(lambda client: client.ack(deferred, status="deferred"))  # not the current one
    reader.take()
    reader.leave()
    statuses = [message.ack_status for message in bob.inbox(include_acked=True)]
    assert statuses == ["deferred", "replied", "read", None]


def test_deferring_all_mail_covers_the_current_message(local, three, bob):
    local.take()
    local.call(lambda client: client.ack(all=True, status="deferred"))
    local.take(2)
    local.leave()
    assert unread(bob) == ["0", "2"]


@pytest.fixture
def acker(bob):
    acker = sync_acker.Acker(bob._transport)
    acker._background.start = lambda: None
    return acker


def test_a_conflict_is_acked_only_after_its_last_message(acker, three, bob):
    page = bob.inbox()
    first, other, _ = page
    first = replace(first, conflict=True)
    twin = replace(first, payload="twin")

    def due_at_each(messages, has_more):
        mail = acker.track(replace(page, messages=messages, has_more=has_more), frozenset())
        return [list(acker.due) for _ in mail]

    assert due_at_each((first, twin, other), False) == [[], [], [first.id]]
    acker.due.clear()
    assert due_at_each((first,), True) + due_at_each((twin,), True) == [[], []]
    assert due_at_each((other,), False) == [[]]
    assert list(acker.due) == [other.id, first.id]


def test_a_page_that_starts_again_repeats_no_handled_mail(acker, three, bob):
    mail = acker.track(bob.inbox(), frozenset([three[0].id]))
    assert [message.payload for message in mail] == ["1", "2"]
