"""Search and recall in a large store, and what the index's work does to wakes.

There are two nodes. The recipient's has the model, answers the queries, and embeds every memory.
"""

import asyncio
import os
import re
import signal
import statistics
import sys
import time
from collections import defaultdict
from contextlib import contextmanager

from meshnode import AsyncClient
from meshnode.model.limits import BULK_MEMORIES, MIB
from tests.bench.corpus import Corpus, vocabulary
from tests.bench.servers import BenchError
from tests.bench.systems import meshnode
from tests.bench.usage import peak_mib
from tests.bench.workloads import latency, level, listening, percentiles
from tests.search.model import model_folder

SLOW_QUERIES = 2
"""How many run at once. It is the most that a node runs for one agent."""


async def measure_memory(sizes):
    """Returns several series of figures, each with one value for each round."""
    corpus = Corpus(sizes.memories)
    async with (
        meshnode.cluster(2, last={"recall_model": str(model_folder())}) as cluster,
        AsyncClient("recipient", home=cluster.recipient_at) as reader,
        listening("meshnode", cluster) as read_wake,
    ):

        async def wakes(name):
            figures = await latency(cluster, read_wake, sizes.messages)
            return {f"{name}_{key}": figures[key] for key in ("wake_p50_ms", "wake_p99_ms")}

        host, rounds = cluster.mesh.nodes[-1], range(sizes.rounds)
        began = time.monotonic()
        await _fill(cluster, reader, corpus)
        once = {"memories_stored_and_indexed_s": time.monotonic() - began}
        embedding = [await _while_embedding(host, reader, wakes) for _ in rounds]
        await _until_embedded(reader, sizes)
        once["memories_embedded_s"] = time.monotonic() - began
        queries = [
            await _searches(reader, corpus, sizes) | await _recalls(reader, corpus, sizes)
            for _ in rounds
        ]
        querying = [await _while_querying(reader, wakes) for _ in rounds]
        return [[once | _footprint(host)], queries, embedding, querying]


async def _fill(cluster, reader, corpus):
    print(f"memory: writing {len(corpus.memories):,} memories", file=sys.stderr)
    for first in range(0, len(corpus.memories), BULK_MEMORIES):
        bulk = corpus.memories[first : first + BULK_MEMORIES]
        for receipt in await cluster.client.memory.store_many(bulk):
            if isinstance(receipt, Exception):
                raise receipt
    await level(cluster)
    for client in (cluster.client, reader):
        while warning := (await client.memory.search("task-0")).warning:
            if "catching up" not in warning:
                raise BenchError(warning)


async def _unembedded(reader):
    """How many memories lack their vectors. None while the model loads."""
    page = await reader.memory.recall("?")
    if page.mode == "hybrid" and not page.warning:
        return 0
    if counted := re.search(r"so far: ([\d,]+)\. The node is embedding", page.warning or ""):
        return int(counted[1].replace(",", ""))
    if "still loading" not in (page.warning or ""):
        raise BenchError(page.warning or "The node has no model.")
    return None


async def _until_embedded(reader, sizes):
    tell_at = 0.0
    while (left := await _unembedded(reader)) != 0:
        if left and time.monotonic() > tell_at:
            print(f"memory: {left:,} of {sizes.memories:,} are still to embed", file=sys.stderr)
            tell_at = time.monotonic() + 60
        await asyncio.sleep(0.5)


async def _while_embedding(host, reader, wakes):
    """Compares wakes with the index process running and paused, while a backlog lasts."""
    while await _unembedded(reader) is None:
        await asyncio.sleep(0.1)
    with _frozen(_index_pid(host)):
        plain = await wakes("not_embedding")
    strained = await wakes("embedding")
    return plain | (strained if await _unembedded(reader) else dict.fromkeys(strained))


async def _while_querying(reader, wakes):
    """Measures wakes while the slowest search, for the most frequent word, is repeated."""
    seconds, is_over = [], False

    async def keep_asking():
        while not is_over:
            seconds.append(await _timed(reader.memory.search(vocabulary()[0]), "keyword"))

    plain = await wakes("not_querying")
    asking = asyncio.gather(*(keep_asking() for _ in range(SLOW_QUERIES)))
    try:
        strained = await wakes("querying")
    finally:
        is_over = True
        await asking
    return plain | strained | {"slow_query_ms": 1000 * statistics.median(seconds)}


async def _searches(reader, corpus, sizes):
    by_kind = defaultdict(list)
    for kind, text, namespace in corpus.searches(sizes.queries):
        by_kind[kind].append(
            await _timed(reader.memory.search(text, namespace=namespace), "keyword")
        )
    return percentiles("search", [each for kind in by_kind.values() for each in kind]) | {
        f"search_{kind}_p50_ms": 1000 * statistics.median(each) for kind, each in by_kind.items()
    }


async def _recalls(reader, corpus, sizes):
    seconds = [
        await _timed(reader.memory.recall(text, namespace=namespace), "hybrid")
        for text, namespace in corpus.questions(sizes.queries)
    ]
    return percentiles("recall", seconds)


async def _timed(query, mode):
    began = time.monotonic()
    page = await query
    seconds = time.monotonic() - began
    if page.warning or page.mode != mode or not page.memories:
        raise BenchError(f"A query found {page.count} in mode {page.mode}. {page.warning or ''}")
    return seconds


def _footprint(host):
    return {
        "index_resident_mib": peak_mib([_index_pid(host)]),
        "index_disk_mib": sum(path.stat().st_size for path in host.home.index.iterdir()) / MIB,
    }


def _index_pid(host):
    return int(re.findall(r"index process has started: pid (\d+)", host.home.log.read_text())[-1])


@contextmanager
def _frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
