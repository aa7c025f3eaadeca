"""Three NATS servers, and a JetStream stream on files with three replicas, through nats-py."""

import asyncio
import json
from contextlib import asynccontextmanager

import nats
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, StorageType

from meshnode.lab.mesh import PATIENCE_S
from tests.bench.servers import Servers, eventually, version_of

SYNCS = False

_PASSING = (nats.errors.Error, OSError, TimeoutError)


def version():
    return version_of("nats-server")


class Cluster:
    def __init__(self, connection, recipient_at):
        self._streams = connection.jetstream(timeout=PATIENCE_S)
        self.recipient_at = recipient_at

    async def send(self, payload):
        return (await self._streams.publish("inbox", payload.encode())).seq

    async def is_level(self):
        replicas = (await self._streams.stream_info("mail")).cluster.replicas
        return len(replicas) == 2 and all(each.current and not each.lag for each in replicas)


@asynccontextmanager
async def cluster():
    with Servers() as servers:
        clients, peers = servers.addresses(3), servers.addresses(3)
        tls = {
            "cert_file": servers.certificate,
            "key_file": servers.key,
            "ca_file": servers.authority,
        }
        for number, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            routes = [f"nats://{other}" for other in peers if other != peer]
            settings = {
                "server_name": client,
                "listen": client,
                "jetstream": {"store_dir": servers.path / str(number)},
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
            yield Cluster(connection, next(each for each in clients if each != leader))


async def wakes(address):
    async with await _connect(address) as connection:
        arrived = asyncio.Queue()
        config = ConsumerConfig(ack_policy=AckPolicy.NONE, deliver_policy=DeliverPolicy.NEW)
        streams = connection.jetstream(timeout=PATIENCE_S)
        await streams.subscribe("inbox", cb=arrived.put, config=config, manual_ack=True)
        yield None
        while True:
            yield (await arrived.get()).metadata.sequence.stream


async def _connect(address):
    async def ignore_error(_):
        """Errors reach the caller, and need not be logged as well."""

    return await nats.connect(f"nats://{address}", allow_reconnect=False, error_cb=ignore_error)
