"""The whole job of mail: a message is sent, its recipient has the text, and its ack is stored."""

import asyncio
import time
from itertools import count

from tests.bench import recipient
from tests.bench.recipient import text_of
from tests.bench.servers import BenchError, eventually
from tests.bench.usage import cpu_s
from tests.bench.workloads import WARM_UP, keeps_up, level, percentiles

IN_FLIGHT = 512
WINDOW = 1024
"""The most messages that may have been sent and not yet received."""
REPORT_EVERY = 32
"""Under load, the recipient reports once for this many messages, so that reports cost little."""


def receiving(name, cluster, report_every):
    return recipient.started(recipient.__name__, name, cluster.recipient_at, str(report_every))


class LoneCycles:
    """Sends each message once the last has its receipt and its recipient has the text."""

    def __init__(self, cluster, read_report):
        self._cluster = cluster
        self._read_report = read_report
        self._numbers = count()

    async def measure(self, messages, pause_s=0.0):
        """The CPU time runs until every ack is stored and every replica has everything."""
        await self._run(min(WARM_UP, messages), 0.0)
        cpu_before = cpu_s(self._cluster.pids)
        seconds = await self._run(messages, pause_s)
        cpu_ms = 1000 * (cpu_s(self._cluster.pids) - cpu_before) / messages
        return percentiles("text", seconds) | {"cycle_cpu_ms": cpu_ms}

    async def _run(self, messages, pause_s):
        seconds = []
        for _ in range(messages):
            number = next(self._numbers)
            text, began = text_of(number), time.monotonic()
            await self._cluster.send(text)
            report = await self._read_report()
            _check_complete(report, number + 1)
            seconds.append(float(report[-1]) - began)
            await asyncio.sleep(pause_s)
        await _all_acked(self._cluster)
        await level(self._cluster)
        return seconds


async def handled_per_s(cluster, read_report, seconds):
    """The time runs until the last ack is stored. Gives None if a replica was left behind."""
    room = asyncio.Semaphore(WINDOW)
    began, sent, last = time.monotonic(), 0, None

    async def send():
        nonlocal sent
        while True:
            await room.acquire()
            if sent == last:
                room.release()
                return
            sent += 1
            await cluster.send(text_of(sent - 1))

    async def follow():
        nonlocal last
        while int((report := await read_report())[0]) != last:
            if last is None and time.monotonic() > began + seconds:
                last = (sent // REPORT_EVERY + 1) * REPORT_EVERY  # a count that will be reported
            for _ in range(REPORT_EVERY):
                room.release()
        _check_complete(report, sent)

    await asyncio.gather(follow(), *(send() for _ in range(IN_FLIGHT)))
    await _all_acked(cluster)
    rate = sent / (time.monotonic() - began)
    return rate if await keeps_up(cluster) else None


def _check_complete(report, sent):
    """The recipient refuses duplicates, so the count and the highest number prove the whole set."""
    received, highest = map(int, report[:2])
    if (received, highest) != (sent, sent - 1):
        raise BenchError(f"Of {sent} messages, the recipient has {received}, up to {highest}.")


async def _all_acked(cluster):
    await eventually("every ack to be stored", cluster.is_all_acked)
