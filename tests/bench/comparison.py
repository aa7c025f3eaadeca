"""One round of what every system is measured by, on fresh clusters."""

import time

from tests.bench.handling import REPORT_EVERY, LoneCycles, handled_per_s, receiving
from tests.bench.systems import system
from tests.bench.usage import peak_mib
from tests.bench.workloads import latency, listening, throughput

LARGE = "x" * 64 * 1024
PACE_S = 0.02


async def compare(name, sizes):
    few = max(2, sizes.messages // 10)
    return await _mail(name, sizes, few) | await _wakes_and_writes(name, sizes, few)


async def _mail(name, sizes, few):
    async with system(name).cluster() as cluster:
        async with receiving(name, cluster, 1) as read_report:
            cycles = LoneCycles(cluster, read_report)
            figures = await cycles.measure(sizes.messages)
            paced = await cycles.measure(few, PACE_S)
        async with receiving(name, cluster, REPORT_EVERY) as read_report:
            figures["handled_per_s"] = await handled_per_s(cluster, read_report, sizes.load_s)
        return figures | {
            "handled_resident_mib": peak_mib(cluster.pids),
            "paced_text_p50_ms": paced["text_p50_ms"],
            "paced_cycle_cpu_ms": paced["cycle_cpu_ms"],
        }


async def _wakes_and_writes(name, sizes, few):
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
