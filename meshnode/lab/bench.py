"""`meshnode bench`: measures nodes with their default settings, through the public SDK."""

import asyncio
import statistics
import time
from collections.abc import Callable
from typing import Any

import uvloop

from meshnode.client.aio.client import AsyncClient
from meshnode.client.listener import AsyncWakeListener
from meshnode.client.results import Receipt
from meshnode.lab.mesh import PATIENCE_S, LabMesh, LabNode
from meshnode.model.errors import MeshnodeError

PAYLOAD_BYTES = 256
IN_FLIGHT = (64, 512)
WARM_UP_WRITES = 100

TRAFFIC_PAYLOAD_BYTES = 4096
TRAFFIC_WRITES = 500
IDLE_S = 10.0
"""How long idle CPU is measured. It equals the interval between pings, so it includes one."""


def measure_speed(seconds: float) -> dict[str, Any]:
    with LabMesh() as mesh:
        sender, recipient = _start_nodes(mesh, 4, mesh.enroll_all)
        wakes, receipts = uvloop.run(_latencies(sender, recipient, seconds))
        throughput = []
        for in_flight in IN_FLIGHT:
            began = time.perf_counter()
            written = uvloop.run(_write_many(sender, PAYLOAD_BYTES, in_flight, seconds=seconds))
            ended = time.perf_counter()
            mesh.converge()
            throughput.append(
                {
                    "in_flight": in_flight,
                    "writes_per_s": round(written / (ended - began)),
                    "catch_up_s": round(time.perf_counter() - ended, 2),
                }
            )
    return {
        "payload_bytes": PAYLOAD_BYTES,
        **_percentiles("wake", wakes),
        **_percentiles("receipt", receipts),
        "throughput": throughput,
    }


def measure_scale(size: int, seconds: float) -> dict[str, Any]:
    """Measures traffic per write, without the overhead of gRPC and TLS, and idle CPU per node."""
    with LabMesh() as mesh:
        sender, _ = _start_nodes(mesh, size, mesh.join_all)
        before = _total(mesh, "bytes_sent")
        written = uvloop.run(_write_many(sender, TRAFFIC_PAYLOAD_BYTES, 8, writes=TRAFFIC_WRITES))
        mesh.converge()
        per_write = (_total(mesh, "bytes_sent") - before) / written

        began, cpu_before = time.perf_counter(), _total(mesh, "cpu_s")
        time.sleep(min(IDLE_S, 4 * seconds))
        idle = (_total(mesh, "cpu_s") - cpu_before) / (time.perf_counter() - began) / size
    return {
        "nodes": size,
        "payload_bytes": TRAFFIC_PAYLOAD_BYTES,
        "bytes_per_write": round(per_write),
        "copies_per_node": round(per_write / TRAFFIC_PAYLOAD_BYTES / (size - 1), 2),
        "idle_cpu_percent": round(100 * idle, 2),
    }


def _start_nodes(mesh: LabMesh, size: int, connect: Callable[[], None]) -> tuple[LabNode, LabNode]:
    nodes = [mesh.add(f"node-{number}") for number in range(size)]
    mesh.start(nodes)
    connect()
    mesh.converge()
    nodes[0].agent("sender").close()
    nodes[-1].agent("recipient").close()
    mesh.converge()
    return nodes[0], nodes[-1]


async def _latencies(
    sender: LabNode, recipient: LabNode, seconds: float
) -> tuple[list[float], list[float]]:
    """Returns two lists: the seconds from each send to its wake, and from each to its receipt."""
    wakes: list[float] = []
    receipts: list[float] = []
    payload = "x" * PAYLOAD_BYTES
    async with (
        AsyncClient("sender", home=sender.home.path) as client,
        AsyncWakeListener("recipient", home=recipient.home.path) as listener,
        asyncio.timeout(seconds + PATIENCE_S),
    ):

        async def woken() -> tuple[str | None, float]:
            while (wake := await anext(listener)).reason != "wake":
                pass
            return wake.inbox_row_id, time.perf_counter()

        end = time.perf_counter() + seconds
        while time.perf_counter() < end or len(wakes) < 2 * WARM_UP_WRITES:
            waking = asyncio.create_task(woken())
            began = time.perf_counter()
            receipt = _require_quorum(await client.notify("recipient", payload, quorum=2))
            receipts.append(time.perf_counter() - began)
            woken_for, woken_at = await waking
            if woken_for != receipt.id:
                raise MeshnodeError("The benchmark failed: a wake named another message.")
            wakes.append(woken_at - began)
    return wakes[WARM_UP_WRITES:], receipts[WARM_UP_WRITES:]


async def _write_many(
    sender: LabNode, size: int, in_flight: int, seconds: float = PATIENCE_S, writes: int = 2**63
) -> int:
    """Keeps `in_flight` writes pending until a limit is reached, and returns how many it made."""
    payload, end, started = "x" * size, time.perf_counter() + seconds, 0

    async def write(client: AsyncClient) -> None:
        nonlocal started
        while started < writes and time.perf_counter() < end:
            started += 1
            _require_quorum(
                await client.notify("recipient", payload, quorum=2, timeout_s=PATIENCE_S)
            )

    async with AsyncClient("sender", home=sender.home.path) as client:
        await asyncio.gather(*(write(client) for _ in range(in_flight)))
    return started


def _require_quorum(receipt: Receipt) -> Receipt:
    if not receipt.quorum_met:
        raise MeshnodeError(f"The benchmark failed: a write missed its quorum: {receipt.reason}")
    return receipt


def _percentiles(name: str, seconds: list[float]) -> dict[str, float]:
    percentiles = statistics.quantiles(seconds, n=100)
    return {f"{name}_p{p}_ms": round(percentiles[p - 1] * 1000, 2) for p in (50, 99)}


def _total(mesh: LabMesh, status_field: str) -> float:
    return sum(float(node.status()[status_field]) for node in mesh.nodes)
