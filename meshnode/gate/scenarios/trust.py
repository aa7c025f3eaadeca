"""Scenarios of what the mesh must refuse.

Several end with an allowed write. Once that arrives, the refused one has had time to arrive too.
"""

from functools import partial
from itertools import pairwise

from meshnode.gate.checks import Document, check, check_equal, together, wait_until
from meshnode.gate.mesh import GateNode, Mesh
from meshnode.gate.scenarios.doors import DOORS, round_trip
from meshnode.gate.scenarios.scenario import (
    check_missed,
    check_quorum,
    check_refused,
    scenario,
    wait_memories,
)
from meshnode.model import limits

HOSTILE = (
    "\ufeff'; DROP TABLE entries; -- \" OR 1=1 NEAR(a b) * %s {0} ${HOME} $(echo run) `echo run`"
    " </pre><script>alert(1)</script> ../../x \x1b[2J\x1b]0;title\x07 \u202egnp.exe \x00"
    " \r\nX-Injected: 1\r\n e\u0301 \U0001f600 \\ "
)


@scenario("No agent reads or acks another's mail.", has_fault=True)
async def inbox_privacy(mesh: Mesh) -> None:
    sender, owner, third = mesh.agents
    snoop = f"{owner.name}:snoop"
    await owner.cli("agents", "register", "--agent-id", snoop)
    sent = await sender.notify(owner, "The zebrafish safe opens with marmalade.")
    await owner.wait_for_mail(sent)
    trace = await wait_until(
        "the text is on the nodes of those who pry",
        partial(third.cli, "trace", sent["id"]),
        lambda trace: len(trace["stored_on"]) == len(mesh.nodes),
        fault=True,
    )
    answers = [
        await third.mcp("inbox"),
        await third.mcp("inbox", include_acked=True),
        await third.mcp("inbox", id=sent["id"]),
        await third.mcp("threads", conversation_id=sent["id"]),
        await third.mcp("search", query="zebrafish"),
        await third.mcp("get", id=sent["id"]),
        await third.mcp("list", namespace=f"_inbox/{owner.agent}"),
        await owner.sdk("inbox", acting=snoop),
        await owner.sdk("inbox", acting=snoop, id=sent["id"]),
        await owner.sdk("ack", acting=snoop, ids=[sent["id"]]),
        await third.mcp("ack", ids=[sent["id"]]),
        trace,
    ]
    broken = [a for a in answers if "error" in a and a["code"] not in ("not_found", "denied")]
    check_equal("each attempt is answered or refused, and none merely fails", broken, [])
    check_equal("no other agent gets the text", [a for a in answers if "marmalade" in str(a)], [])
    status, answer = await third.http("GET", "/api/v1/inbox", None, {"X-Agent-Id": owner.agent})
    check("another's inbox answers 403", status == 403, answer)
    await mesh.settle()
    await owner.wait_for_mail(sent)


@scenario("A caller with no certificate gets nowhere.", has_fault=True)
async def anonymous_peer(mesh: Mesh) -> None:
    for node, caller in pairwise([*mesh.nodes, mesh.nodes[0]]):
        got_in = await caller.probe_tls(node)
        check(
            f"a member's call from there reaches {node.name}", got_in["member"], got_in, fault=True
        )
        strangers = [got_in["no_certificate"], got_in["plain_text"]]
        check_equal(
            "a call without a certificate, or without TLS, does not", strangers, [False, False]
        )


@scenario("A node that nobody enrolled gets no link.", has_fault=True)
async def unenrolled_peer(mesh: Mesh) -> None:
    target, neighbour, _ = mesh.agents
    stranger = GateNode("stranger", neighbour.site, neighbour.connection)
    stranger.host = neighbour.host
    await stranger.connection.call("create_node", name=stranger.name)
    mesh.outsiders.append(stranger)
    await stranger.start()
    await stranger.cli("peer", "enroll", target.card, "--senders", "*", "--namespaces", "**")
    await stranger.cli("agents", "register", "--agent-id", stranger.agent)
    sent = await stranger.sdk("notify", to=target.agent, payload="Let me in.", allow_unknown=True)
    check_missed("its message", sent)
    await _wait_until_refused(stranger, target)
    check_equal("it has received nothing", (await stranger.report("status"))["bytes_received"], 0)
    await target.wait_for_mail(await neighbour.notify(target, "A member."))


