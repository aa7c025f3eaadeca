"""The Python SDK, blocking and async, against a node that comes and goes."""

import asyncio
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, replace
from itertools import islice

import pytest

from meshnode import (
    AsyncClient,
    AsyncWakeListener,
    Client,
    MeshnodeError,
    Message,
    OutcomeUnknownError,
    Receipt,
    UnavailableError,
    Wake,
    WakeListener,
)
from meshnode.client import listener, requests
from meshnode.client.pipeline import FramedStream
from meshnode.ipc import unix
from meshnode.ipc.frames import frame
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import InvalidError
from meshnode.wire.v1.log_pb2 import Mail
from tests.e2e.rig import acting, cli, next_wake, payloads, send_many, woken_until

pytestmark = pytest.mark.processes


def test_messages_yields_the_backlog_and_then_live_mail(node, alice, bob, monkeypatch):
    monkeypatch.setenv("MESHNODE_HOME", str(node.home.path))
    send_many(node, alice, bob, 60)
    received = []
    with Client(bob.agent_id) as client:
        for message in islice(client.messages(), 61):
            received.append(message.payload)
            client.ack(message)
            if message.payload == "59":
                alice.notify(bob.agent_id, "live")
    assert received == [*map(str, range(60)), "live"]
    assert bob.inbox().unread_count == 0


def test_the_async_client_does_the_same(node, alice):
    async def main():
        async with AsyncClient("async", home=node.home.path) as client:
            await client.register("test")
            await client.set_state("active")
            [me] = [agent for agent in await client.agents() if agent.agent_id == "async"]
            assert (me.agent_type, me.nodes, me.state) == ("test", (node.name,), "active")
            async with AsyncWakeListener(bundle=await client.delegate()) as wakes:
                assert (await anext(wakes)).reason == "welcome"
                messages = client.messages()
                waiting = asyncio.ensure_future(anext(messages))
                receipt = await client.notify("async", "hi", title="t")
                wake = await anext(wakes)
                assert (wake.inbox_row_id, wake.decision) == (receipt.id, "inject_next_turn")
            assert [wake async for wake in wakes] == []
            assert await client.ack(await waiting) == 1
            assert await client.ack(await client.inbox()) == 0
            with pytest.raises(MeshnodeError, match="No agent nobody") as refusal:
                await client.notify("nobody", "hi")
            assert refusal.value.code == "not_found"

    asyncio.run(main())


def test_a_cancelled_wait_loses_nothing(node, alice, bob):
    async def main():
        async with (
            AsyncClient(bob.agent_id, home=node.home.path) as client,
            AsyncWakeListener(bob.agent_id, home=node.home.path) as wakes,
        ):
            await anext(wakes)
            for wait in (client.inbox(wait_s=PATIENCE_S), anext(wakes)):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(wait, 0.05)
            for text in ("one", "two"):
                receipt = await client.notify(bob.agent_id, text)
                assert (await anext(wakes)).inbox_row_id == receipt.id
            return await client.inbox(wait_s=PATIENCE_S)

    assert payloads(asyncio.run(main())) == ["one", "two"]


def test_closing_the_async_client_ends_its_waits(node, bob):
    async def main():
        async with AsyncClient(bob.agent_id, home=node.home.path) as client:
            waiting = asyncio.create_task(client.inbox(wait_s=10 * PATIENCE_S))
            await client.agents()
        with pytest.raises(UnavailableError, match="closed"):
            await asyncio.wait_for(waiting, PATIENCE_S)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_an_unclosed_async_client_works_in_the_next_event_loop(node, bob):
    client = AsyncClient(bob.agent_id, home=node.home.path)
    for text in ("one", "two"):
        asyncio.run(client.notify(bob.agent_id, text))
    asyncio.run(client.close())
    assert payloads(bob.inbox()) == ["one", "two"]


def test_a_subclass_sees_the_calls_that_send_and_ack(node, bob):
    """The MCP server overrides `_call` to retry while the node restarts."""
    seen = []

    class Recording(Client):
        def _call(self, request):
            seen.append(request)
            return super()._call(request)

    with Recording(bob.agent_id, home=node.home.path) as client:
        client.ack(client.notify(bob.agent_id, "hi").id)
    sent, acked = seen
    assert sent.HasField("notify")
    assert acked.HasField("ack")


def test_a_stream_that_nobody_reads_stops_taking_bytes_and_loses_none(tmp_path):
    sent = [Mail(payload=str(number) * 50_000) for number in range(40)]

    async def main():
        with unix.bind(tmp_path / "s") as door:
            door.listen()
            stream = await FramedStream.open(tmp_path / "s")
            _, writer = await asyncio.open_unix_connection(sock=door.accept()[0])
        writer.write(b"".join(map(frame, sent)))
        writer.close()
        async with asyncio.timeout(PATIENCE_S):
            while stream.transport.is_reading():
                await asyncio.sleep(0)
        assert stream.frames.buffered_bytes < 2**20
        assert [Mail.FromString(await stream.read_frame(PATIENCE_S)) for _ in sent] == sent
        with pytest.raises(ConnectionResetError):
            await stream.read_frame(PATIENCE_S)

    asyncio.run(main())


