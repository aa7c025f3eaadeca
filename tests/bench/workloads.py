"""Ways to drive a cluster of any system, and to time it."""

import asyncio
import statistics
import time

from tests.bench import recipient
from tests.bench.servers import BenchError, eventually

PAYLOAD = "x" * 256
WARM_UP = 50
LEVEL_S = 1.0
"""Throughput counts only if every replica has everything this soon after the last write."""


def listening(name, cluster):
    return recipient.started(recipient.__name__, name, cluster.recipient_at)


async def latency(cluster, read_wake, messages, payload=PAYLOAD, pause_s=0.0):
    """One message at a time: from before the send call until the wake, and until the ack."""
    wakes, acks, warm_up = [], [], min(WARM_UP, messages)
    for _ in range(warm_up + messages):
        began = time.monotonic()
        write = await cluster.send(payload)
        acks.append(time.monotonic() - began)
        woken_for, woken_at = await read_wake()
        if woken_for != str(write):
            raise BenchError(f"The wake after write {write} was for {woken_for}.")
        wakes.append(float(woken_at) - began)
        await asyncio.sleep(pause_s)
    return percentiles("wake", wakes[warm_up:]) | percentiles("ack", acks[warm_up:])


async def throughput(cluster, in_flight, seconds, payload=PAYLOAD):
    """Acknowledged writes a second, or None if a replica was left behind."""
    rate = await write_for(cluster.send, in_flight, seconds, payload)
    return rate if await keeps_up(cluster) else None


async def level(cluster):
    await eventually("the replicas to catch up", cluster.is_level)


async def keeps_up(cluster):
    ended = time.monotonic()
    await level(cluster)
    return time.monotonic() - ended <= LEVEL_S


async def write_for(send, in_flight, seconds, payload=PAYLOAD):
    began, written = time.monotonic(), 0

    async def write():
        nonlocal written
        while time.monotonic() < began + seconds:
            await send(payload)
            written += 1

    await asyncio.gather(*(write() for _ in range(in_flight)))
    return written / (time.monotonic() - began)


async def write_many(send, messages):
    """Returns the writes a second."""
    began, numbers = time.monotonic(), iter(range(messages))

    async def write():
        for _ in numbers:
            await send(PAYLOAD)

    await asyncio.gather(*(write() for _ in range(512)))
    return messages / (time.monotonic() - began)


async def median_ms(call, calls):
    times = []
    for _ in range(calls):
        began = time.monotonic()
        await call()
        times.append(1000 * (time.monotonic() - began))
    return statistics.median(times)


def percentiles(name, seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {f"{name}_p50_ms": cuts[49] * 1000, f"{name}_p99_ms": cuts[98] * 1000}