@scenario("Text stays text, through each door.", has_fault=True)
async def hostile_text(mesh: Mesh) -> None:
    sender, recipient, _ = mesh.agents
    for name in ("cli", "rest", "mcp-http"):
        await round_trip(mesh, DOORS[name][1], f"gate/hostile/{name}", HOSTILE)
    sent = await sender.sdk("notify", to=recipient.agent, payload=HOSTILE, title=HOSTILE[1:70])
    await recipient.wait_for_mail(sent)
    [message] = (await recipient.mcp("inbox"))["messages"]
    check_equal("the agent gets it unchanged", message["payload"], HOSTILE, fault=True)
    words = ["inbox", "--agent-id", recipient.agent]
    printed = (await recipient.call("cli", words=words, stdin=""))["out"]
    is_inert = "DROP TABLE" in printed and not set(printed) & set("\x00\x07\x1b\r\u202e")
    check("a terminal gets no control character", is_inert, printed)
    status, answer = await recipient.rest("GET", "/search", q=HOSTILE[:60])
    check("as a query it is only words", status == 200, answer)
    oversize = {"namespace": "gate/hostile", "content": "x" * (limits.MIB + 1)}
    status, _ = await sender.rest("POST", "/memories", oversize)
    check_equal("too long a text answers 413", status, 413)


@scenario("No node speaks for another's agents.", has_fault=True)
async def sender_spoofing(mesh: Mesh) -> None:
    victim, forger, recipient = mesh.agents
    forged = {"to": recipient.agent, "payload": "Forged."}
    answer = await forger.notify(recipient, "Forged.", sender=victim.agent)
    check_refused("naming another sender in MCP", answer, "denied")
    status, answer = await forger.http(
        "POST", "/api/v1/notify", forged, {"X-Agent-Id": victim.agent}
    )
    check("naming one in REST answers 403", status == 403, answer)

    false_name = f"{victim.name}:boss"
    await forger.cli("agents", "register", "--agent-id", false_name)
    sent = await forger.sdk("notify", acting=false_name, **forged)
    check_missed("a message that its node signs under a name of another's", sent)
    await _wait_until_held(mesh, forger, sent, "sender")
    await recipient.wait_for_mail(await forger.notify(recipient, "Honest."))


@scenario("A write outside a scope is held.", has_fault=True)
async def namespace_refusal(mesh: Mesh) -> None:
    writer, namespace = mesh.agents[1], "payroll/salaries"
    outside = await writer.mcp("store", namespace=namespace, content="Outside its scope.")
    check_missed("the write", outside)
    await _wait_until_held(mesh, writer, outside, "namespace")
    inside = await writer.mcp("store", namespace="gate/scope", content="Inside.")
    check_quorum("the next write", inside)
    await wait_memories(mesh.nodes, "gate/scope", {inside["id"]: "Inside."})
    await wait_memories([node for node in mesh.nodes if node is not writer], namespace, {})


@scenario("A revoked node is shut out, and its past mail stays.", has_fault=True)
async def revocation(mesh: Mesh) -> None:
    admin, recipient, revoked = mesh.agents
    before = await revoked.notify(recipient, "Before.")
    await recipient.wait_for_mail(before)
    await admin.cli("peer", "revoke", revoked.name)
    mesh.revoked.append(revoked)
    await together(*(_wait_until_refused(revoked, member) for member in mesh.members))
    check_missed("its next message", await revoked.notify(recipient, "After."))
    later = await admin.notify(recipient, "Without it.")
    stored = await admin.mcp("store", namespace="gate/revocation", content="Not for it.")
    check_quorum("each write of the others", later, stored)
    await recipient.wait_for_mail(before, later)
    await wait_memories(mesh.members, "gate/revocation", {stored["id"]: "Not for it."})
    await wait_memories([revoked], "gate/revocation", {})


async def _wait_until_refused(caller: GateNode, node: GateNode) -> None:
    async def problem() -> str:
        return str(next(p["problem"] for p in await caller.peers() if p["name"] == node.name))

    claim = f"{caller.name} dials {node.name}, which refuses its certificate"
    await wait_until(
        claim, problem, lambda text: "refused this node's certificate" in text, fault=True
    )
    probe = partial(caller.probe_tls, node)
    await wait_until("its key does not get through TLS", probe, lambda got_in: not got_in["member"])


async def _wait_until_held(mesh: Mesh, origin: GateNode, receipt: Document, rule: str) -> None:
    async def reasons(node: GateNode) -> list[str]:
        held = (await node.report("held"))["held"]
        return [each["reason"] for each in held if each["id"] == receipt["id"]]

    for node in mesh.nodes:
        if node is not origin:
            claim = f"{node.name} got it, and holds it for its {rule}"
            await wait_until(
                claim, partial(reasons, node), lambda seen: rule in "".join(seen), fault=True
            )
