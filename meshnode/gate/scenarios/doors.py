"""Scenarios that write on one node and read on another, through each door (CLI, REST, MCP, ...)."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from meshnode.gate.checks import Document, check, check_equal, together, wait_until
from meshnode.gate.mesh import GateNode, Mesh
from meshnode.gate.scenarios.scenario import Scenario, check_quorum, wait_memories

Door = Callable[..., Awaitable[Document]]
"""Makes a call through one door, given the node and the name and arguments of the MCP tool.

The tools are `store`, `get`, `notify`, `inbox` and `ack`. The answer has the tool's form too.
"""


async def _through_cli(node: GateNode, tool: str, **given: Any) -> Document:
    run = partial(node.cli, "--agent-id", node.agent)
    if tool == "store":
        words = ("memory", "store", "--namespace", given["namespace"], "--content", "-")
        return await run(*words, stdin=given["content"])
    if tool == "get":
        return await run("memory", "get", given["id"])
    if tool == "notify":
        return await run("notify", "--to", given["to"], "--payload", "-", stdin=given["payload"])
    return await run(tool, *given.get("ids", ()))


async def _through_sdk(node: GateNode, tool: str, **given: Any) -> Document:
    if tool == "get":
        return {"memory": await node.sdk("memory.get", **given)}
    return await node.sdk("memory.store" if tool == "store" else tool, **given)


async def _through_rest(node: GateNode, tool: str, **given: Any) -> Document:
    message = {"target_agent_id": given.get("to"), "content": given.get("payload")}
    method, path, body, expected = {
        "store": ("POST", "/memories", given, 201),
        "get": ("GET", f"/memories/{given.get('id')}", None, 200),
        "notify": ("POST", "/notify", message, 201),
        "inbox": ("GET", "/inbox", None, 200),
        "ack": ("POST", "/inbox/ack", given, 200),
    }[tool]
    status, answer = await node.rest(method, path, body)
    check(f"{method} {path} answers {expected}", status == expected, [status, answer])
    return answer


DOORS: dict[str, tuple[str, Door]] = {
    "cli": ("the command line", _through_cli),
    "sdk": ("the Python SDK", _through_sdk),
    "rest": ("REST", _through_rest),
    "mcp-stdio": ("MCP on stdio", GateNode.mcp),
    "mcp-http": ("MCP over HTTP", GateNode.mcp_http),
}


async def round_trip(mesh: Mesh, door: Door, namespace: str, text: str) -> None:
    writer, reader, _ = mesh.agents
    stored = await door(writer, "store", namespace=namespace, content=text)
    check_quorum("the memory", stored)
    await wait_memories(mesh.nodes, namespace, {stored["id"]: text})
    memory = (await door(reader, "get", id=stored["id"]))["memory"]
    check_equal(
        "it is read as written", [memory["content"], memory["agent_id"]], [text, writer.agent]
    )

    sent = await door(writer, "notify", to=reader.agent, payload=text)
    check_quorum("the message", sent)
    await reader.wait_for_mail(sent)
    read = [[m["id"], m["from"], m["payload"]] for m in (await door(reader, "inbox"))["messages"]]
    check_equal("it is read as sent", read, [[sent["id"], writer.agent, text]])
    await door(reader, "ack", ids=[sent["id"]])
    await reader.wait_for_mail()


async def a2a(mesh: Mesh) -> None:
    writer, reader, worker = mesh.agents
    check("the hosts have the a2a extra", mesh.has_a2a, [node.host for node in mesh.agents])
    namespace, text = "gate/doors/a2a", "Written through A2A."
    remember = {"skill": "remember", "namespace": namespace, "content": text}
    task = (await _send_a2a(writer, "", "remember", {"data": remember}))["task"]
    receipt = task["artifacts"][0]["parts"][0]["data"]
    check_quorum("the memory", receipt)
    await wait_memories(mesh.nodes, namespace, {receipt["id"]: text})
    query = {"skill": "query", "namespace": namespace}
    answer = await _send_a2a(reader, "", "query", {"data": query})
    found = answer["message"]["parts"][0]["data"]["memories"]
    check_equal("it is read as written", [each["content"] for each in found], [text])

    async def work() -> Document:
        [message] = await wait_until("the task arrives as mail", worker.mail, bool)
        return await worker.mcp("notify", reply_to=message["id"], payload="Done.")

    asked = _send_a2a(writer, f"/agents/{worker.agent}", "task", {"text": "Please do it."})
    task = (await together(asked, work()))[0]["task"]
    check_equal(
        "the task completes with the reply of an agent on another node",
        [task["status"]["state"], task["artifacts"][0]["parts"][0]["text"]],
        ["TASK_STATE_COMPLETED", "Done."],
    )


async def _send_a2a(node: GateNode, to: str, message_id: str, part: Document) -> Document:
    body = {"message": {"messageId": message_id, "role": "ROLE_USER", "parts": [part]}}
    path = f"/a2a/v1{to}/message:send"
    status, answer = await node.http("POST", path, body, {"A2A-Version": "1.0"})
    check(f"the {message_id} is taken", status == 200, answer)
    return answer


SCENARIOS = (
    *(
        Scenario(
            f"door-{name}",
            f"A memory and a message cross nodes through {title}.",
            partial(
                round_trip, door=door, namespace=f"gate/doors/{name}", text=f"Through {title}."
            ),
        )
        for name, (title, door) in DOORS.items()
    ),
    Scenario("door-a2a", "A memory and a task cross nodes through A2A.", a2a, needs_a2a=True),
)
