"""Scenarios in which agents work together by mail, with no fault injected."""

import statistics
from functools import partial
from itertools import pairwise

from meshnode.gate.checks import check, check_equal, measure, together, wait_equal
from meshnode.gate.mesh import GateNode, Mesh
from meshnode.gate.scenarios.scenario import check_quorum, check_refused, scenario, wait_memories

BURST = 30
ROUND_TRIPS = 50


async def canary(mesh: Mesh) -> None:
    """Sends one message from each agent to the next, as a quick check before the scenarios."""
    for sender, recipient in pairwise([*mesh.agents, mesh.agents[0]]):
        sent = await sender.notify(recipient, "canary")
        check_quorum(f"the message from {sender.name}", sent)
        await recipient.wait_for_mail(sent)
        read = [[m["id"], m["from"]] for m in (await recipient.mcp("inbox"))["messages"]]
        check_equal(f"the agent on {recipient.name} reads it", read, [[sent["id"], sender.agent]])
    await mesh.restore()


@scenario("Three agents pass a review along, by the mesh alone.")
async def hand_off(mesh: Mesh) -> None:
    author, reviewer, releaser = mesh.agents
    namespace, draft = "gate/hand-off", "Raise the pool size to 32."
    stored = await author.mcp("store", namespace=namespace, content=draft)
    asked = await author.notify(reviewer, "Please review.", context_refs=[stored["id"]])
    check_quorum("the draft and the request", stored, asked)

    [request] = (await reviewer.mcp("wait"))["messages"]
    memory = (await reviewer.mcp("get", id=request["context_refs"][0]))["memory"]
    check_equal("the reviewer finds the draft by the message alone", memory["content"], draft)
    edited = await reviewer.mcp("update", id=memory["id"], content=f"{draft} Approved.")
    answered = await reviewer.mcp("notify", reply_to=request["id"], payload="Approved.")
    passed_on = await reviewer.notify(releaser, memory["id"])
    check_quorum("the review", edited, answered, passed_on)

    [order] = (await releaser.mcp("wait"))["messages"]
    memory = (await releaser.mcp("get", id=order["payload"]))["memory"]
    check_equal("the third agent reads the reviewed text", memory["content"], f"{draft} Approved.")
    [reply] = (await author.mcp("wait"))["messages"]
    check_equal("the reply is in the request's conversation", reply["conversation_id"], asked["id"])
    await reviewer.wait_for_mail()
    await wait_memories(mesh.nodes, namespace, {stored["id"]: f"{draft} Approved."})


@scenario(f"Three agents each send {BURST} messages at once.")
async def burst(mesh: Mesh) -> None:
    agents = mesh.agents
    recipients = [*agents[1:], agents[0]]
    bursts = await together(
        *(
            sender.mcp_each("notify", [{"to": to.agent, "payload": f"{n}"} for n in range(BURST)])
            for sender, to in zip(agents, recipients, strict=True)
        )
    )
    for recipient, receipts in zip(recipients, bursts, strict=True):
        check_quorum(f"each message to {recipient.name}", *receipts)
        await recipient.wait_for_mail(*receipts)
        payloads = sorted(int(message["payload"]) for message in await recipient.mail())
        check_equal("each payload came once", payloads, list(range(BURST)))


@scenario("A retried send is one message.")
async def retry(mesh: Mesh) -> None:
    sender, recipient, _ = mesh.agents
    send = partial(sender.mcp, "notify", to=recipient.agent)
    first = await send(payload="once", dedupe_key="retry")
    again = await send(payload="once", dedupe_key="retry")
    check_equal(
        "the retry is the same message", [again["id"], again["duplicate"]], [first["id"], True]
    )
    check_refused(
        "other text with that key", await send(payload="other", dedupe_key="retry"), "conflict"
    )
    last = await send(payload="once")
    check_quorum("each send", first, again, last)
    await recipient.wait_for_mail(first, last)


@scenario("A new agent becomes known and reachable everywhere.")
async def registration(mesh: Mesh) -> None:
    sender, host, _ = mesh.agents
    newcomer = f"{host.name}:newcomer"
    check_refused(
        "mail to an unknown id", await sender.mcp("notify", to=newcomer, payload="hi"), "not_found"
    )
    await host.cli("agents", "register", "--agent-id", newcomer)

    async def homes(node: GateNode) -> list[list[str]]:
        agents = (await node.report("agents"))["agents"]
        return [each["nodes"] for each in agents if each["agent_id"] == newcomer]

    for node in mesh.nodes:
        await wait_equal(f"{node.name} lists the newcomer", partial(homes, node), [[host.name]])
    listed = [each["agent_id"] for each in (await sender.mcp("agents"))["agents"]]
    check("an agent on another node finds it", newcomer in listed, listed)
    sent = await sender.mcp("notify", to=newcomer, payload="Welcome.")
    page = await host.sdk("inbox", acting=newcomer, wait_s=30)
    check_equal("it gets its mail", [each["id"] for each in page["messages"]], [sent["id"]])


@scenario(f"{2 * ROUND_TRIPS} messages each wake an agent on another node.")
async def wake(mesh: Mesh) -> None:
    near, far, _ = mesh.agents
    await together(*(node.call("listen", agent=node.agent, poll_s=60) for node in (near, far)))
    here, there = await together(
        near.call("ping", agent=near.agent, to=far.agent, rounds=ROUND_TRIPS),
        far.call("pong", agent=far.agent, to=near.agent, rounds=ROUND_TRIPS),
    )
    check_equal("each message woke its recipient, once", there["woken"], here["sent"])
    check_equal("each answer woke the asker, once", here["woken"], there["sent"])
    one_way_ms = [round_trip / 2 for round_trip in here["round_trips_ms"]]
    measure(
        wake_p50_ms=round(statistics.median(one_way_ms), 2), wake_max_ms=round(max(one_way_ms), 2)
    )
