"""Three NATS servers, and a JetStream stream on files with three replicas, through nats-py."""

import asyncio
import json
from contextlib import asynccontextmanager

import nats
import uvloop
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, StorageType

from meshnode.lab.mesh import PATIENCE_S
from tests.bench.servers import Servers, eventually, is_at_least, version_of

SYNCS = is_at_least("nats-server", "2.10.27")
"""2.9 has no setting for it. This is the oldest version that was seen to sync its Raft log too."""

_PASSING = (nats.errors.Error, OSError, TimeoutError)


def version():
    return version_of("nats-server")


class Cluster:
    def __init__(self, connection, recipient_at, pids):
        self.pids = pids
        self._streams = connection.jetstream(timeout=PATIENCE_S)
        self.recipient_at = recipient_at

    async def send(self, payload):
        return (await self._streams.publish("inbox", payload.encode())).seq

    async def is_level(self):
        replicas = (await self._streams.stream_info("mail")).cluster.replicas
        return len(replicas) == 2 and all(each.current and not each.lag for each in replicas)

    async def is_all_acked(self):
        consumer = await self._streams.consumer_info("mail", "recipient")
        return consumer.num_pending == consumer.num_ack_pending == 0


@asynccontextmanager
async def cluster():
    with Servers() as servers:
        clients, peers = servers.addresses(3), servers.addresses(3)
        tls = {
            "cert_file": servers.certificate,
            "key_file": servers.key,
            "ca_file": servers.authority,
        }
        syncing = {"sync_interval": "always"} if SYNCS else {}
        for number, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            routes = [f"nats://{other}" for other in peers if other != peer]
            settings = {
                "server_name": client,
                "listen": client,
                "jetstream": {"store_dir": servers.path / str(number), **syncing},
                # A route always verifies the other end's certificate.
                "cluster": {"name": "bench", "listen": peer, "routes": routes, "tls": tls},
            }
            config = servers.path / f"{number}.conf"
            config.write_text(json.dumps(settings, default=str, indent=1))
            servers.launch("nats-server", "--config", config)

        async def make_stream():
            async with await _connect(clients[0]) as connection:
                made = await connection.jetstream(timeout=1).add_stream(
                    name="mail", subjects=["inbox"], storage=StorageType.FILE, num_replicas=3
                )
                return made.cluster.leader

        leader = await eventually("the stream's leader", make_stream, _PASSING)
        async with await _connect(leader) as connection:
            follower = next(each for each in clients if each != leader)
            yield Cluster(connection, follower, servers.pids)


async def wakes(address):
    async with await _connect(address) as connection:
        arrived = asyncio.Queue()
        config = ConsumerConfig(ack_policy=AckPolicy.NONE, deliver_policy=DeliverPolicy.NEW)
        streams = connection.jetstream(timeout=PATIENCE_S)
        await streams.subscribe("inbox", cb=arrived.put, config=config, manual_ack=True)
        yield None
        while True:
            yield (await arrived.get()).metadata.sequence.stream


def receive(address, ready, handle):
    uvloop.run(_receive(address, ready, handle))


async def _receive(address, ready, handle):
    """A durable push consumer, with the stream's three replicas. No ack waits for a reply."""
    async with await _connect(address) as connection:
        config = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, max_ack_pending=-1)
        streams = connection.jetstream(timeout=PATIENCE_S)
        subscription = await streams.subscribe("inbox", durable="recipient", config=config)
        ready()
        async for message in subscription.messages:
            handle(message.data.decode())
            await message.ack()


async def _connect(address):
    async def ignore_error(_):
        """Errors reach the caller, and need not be logged as well."""

    return await nats.connect(f"nats://{address}", allow_reconnect=False, error_cb=ignore_error)
