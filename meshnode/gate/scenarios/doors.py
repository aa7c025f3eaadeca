"""Scenarios that write through a door on one node, and read through the same door on another."""

from functools import partial
from typing import Protocol

from meshnode.gate.checks import Document, check, check_equal, together, wait_until
from meshnode.gate.mesh import GateNode, Mesh
from meshnode.gate.scenarios.scenario import Scenario, check_quorum, wait_memories


class Door(Protocol):
    async def store(self, node: GateNode, namespace: str, content: str) -> Document: ...

    async def get(self, node: GateNode, memory_id: str) -> Document: ...

    async def notify(self, node: GateNode, to: str, payload: str) -> Document: ...

    async def inbox(self, node: GateNode) -> Document: ...

    async def ack(self, node: GateNode, message_id: str) -> Document: ...


class Cli:
    async def store(self, node: GateNode, namespace: str, content: str) -> Document:
        words = ("memory", "store", "--namespace", namespace, "--content", "-")
        return await node.cli("--agent-id", node.agent, *words, stdin=content)

    async def get(self, node: GateNode, memory_id: str) -> Document:
        return dict(
            (await node.cli("--agent-id", node.agent, "memory", "get", memory_id))["memory"]
        )

    async def notify(self, node: GateNode, to: str, payload: str) -> Document:
        words = ("notify", "--to", to, "--payload", "-")
        return await node.cli("--agent-id", node.agent, *words, stdin=payload)

    async def inbox(self, node: GateNode) -> Document:
        return await node.cli("--agent-id", node.agent, "inbox")

    async def ack(self, node: GateNode, message_id: str) -> Document:
        return await node.cli("--agent-id", node.agent, "ack", message_id)


class Sdk:
    async def store(self, node: GateNode, namespace: str, content: str) -> Document:
        return await node.sdk("memory.store", namespace=namespace, content=content)

    async def get(self, node: GateNode, memory_id: str) -> Document:
        return await node.sdk("memory.get", id=memory_id)

    async def notify(self, node: GateNode, to: str, payload: str) -> Document:
        return await node.sdk("notify", to=to, payload=payload)

    async def inbox(self, node: GateNode) -> Document:
        return await node.sdk("inbox")

    async def ack(self, node: GateNode, message_id: str) -> Document:
        return await node.sdk("ack", ids=[message_id])


class Rest:
    async def store(self, node: GateNode, namespace: str, content: str) -> Document:
        body = {"namespace": namespace, "content": content}
        return await self._expect(201, node, "POST", "/memories", body)

    async def get(self, node: GateNode, memory_id: str) -> Document:
        return dict((await self._expect(200, node, "GET", f"/memories/{memory_id}"))["memory"])

    async def notify(self, node: GateNode, to: str, payload: str) -> Document:
        body = {"target_agent_id": to, "content": payload}
        return await self._expect(201, node, "POST", "/notify", body)

    async def inbox(self, node: GateNode) -> Document:
        return await self._expect(200, node, "GET", "/inbox")

    async def ack(self, node: GateNode, message_id: str) -> Document:
        return await self._expect(200, node, "POST", "/inbox/ack", {"ids": [message_id]})

    async def _expect(
        self, expected: int, node: GateNode, method: str, path: str, body: object = None
    ) -> Document:
        status, answer = await node.rest(method, path, body)
        check(f"{method} {path} answers {expected}", status == expected, [status, answer])
        return answer


class Mcp:
    def __init__(self, over_http: bool) -> None:
        self._call = GateNode.mcp_http if over_http else GateNode.mcp

    async def store(self, node: GateNode, namespace: str, content: str) -> Document:
        return await self._call(node, "store", namespace=namespace, content=content)

    async def get(self, node: GateNode, memory_id: str) -> Document:
        return dict((await self._call(node, "get", id=memory_id))["memory"])

    async def notify(self, node: GateNode, to: str, payload: str) -> Document:
        return await self._call(node, "notify", to=to, payload=payload)

    async def inbox(self, node: GateNode) -> Document:
        return await self._call(node, "inbox")

    async def ack(self, node: GateNode, message_id: str) -> Document:
        return await self._call(node, "ack", ids=[message_id])


DOORS: dict[str, tuple[str, Door]] = {
    "cli": ("the command line", Cli()),
    "sdk": ("the Python SDK", Sdk()),
    "rest": ("REST", Rest()),
    "mcp-stdio": ("MCP on stdio", Mcp(over_http=False)),
    "mcp-http": ("MCP over HTTP", Mcp(over_http=True)),
}


async def round_trip(mesh: Mesh, door: Door, namespace: str, text: str) -> None:
    writer, reader, _ = mesh.agents
    stored = await door.store(writer, namespace, text)
    check_quorum("the memory", stored)
    await wait_memories(mesh.nodes, namespace, {stored["id"]: text})
    memory = await door.get(reader, stored["id"])
    check_equal(
        "it is read as written", [memory["content"], memory["agent_id"]], [text, writer.agent]
    )

    sent = await door.notify(writer, reader.agent, text)
    check_quorum("the message", sent)
    await reader.wait_for_mail(sent)
    read = [[m["id"], m["from"], m["payload"]] for m in (await door.inbox(reader))["messages"]]
    check_equal("it is read as sent", read, [[sent["id"], writer.agent, text]])
    await door.ack(reader, sent["id"])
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
