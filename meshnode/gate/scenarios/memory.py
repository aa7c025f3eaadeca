"""Scenarios in which nodes share, edit, delete and search memories."""

from functools import partial

from meshnode.gate.checks import check_equal, together, wait_equal, wait_until
from meshnode.gate.mesh import GateNode, Mesh
from meshnode.gate.scenarios.scenario import check_quorum, check_refused, scenario, wait_memories

BULK = 500


@scenario(f"{BULK} memories in one request reach every node.")
async def bulk(mesh: Mesh) -> None:
    namespace, texts = "gate/bulk", [f"Row {number}." for number in range(BULK)]
    rows = [{"namespace": namespace, "content": text} for text in texts]
    status, answer = await mesh.agents[1].rest("POST", "/memories/bulk", rows, timeout_secs=30)
    check_equal(
        "all rows are taken", [status, answer["created"], answer["errors"]], [201, BULK, []]
    )
    check_quorum("each row", answer)
    await wait_memories(mesh.nodes, namespace, dict(zip(answer["ids"], texts, strict=True)))


@scenario("An edit on another node replaces the text everywhere.")
async def edit(mesh: Mesh) -> None:
    author, editor, reader = mesh.agents
    namespace = "gate/edit"
    stored = await author.mcp("store", namespace=namespace, title="Plan", content="First.")
    await wait_memories([editor], namespace, {stored["id"]: "First."})
    check_quorum("the edit", await editor.mcp("update", id=stored["id"], content="Second."))
    await wait_memories(mesh.nodes, namespace, {stored["id"]: "Second."})
    memory = (await reader.mcp("get", id=stored["id"]))["memory"]
    check_equal(
        "the title and the creator are kept, and the editor is named",
        [memory["title"], memory["agent_id"], memory["updated_by"]],
        ["Plan", author.agent, editor.agent],
    )
    late = await author.mcp("update", id=stored["id"], content="X", if_version=stored["version"])
    check_refused("an edit of the replaced version", late, "stale")


@scenario("Edits across a partition are both kept.", has_fault=True)
async def concurrent_edit(mesh: Mesh) -> None:
    one, two, three, four = mesh.nodes
    namespace = "gate/concurrent-edit"
    memory_id = (await one.mcp("store", namespace=namespace, content="Base."))["id"]
    await wait_memories(mesh.nodes, namespace, {memory_id: "Base."})
    await mesh.partition([one, four], [two, three])
    left, right = await together(
        one.mcp("update", id=memory_id, content="Left."),
        two.mcp("update", id=memory_id, content="Right."),
    )
    check_quorum("each edit", left, right)
    apart = [(await node.contents(namespace))[memory_id] for node in (four, three)]
    check_equal("the sides differ", apart, ["Left.", "Right."], fault=True)
    await mesh.heal()

    async def versions(node: GateNode) -> list[str]:
        memory = (await node.memories(namespace))[memory_id]
        return [each["content"] for each in (memory, *memory["conflicts"])]

    both = await wait_until(
        "both edits are kept", partial(versions, one), lambda seen: len(seen) == 2
    )
    check_equal("they are the two that were made", sorted(both), ["Left.", "Right."])
    for node in mesh.nodes:
        await wait_equal(f"{node.name} has the same winner", partial(versions, node), both)
    check_quorum("the merge", await three.mcp("update", id=memory_id, content="Merged."))
    for node in mesh.nodes:
        await wait_equal(f"{node.name} has no conflict", partial(versions, node), ["Merged."])


@scenario("A delete holds on a node that was away.", has_fault=True)
async def delete(mesh: Mesh) -> None:
    author, deleter, absent = mesh.agents
    namespace = "gate/delete"
    doomed, kept = await author.mcp_each(
        "store", [{"namespace": namespace, "content": text} for text in ("Doomed.", "Kept.")]
    )
    await wait_memories(mesh.nodes, namespace, {doomed["id"]: "Doomed.", kept["id"]: "Kept."})
    await absent.stop()
    await wait_until(
        f"{absent.name} is away", deleter.linked, lambda up: absent.name not in up, fault=True
    )
    check_quorum("the delete", await deleter.mcp("delete", id=doomed["id"]))
    await absent.start()
    await mesh.settle()
    await wait_memories(mesh.nodes, namespace, {kept["id"]: "Kept."})
    revived = await absent.mcp("update", id=doomed["id"], content="Back.")
    check_refused("an edit on the node that was away", revived, "not_found")


@scenario("Other nodes find a memory by its words.")
async def search(mesh: Mesh) -> None:
    author, *readers = mesh.agents
    namespace = "gate/search"
    texts = ("Failover of the ledger takes nine seconds.", "The canteen closes at three.")
    wanted, other = await author.mcp_each(
        "store", [{"namespace": namespace, "content": text} for text in texts]
    )
    await wait_memories(mesh.nodes, namespace, {wanted["id"]: texts[0], other["id"]: texts[1]})
    queries = (("search", "ledger failover"), ("recall", "how long does a failover take?"))
    for reader, (tool, query) in zip(readers, queries, strict=True):
        found = await reader.mcp(tool, query=query, namespace=namespace)
        ids = [each["id"] for each in found["memories"]]
        check_equal(f"{tool} on {reader.name} finds that one alone", ids, [wanted["id"]])


@scenario("A memory finds an interested agent on another node.")
async def interest(mesh: Mesh) -> None:
    author, _, watcher = mesh.agents
    namespace = "gate/interest"
    added = await watcher.mcp("interest_add", text="certificate rotation", namespace=namespace)
    other = await author.mcp("store", namespace=namespace, content="The canteen closes at three.")
    stored = await author.mcp(
        "store", namespace=namespace, content="Certificate rotation now happens every week."
    )
    pointers = await wait_until("a pointer arrives", watcher.mail, bool)
    named = [[m["id"] for m in (stored, other) if m["id"] in each["payload"]] for each in pointers]
    check_equal("there is one, and it names only the memory that matches", named, [[stored["id"]]])
    await watcher.mcp("interest_remove", id=added["id"])
