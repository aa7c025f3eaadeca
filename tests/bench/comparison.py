"""One round of what every system is measured by, on a fresh cluster."""

import time

from tests.bench.systems import system
from tests.bench.workloads import latency, listening, throughput

LARGE = "x" * 64 * 1024
PACE_S = 0.02


async def compare(name, sizes):
    few = max(2, sizes.messages // 10)
    async with system(name).cluster() as cluster:
        async with listening(name, cluster) as read_wake:
            figures = await latency(cluster, read_wake, sizes.messages)
            paced = await latency(cluster, read_wake, few, pause_s=PACE_S)
            large = await latency(cluster, read_wake, few, LARGE)
        began, cpu_before = time.monotonic(), time.process_time()
        for in_flight in (64, 512):
            figures[f"throughput_{in_flight}"] = await throughput(cluster, in_flight, sizes.load_s)
        client_cores = (time.process_time() - cpu_before) / (time.monotonic() - began)
        return figures | {
            "loaded_client_cores": client_cores,
            "paced_wake_p50_ms": paced["wake_p50_ms"],
            "large_wake_p50_ms": large["wake_p50_ms"],
            "large_throughput_16": await throughput(cluster, 16, sizes.load_s / 3, LARGE),
        }
