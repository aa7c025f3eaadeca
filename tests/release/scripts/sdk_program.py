"""A program that uses the installed Python SDK on a node: give its home, URL and operator key."""

import asyncio
import sys
import uuid

from meshnode import AsyncClient, AsyncWakeListener, Client, MeshnodeError, WakeListener

PATIENCE_S = 30
TEXT = "a <b> \0\r\n記憶 🦊"


def code_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except MeshnodeError as error:
        return error.code


def next_wake(wakes):
    while (wake := wakes.wait(PATIENCE_S)).reason == "welcome":
        pass
    return wake


def use_mail(alice, bob, way):
    with WakeListener(bob.agent_id, **way) as wakes:
        receipt = alice.notify(bob.agent_id, TEXT, title="T", priority="high", dedupe_key="once")
        assert receipt.quorum_met and next_wake(wakes).inbox_row_id == receipt.id
    assert alice.notify(bob.agent_id, TEXT, title="T", priority="high", dedupe_key="once").duplicate
    assert bob.wait_for_turn(PATIENCE_S)
    message = next(bob.messages())
    assert (message.sender, message.payload, message.priority) == (alice.agent_id, TEXT, "high")
    assert bob.ack(message) == 1

    asked = alice.ask(bob.agent_id, "Ready?", timeout_s=0.01)
    bob.notify(None, "Yes.", reply_to=asked.receipt.id)
    again = {"dedupe_key": asked.receipt.dedupe_key, "timeout_s": PATIENCE_S}
    reply = alice.ask(bob.agent_id, "Ready?", **again).reply
    assert reply.payload == "Yes."
    assert [each.conversation_id for each in alice.threads()] == [reply.conversation_id]
    assert [each.payload for each in alice.thread(reply.conversation_id)] == ["Ready?", "Yes."]

    bob.set_state("active", session_id="s1")
    assert {each.agent_id: each.state for each in alice.agents()}[bob.agent_id] == "active"
    assert code_of(alice.notify, "nobody", "Hello.") == "not_found"


def use_memory(alice, bob, namespace):
    interest = bob.interests.add("database migrations", namespace=namespace)
    assert bob.interests.list() == [interest]
    stored = alice.memory.store("The database migrations failed.", namespace=namespace, tags=["a"])
    [pointer] = bob.inbox(wait_s=PATIENCE_S)
    assert list(pointer.context_refs) == [f"memory:{stored.id}"]
    assert bob.interests.remove(interest.id) == interest

    bob.memory.update(stored.id, title="Orders", if_version=stored.version)
    assert code_of(alice.memory.delete, stored.id, if_version=stored.version) == "stale"
    assert alice.memory.get(stored.id).title == "Orders"
    assert [each.title for each in alice.memory.history(stored.id)] == ["Orders", ""]
    for find in (alice.memory.search, alice.memory.recall):
        assert [each.id for each in find("migrations", namespace=namespace)] == [stored.id]
    alice.memory.delete(stored.id)
    [other] = alice.memory.store_many([{"content": TEXT, "namespace": namespace}])
    listed = alice.memory.list(namespace=namespace)
    assert [(each.id, each.content) for each in listed] == [(other.id, TEXT)]
    assert alice.memory.namespaces()[namespace] == 1


async def use_asyncio(agent_id, way):
    async with AsyncClient(agent_id, **way) as client, AsyncWakeListener(agent_id, **way) as wakes:
        receipts = await asyncio.gather(*(client.notify(agent_id, str(n)) for n in range(5)))
        async for wake in wakes:
            if wake.reason != "welcome":
                break
        page = await client.inbox()
        assert {each.id for each in page} == {each.id for each in receipts}
        assert await client.ack(page) == 5


home, url, key = sys.argv[1:]
for way in ({"home": home}, {"url": url, "api_key": key}):
    tag = uuid.uuid4().hex
    with Client(f"alice-{tag}", **way) as alice, Client(f"bob-{tag}", **way) as bob:
        alice.register()
        bob.register("test", namespaces=["team/**"])
        use_mail(alice, bob, way)
        use_memory(alice, bob, f"team/{tag}")
        asyncio.run(use_asyncio(alice.agent_id, way))
        if "home" in way:
            with WakeListener(bundle=alice.delegate(ttl_s=600), home=home) as wakes:
                sent = bob.notify(alice.agent_id, "For the bundle.")
                assert next_wake(wakes).inbox_row_id == sent.id
print("done")
