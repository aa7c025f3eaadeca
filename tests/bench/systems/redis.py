"""A Redis primary and two replicas, which sync every write, and a stream, through redis-py."""

import asyncio
from contextlib import asynccontextmanager

import redis
import redis.asyncio

from meshnode.lab.mesh import PATIENCE_S
from tests.bench.servers import BenchError, Servers, eventually, version_of

SYNCS = True

_PAGE = 1000


def version():
    return version_of("redis-server")


class Cluster:
    def __init__(self, primary, recipient_at, pids):
        self.pids = pids
        self.recipient_at = recipient_at
        self._primary = primary
        self._payloads = []
        self._batch = None

    async def send(self, payload):
        """Sends that start together share a pipeline, which is how Redis takes many writes."""
        if not self._payloads:
            self._batch = asyncio.create_task(self._write_batch())
        index = len(self._payloads)
        self._payloads.append(payload)
        return (await self._batch)[index]

    async def _write_batch(self):
        payloads, self._payloads = self._payloads, []
        pipeline = self._primary.pipeline(transaction=False)
        for payload in payloads:
            pipeline.xadd("inbox", {"text": payload})
        ids, is_synced = await _execute_synced(pipeline, replicas=1)
        if not is_synced:
            raise BenchError("A write was not synced on the primary and a replica.")
        return ids

    async def is_level(self):
        """Redis waits only for a connection's own writes, so this makes one, after all others."""
        probe = self._primary.pipeline(transaction=False).incr("probes")
        return (await _execute_synced(probe, replicas=2))[1]

    async def is_all_acked(self):
        [group] = await self._primary.xinfo_groups("inbox")
        return group["pending"] == group["lag"] == 0


@asynccontextmanager
async def cluster():
    with Servers() as servers:
        clients, peers = servers.addresses(3), servers.addresses(3)
        for number, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            folder = servers.path / str(number)
            folder.mkdir()
            host, port = client.split(":")
            settings = {
                "dir": folder,
                "bind": host,
                "port": port,
                "appendonly": "yes",
                "appendfsync": "always",
                # No snapshot or rewrite of the log takes a core in the middle of a measurement.
                "save": '""',
                "auto-aof-rewrite-percentage": 0,
                "repl-diskless-sync-delay": 0,
                # The TLS port always verifies the other end's certificate.
                "tls-port": peer.split(":")[1],
                "tls-replication": "yes",
                "tls-cert-file": servers.certificate,
                "tls-key-file": servers.key,
                "tls-ca-cert-file": servers.authority,
                "replicaof": peers[0].replace(":", " ") if number else "no one",
            }
            config = folder / "redis.conf"
            config.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
            servers.launch("redis-server", config)
        async with _connect(redis.asyncio, clients[0]) as primary:
            made = Cluster(primary, ",".join(clients[:2]), servers.pids)
            await eventually("Redis's replicas", made.is_level, redis.ConnectionError)
            await primary.xgroup_create("inbox", "recipient", mkstream=True)
            yield made


async def wakes(addresses):
    async with _connect(redis.asyncio, addresses.split(",")[1]) as replica:
        await replica.ping()
        yield None
        last = "0"
        while True:
            [(_, entries)] = await replica.xread({"inbox": last}, block=0)
            for last, _ in entries:
                yield last


def receive(addresses, ready, handle):
    """Reads from the primary, because a replica refuses XREADGROUP, which is a write."""
    with _connect(redis, addresses.split(",")[0]) as primary:
        pipeline = primary.pipeline(transaction=False)
        ready()
        while True:
            pipeline.xreadgroup("recipient", "recipient", {"inbox": ">"}, count=_PAGE, block=0)
            [(_, entries)] = pipeline.execute()[-1]
            for _, fields in entries:
                handle(fields["text"])
            pipeline.xack("inbox", "recipient", *(id_ for id_, _ in entries))  # with the next read


async def _execute_synced(pipeline, replicas):
    """Returns the replies, and whether the primary and that many replicas have synced them.

    WAIT means only that a replica has received a write, and WAITAOF that it has synced it. Alone,
    WAITAOF takes a second: the replica answers just before it syncs, and next reports on a timer.
    After WAIT, it asks again and is answered at once.
    """
    timeout_ms = int(1000 * PATIENCE_S)
    pipeline.wait(replicas, timeout_ms).waitaof(1, replicas, timeout_ms)
    *replies, _, (on_primary, on_replicas) = await pipeline.execute()
    return replies, on_primary and on_replicas >= replicas


def _connect(library, address):
    url = f"redis://{address}"
    return library.from_url(url, protocol=2, decode_responses=True, socket_timeout=None)
