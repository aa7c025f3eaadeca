"""What a large store costs: two meshes of two nodes, filled once and then measured in turn."""

import time

from meshnode import AsyncClient
from tests.bench.systems import meshnode
from tests.bench.workloads import PAYLOAD, level, median_ms, write_many
from tests.faults.nodes import stop


async def measure_growth(sizes):
    """Returns the figures of each round."""
    async with meshnode.cluster(2) as small, meshnode.cluster(2) as large:
        await write_many(small.send, sizes.small_store)
        await write_many(large.send, sizes.large_store)
        rounds = []
        for _ in range(sizes.rounds):
            rounds.append({})
            for size, cluster in (("small", small), ("large", large)):
                figures = await _measure(cluster, max(1, sizes.messages // 10))
                rounds[-1] |= {f"{size}_store_{name}": ms for name, ms in figures.items()}
        return rounds


async def _measure(cluster, calls):
    host = cluster.mesh.nodes[-1]
    stop(host)
    began = time.monotonic()
    host.start()
    start_ms = 1000 * (time.monotonic() - began)
    await level(cluster)
    async with AsyncClient("recipient", home=host.home.path) as reader:
        return {
            "start_ms": start_ms,
            "send_ms": await median_ms(lambda: cluster.send(PAYLOAD), calls),
            "page_ms": await median_ms(lambda: reader.inbox(peek=True), calls),
        }
