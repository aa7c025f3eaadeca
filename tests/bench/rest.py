"""Memories written through REST to one of four nodes, while all four index their words.

The client is bare asyncio: httpx would take more of the processors than the node does.
"""

import asyncio
import json
import re
import time
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle

from meshnode.lab.mesh import free_address
from tests.bench.corpus import Corpus
from tests.bench.servers import BenchError
from tests.bench.systems import meshnode
from tests.bench.workloads import keeps_up, median_ms, write_for
from tests.e2e.http.steps import api_key

CONNECTIONS = 64
TEXTS = 5000

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


async def measure_rest(sizes):
    """Measures one round. Each connection has one write in flight."""
    address = free_address()
    async with (
        meshnode.cluster(first={"http_listen": address}) as cluster,
        AsyncExitStack() as stack,
    ):
        key = api_key(cluster.mesh.nodes[0], "sender")
        requests = cycle([_request(address, key, each) for each in Corpus(TEXTS).memories])
        idle = [await stack.enter_async_context(_connected(address)) for _ in range(CONNECTIONS)]

        async def write(_=None):
            connection = idle.pop()
            await _post(*connection, next(requests))
            idle.append(connection)

        await write_for(write, CONNECTIONS, sizes.load_s / 2)  # the index processes start
        await cluster.client.memory.search("task")
        rate = await write_for(write, CONNECTIONS, sizes.load_s)
        ended = time.monotonic()
        await cluster.client.memory.search("task-0")
        searchable_ms = 1000 * (time.monotonic() - ended)
        return {
            "rest_quorum_writes_per_s": rate if await keeps_up(cluster) else None,
            "rest_searchable_after_load_ms": searchable_ms,
            "rest_one_write_ms": await median_ms(write, sizes.messages // 10),
        }


def _request(address, key, memory):
    body = json.dumps(memory)
    return (
        f"POST /api/v1/memories HTTP/1.1\r\nHost: {address}\r\nX-API-Key: {key}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


@asynccontextmanager
async def _connected(address):
    reader, writer = await asyncio.open_connection(address.host, address.port)
    try:
        yield reader, writer
    finally:
        writer.close()


async def _post(reader, writer, request):
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    receipt = json.loads(await reader.readexactly(int(_LENGTH.search(head)[1])))
    if not head.startswith(b"HTTP/1.1 201") or not receipt["quorum_met"] or receipt["needed"] != 2:
        raise BenchError(f"A write did not meet a quorum of 2: {receipt}")
