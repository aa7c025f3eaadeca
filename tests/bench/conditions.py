"""One round of meshnode alone: its wakes under strain, its catch-up and its footprint."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack, contextmanager

from meshnode import AsyncClient
from tests.bench import idle_listeners, recipient
from tests.bench.hub_hop import bare_hub
from tests.bench.servers import eventually
from tests.bench.systems import meshnode
from tests.bench.usage import peak_mib
from tests.bench.workloads import (
    PAYLOAD,
    keeps_up,
    latency,
    level,
    listening,
    median_ms,
    write_for,
    write_many,
)
from tests.faults.nodes import pause, resume, stop


async def measure_conditions(sizes):
    async with meshnode.cluster() as cluster:
        figures = await _strained_wakes(cluster, sizes)
        figures["own_keys_512"] = await _own_keys(cluster, sizes)
        figures["all_writing_512"] = await _all_writing(cluster, sizes)
        loaded_mib = peak_mib(cluster.pids)
    async with meshnode.cluster() as cluster:
        figures |= await _catch_up(cluster, sizes)
        figures["resident_mib"] = max(loaded_mib, peak_mib(cluster.pids))
        origin = cluster.mesh.nodes[0]
        stop(origin)
        figures["disk_bytes_per_message"] = origin.home.store.stat().st_size / sizes.backlog
    async with bare_hub() as hub, listening("meshnode", hub) as read_wake:
        figures["hub_hop_p50_ms"] = (await latency(hub, read_wake, sizes.messages))["wake_p50_ms"]
    return figures


async def _strained_wakes(cluster, sizes):
    async def measure():
        return await latency(cluster, read_wake, sizes.messages)

    nodes = cluster.mesh.nodes
    async with listening("meshnode", cluster) as read_wake:
        plain = await measure()
        others = str(sizes.listeners - 1)
        async with recipient.started(idle_listeners.__name__, cluster.recipient_at, others):
            await level(cluster)
            crowded = await measure()
        with _frozen(nodes[1]):
            stopped = await measure()
    await level(cluster)
    with _frozen(nodes[-1]):  # the peer that would have made the quorum
        passed_over_ms = await median_ms(lambda: cluster.send(PAYLOAD), sizes.messages // 4)
    await level(cluster)
    return {
        "plain_wake_p50_ms": plain["wake_p50_ms"],
        "crowded_wake_p50_ms": crowded["wake_p50_ms"],
        "stopped_wake_p50_ms": stopped["wake_p50_ms"],
        "plain_ack_p50_ms": plain["ack_p50_ms"],
        "stopped_host_ack_p50_ms": passed_over_ms,
    }


@contextmanager
def _frozen(node):
    pause([node])
    try:
        yield
    finally:
        resume([node])


async def _own_keys(cluster, sizes):
    """Measures writes with the sender's own dedupe keys, whose ids scatter over the index."""
    rate = await write_for(lambda text: cluster.send(text, uuid.uuid4().hex), 512, sizes.load_s)
    return rate if await keeps_up(cluster) else None


async def _all_writing(cluster, sizes):
    """Measures throughput while all four nodes write, with 512 writes in flight in total."""
    async with AsyncExitStack() as clients:
        writers = []
        for number, node in enumerate(cluster.mesh.nodes):
            client = AsyncClient(f"writer-{number}", home=node.home.path)
            await client.register()
            writers.append(
                meshnode.Cluster(cluster.mesh, await clients.enter_async_context(client))
            )
        loads = (write_for(each.send, 512 // len(writers), sizes.load_s) for each in writers)
        rate = sum(await asyncio.gather(*loads))
    return rate if await keeps_up(cluster) else None


async def _catch_up(cluster, sizes):
    """The recipient's host misses a backlog. Its start-up counts as part of catching up."""
    absent = cluster.mesh.nodes[-1]
    absent.kill()
    live = await write_many(cluster.send, sizes.backlog)
    await level(cluster)
    began = time.monotonic()
    absent.start()
    async with AsyncClient("recipient", home=absent.home.path) as client:

        async def has_all():
            return (await client.inbox(limit=1, peek=True)).unread_count == sizes.backlog

        await eventually("the backlog", has_all)
    return {"live_per_s": live, "catch_up_per_s": sizes.backlog / (time.monotonic() - began)}
