"""Checks each node before any scenario runs, by observing it and not by reading its settings."""

from meshnode import __version__
from meshnode.gate.checks import Document, check, check_equal
from meshnode.gate.mesh import NAMESPACES, GateNode, Mesh


async def observe_node(mesh: Mesh, node: GateNode) -> Document:
    neighbour = mesh.nodes[mesh.nodes.index(node) - 1]
    return {
        "node": node.name,
        "host": node.host,
        "status": await node.report("status"),
        "agents": (await node.report("agents"))["agents"],
        "hub": await node.cli("wake-hub", "--health"),
        "verify": await node.cli("verify"),
        "modes": await node.call("modes"),
        "gets_in": await neighbour.probe_tls(node),
        "http_without_key": (await node.http("GET", "/api/v1/agents", None, {"X-API-Key": ""}))[0],
    }


def check_node(mesh: Mesh, node: GateNode, baselines: dict[str, Document]) -> None:
    seen, name = baselines[node.name], node.name
    status = seen["status"]
    check_equal(f"{name} runs the gate's version", status["version"], __version__)
    check_equal(f"{name} is the process that was started", status["pid"], node.pid)
    check_equal(f"{name} writes at W=2", status["quorum"], 2)
    check_equal(
        f"{name} is linked to the keys that the other three report",
        {peer["name"]: peer["fingerprint"] for peer in status["peers"] if peer["connected"]},
        {other: b["status"]["fingerprint"] for other, b in baselines.items() if other != name},
    )
    invited = [peer for peer in status["peers"] if peer["role"] == "member"]
    check_equal(
        f"{name} limits each invited peer to its own senders and namespaces",
        {peer["name"]: [peer["senders"], peer["namespaces"]] for peer in invited},
        {n.name: [[f"{n.name}:*"], [NAMESPACES]] for n in mesh.nodes[1:] if n is not node},
    )
    check_equal(
        f"{name} knows one agent on each of three nodes",
        {agent["agent_id"]: agent["nodes"] for agent in seen["agents"]},
        {each.agent: [each.name] for each in mesh.agents},
    )
    check_equal(
        f"{name} holds nothing and has no alert", [status["held"], status["alerts"]], [0, []]
    )
    check(f"{name} wakes a listener", seen["hub"]["healthy"], seen["hub"])
    verified = seen["verify"]
    check(f"{name} has sound logs", verified["ok"] and verified["signatures"], verified)
    exposed = {path: mode for path, mode in seen["modes"].items() if not mode.endswith("00")}
    check_equal(f"{name} keeps its files from other users", exposed, {})
    admitted = [caller for caller, got_in in seen["gets_in"].items() if got_in]
    check_equal(f"{name} lets only members through TLS", admitted, ["member"])
    check_equal(f"{name} refuses HTTP without a key", seen["http_without_key"], 401)
