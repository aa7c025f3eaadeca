"""Scenarios in which a hub, a node, the network or a clock fails."""

import asyncio
import itertools
import signal
from datetime import datetime, timedelta
from functools import partial

from meshnode.gate.checks import Document, check, check_equal, measure, together, wait_until
from meshnode.gate.mesh import Mesh
from meshnode.gate.scenarios.scenario import check_missed, check_quorum, scenario, wait_memories

SKEW = timedelta(days=365)
_WRITERS = 8
_SENDS_BEFORE_CRASH = 100


@scenario("Without the hub, a poll still finds the mail.", has_fault=True)
async def hub_off(mesh: Mesh) -> None:
    sender, recipient, _ = mesh.agents
    await recipient.restart(hub=False)
    check_equal("the hub is off", await recipient.report("hub"), {"enabled": False}, fault=True)
    await recipient.cli("wake-hub", "--health", status=1)
    await mesh.settle()
    await recipient.call("listen", agent=recipient.agent, poll_s=1)
    sent = await sender.notify(recipient, "Found by polling.")
    check_quorum("the message", sent)
    poll = await recipient.call("next_wake", reason="backstop")
    check_equal("a listener's poll finds it", poll["inbox_count"], 1)
    read = [each["id"] for each in (await recipient.mcp("wait"))["messages"]]
    check_equal("the agent reads it", read, [sent["id"]])


@scenario("A write without peers says so, and arrives later.", has_fault=True)
async def quorum_miss(mesh: Mesh) -> None:
    sender, recipient, *_ = mesh.nodes
    await together(*(node.stop() for node in mesh.nodes[1:]))
    await wait_until(f"{sender.name} is alone", sender.linked, lambda up: not up, fault=True)
    send = partial(sender.notify, recipient, "Alone.", dedupe_key="alone")
    check_missed("the message", await send())
    memory = {"namespace": "gate/quorum-miss", "content": "Alone."}
    status, by_rest = await sender.rest("POST", "/memories", memory)
    check_equal("REST answers 202", status, 202)
    stored = {
        "REST": by_rest,
        "the SDK": await sender.sdk("memory.store", **memory),
        "MCP over HTTP": await sender.mcp_http("store", **memory),
    }
    for door, receipt in stored.items():
        check_missed(f"a memory through {door}", receipt)
    words = ("notify", "--agent-id", sender.agent, "--to", recipient.agent, "--payload", "Too.")
    check_missed("a send by the command line", typed := await sender.cli(*words, status=3))
    await together(*(node.start() for node in mesh.nodes[1:]))
    await wait_memories(
        mesh.nodes, memory["namespace"], {each["id"]: "Alone." for each in stored.values()}
    )
    await mesh.settle()
    await wait_until("both arrive with no resend", recipient.mail, lambda mail: len(mail) == 2)
    check_quorum("a retry", again := await send())
    await recipient.wait_for_mail(again, typed)


@scenario("Both halves take writes, and all arrive at the healing.", has_fault=True)
async def partition(mesh: Mesh) -> None:
    one, two, three, four = mesh.nodes
    await three.call("listen", agent=three.agent, poll_s=60)
    await mesh.partition([one, two], [three, four])
    out, back = await together(one.notify(three, "Across."), three.notify(one, "Back."))
    check_quorum("a write on each side", out, back)
    beside = await one.notify(two, "This side.")
    await two.wait_for_mail(beside)
    check_equal(
        "nothing crosses", [await one.unread_ids(), await three.unread_ids()], [[], []], fault=True
    )
    await mesh.heal()
    await three.wait_for_mail(out)
    await one.wait_for_mail(back)
    woken = await three.call("next_wake", reason="wake")
    check_equal("the healing wakes the recipient", woken["inbox_row_id"], out["id"])


@scenario("A node killed under load loses and doubles nothing.", has_fault=True)
async def crash(mesh: Mesh) -> None:
    _, victim, recipient = mesh.agents
    acked: list[Document] = []
    cut_off: list[int] = []
    numbers, is_busy = itertools.count(), asyncio.Event()

    async def send(number: int) -> Document:
        key = f"crash-{number}"
        return await victim.sdk("notify", to=recipient.agent, payload=key, dedupe_key=key)

    async def write() -> None:
        for number in numbers:
            if "error" in (receipt := await send(number)):
                check("a send fails only once the node is killed", not victim.pid, receipt)
                cut_off.append(number)
                return
            acked.append(receipt)
            if len(acked) >= _SENDS_BEFORE_CRASH:
                is_busy.set()

    async def kill() -> None:
        await is_busy.wait()
        check_equal("SIGKILL ends it", await victim.stop(hard=True), -signal.SIGKILL, fault=True)

    await together(kill(), *(write() for _ in range(_WRITERS)))
    measure(acknowledged=len(acked), cut_off=len(cut_off))
    promised = {receipt["id"] for receipt in acked if receipt["quorum_met"]}
    check("writes had met quorum", promised, len(promised))

    async def lost() -> set[str]:
        return promised.difference(await recipient.unread_ids())

    await wait_until("each of them arrives while its origin is dead", lost, lambda ids: not ids)
    await victim.start()
    await mesh.settle()
    retried = await together(*map(send, cut_off))
    check_quorum("each retry of a send that was cut off", *retried)
    await recipient.wait_for_mail(*acked, *retried)
    check("its logs are sound", (verified := await victim.cli("verify"))["ok"], verified)


@scenario("A clock a year ahead stops nothing.", has_fault=True)
async def clock_skew(mesh: Mesh) -> None:
    accurate, skewed, recipient = mesh.agents
    namespace = "gate/clock-skew"
    await skewed.restart(skew_s=int(SKEW.total_seconds()))
    await mesh.settle()
    early = await skewed.notify(recipient, "From next year.")
    stored = await skewed.mcp("store", namespace=namespace, content="From next year.")
    await wait_memories(mesh.nodes, namespace, {stored["id"]: "From next year."})
    timely = await accurate.notify(recipient, "From today.")
    check_quorum("each write", early, stored, timely)
    await recipient.wait_for_mail(early, timely)
    dates = {m["id"]: datetime.fromisoformat(m["created_at"]) for m in await recipient.mail()}
    ahead = dates[early["id"]] - dates[timely["id"]]
    is_apart = abs(ahead - SKEW) < timedelta(days=1)
    check("one clock is a year ahead, and drags no other", is_apart, str(ahead), fault=True)
    edited = await accurate.mcp("update", id=stored["id"], content="From today.")
    check_quorum("a later edit", edited)
    await wait_memories(mesh.nodes, namespace, {stored["id"]: "From today."})
