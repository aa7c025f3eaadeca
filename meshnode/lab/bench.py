"""`meshnode bench`: measures nodes with their default settings, through the public SDK."""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import uvloop

from meshnode.client.aio.client import AsyncClient
from meshnode.client.listener import AsyncWakeListener
from meshnode.client.results import Receipt
from meshnode.client.sync.client import Client
from meshnode.lab.mesh import PATIENCE_S, LabMesh, LabNode
from meshnode.model.errors import MeshnodeError

PAYLOAD_BYTES = 256
IN_FLIGHT = (64, 512)
WARM_UP_WRITES = 100
WINDOW = 1024
"""The most messages that may have been sent and not yet received."""

TRAFFIC_PAYLOAD_BYTES = 4096
TRAFFIC_WRITES = 500
IDLE_S = 10.0
"""How long idle CPU is measured. It equals the interval between pings, so it includes one."""

_PAYLOAD = "x" * PAYLOAD_BYTES


def measure_speed(seconds: float) -> dict[str, Any]:
    with LabMesh() as mesh:
        sender, recipient = _start_nodes(mesh, 4, mesh.enroll_all)
        texts, handled_per_s = uvloop.run(_handle_mail(sender, recipient, seconds))
        mesh.converge()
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
        **_percentiles("text", texts),
        "handled_per_s": round(handled_per_s),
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


async def _handle_mail(
    sender: LabNode, recipient: LabNode, seconds: float
) -> tuple[list[float], float]:
    """Returns the seconds from each lone send to its text, and the messages handled a second."""
    texts: list[float] = []
    async with (
        AsyncClient("sender", home=sender.home.path) as client,
        AsyncClient("recipient", home=recipient.home.path) as reader,
        _recipient_process(recipient) as received_at,
        asyncio.timeout(2 * seconds + PATIENCE_S),
    ):
        in_flight = asyncio.Semaphore(max(IN_FLIGHT))

        async def deliver() -> float:
            async with in_flight:
                began = time.monotonic()
                sent = await client.notify("recipient", _PAYLOAD, quorum=2, timeout_s=PATIENCE_S)
            return await received_at(_require_quorum(sent).id) - began

        async def keep_delivering(end: float) -> int:
            delivered = 0
            while time.monotonic() < end:
                await deliver()
                delivered += 1
            return delivered

        end = time.monotonic() + seconds
        while time.monotonic() < end or len(texts) < 2 * WARM_UP_WRITES:
            texts.append(await deliver())

        began = time.monotonic()
        counts = await asyncio.gather(*(keep_delivering(began + seconds) for _ in range(WINDOW)))
        while (await reader.inbox(limit=1, peek=True)).unread_count:
            await asyncio.sleep(0.01)
        return texts[WARM_UP_WRITES:], sum(counts) / (time.monotonic() - began)


@asynccontextmanager
async def _recipient_process(node: LabNode) -> AsyncIterator[Callable[[str], Awaitable[float]]]:
    """Yields a function that waits until the recipient has a message, and says when it got it."""
    command = (sys.executable, "-m", __name__, str(node.home.path))
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, start_new_session=True
    )
    times: dict[str, float] = {}
    reading = asyncio.Lock()

    async def received_at(message_id: str) -> float:
        async with reading:
            while message_id not in times:
                if not process.stdout or not (line := await process.stdout.readline()):
                    raise MeshnodeError("The benchmark failed: its recipient has ended.")
                received, at = line.decode().split()
                times[received] = float(at)
        return times.pop(message_id)

    try:
        yield received_at
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def _receive(home: str) -> None:
    """Runs in the recipient's process, and prints each message's id and the time."""
    with Client("recipient", home=home) as client:
        for message in client.messages(auto_ack=True):
            now = time.monotonic()
            if message.payload != _PAYLOAD:
                sys.exit("The recipient got a wrong payload.")
            os.write(1, f"{message.id} {now}\n".encode())


async def _latencies(
    sender: LabNode, recipient: LabNode, seconds: float
) -> tuple[list[float], list[float]]:
    """Returns two lists: the seconds from each send to its wake, and from each to its receipt."""
    wakes: list[float] = []
    receipts: list[float] = []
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
            receipt = _require_quorum(await client.notify("recipient", _PAYLOAD, quorum=2))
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


if __name__ == "__main__":
    _receive(sys.argv[1])