def test_results_are_plain_frozen_dataclasses(node, alice, bob, listen):
    wakes = listen(node, bob)
    wakes.wait()
    results = [alice.notify(bob.agent_id, "hi"), next_wake(wakes), *bob.inbox()]
    assert list(map(type, results)) == [Receipt, Wake, Message]
    for result in results:
        assert result == replace(result) == pickle.loads(pickle.dumps(result))
        with pytest.raises(FrozenInstanceError):
            result.sender = "someone else"


@pytest.mark.parametrize(
    "options",
    [
        {"payload": "🦊" * (2**18 + 1)},
        {"dedupe_key": ""},
        {"context_refs": ["x" * 10_000]},
        *({name: "x" * 10_000} for name in ("title", "conversation_id", "correlation_id")),
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_message_is_checked_before_it_is_sent(options):
    with pytest.raises(InvalidError):
        requests.notify("bob", **{"payload": "hi", **options})


def test_threads_share_a_client(alice, bob):
    with ThreadPoolExecutor(8) as threads:
        receipts = list(threads.map(lambda n: alice.notify(bob.agent_id, str(n)), range(100)))
    stored = {message.id: message.payload for message in bob.inbox(limit=100)}
    assert [stored[receipt.id] for receipt in receipts] == list(map(str, range(100)))


def test_every_listener_of_an_agent_gets_the_same_wake(node, alice, bob, listen):
    listeners = [listen(node, bob) for _ in range(3)]
    receipt = alice.notify(bob.agent_id, "hi")
    [wake] = {next_wake(each) for each in listeners}
    assert wake.inbox_row_id == receipt.id
    assert listeners[0].wait(0.01) is None


def test_a_listener_renews_its_delegation_unnoticed(node, alice, bob, listen, monkeypatch):
    monkeypatch.setattr(listener, "DELEGATION_S", 1.0)
    wakes = listen(node, bob)
    monkeypatch.setattr(listener, "DELEGATION_S", 3600.0)
    assert wakes.wait().reason == "welcome"
    with pytest.raises(MeshnodeError, match="expired"):
        next_wake(listen(node, bob, bundle=bob.delegate(1.0)))  # outlasts the first delegation
    receipt = alice.notify(bob.agent_id, "between two delegations")
    assert next_wake(wakes, skipping=()).inbox_row_id == receipt.id


def test_a_listener_and_a_client_follow_a_new_key(node, alice, bob, listen):
    wakes = listen(node, bob)
    bob.inbox()
    cli(node, "identity", "succeed", *acting(bob))
    receipt = alice.notify(bob.agent_id, "hi")
    assert woken_until(wakes, receipt) == [receipt.id]
    assert payloads(bob.inbox()) == ["hi"]


def test_after_a_restart_a_listener_gets_a_replay_or_a_gap(node, alice, bob, new_agent, listen):
    carol, dave = new_agent(node), new_agent(node)
    replayed, flooded, behind = (listen(node, agent) for agent in (bob, carol, dave))
    node.kill()
    with pytest.raises(UnavailableError, match="not running"):
        alice.notify(bob.agent_id, "lost")
    node.start()
    alice.notify(dave.agent_id, "known only to the last process")
    node.kill()
    node.start()
    acked, *missed = send_many(node, alice, bob, 3)
    bob.ack(acked.id)
    send_many(node, alice, carol, 300)

    assert woken_until(replayed, missed[-1]) == [receipt.id for receipt in missed]
    gaps = [next_wake(flooded), next_wake(behind)]
    assert [(gap.reason, gap.inbox_count) for gap in gaps] == [("gap", 300), ("gap", 1)]


def test_an_unknown_outcome_gives_the_key_for_a_safe_retry(node, alice, bob):
    async def main():
        async with AsyncClient(alice.agent_id, home=node.home.path) as client:
            await client.agents()
            node.process.send_signal(signal.SIGSTOP)
            sending = asyncio.create_task(client.notify(bob.agent_id, "once"))
            await asyncio.sleep(0)
            node.kill()
            with pytest.raises(OutcomeUnknownError) as unknown:
                await sending
            node.start()
            key = unknown.value.dedupe_key
            return key, await client.notify(bob.agent_id, "once", dedupe_key=key)

    key, receipt = asyncio.run(main())
    assert [(m.id, m.dedupe_key) for m in bob.inbox()] == [(receipt.id, key)]


def test_an_agent_is_idle_while_it_listens(node, bob):
    def state():
        return next(each.state for each in bob.agents() if each.agent_id == bob.agent_id)

    with WakeListener(bob.agent_id, home=node.home.path):
        assert state() == "idle"
    wait_for("it to go offline", lambda: state() == "offline")
