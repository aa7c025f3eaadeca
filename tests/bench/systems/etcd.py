"""Three etcd members: a put on the leader, and a watch on a follower, through bare gRPC stubs."""

from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count

import grpc
from aetcd import rpc

from tests.bench.servers import Servers, eventually, version_of

SYNCS = True


def version():
    return version_of("etcd")


class Cluster:
    def __init__(self, channels, leader):
        self._members = [rpc.MaintenanceStub(channel) for channel in channels.values()]
        self._put = rpc.KVStub(channels[leader]).Put
        self._numbers = count()
        self.recipient_at = next(address for address in channels if address != leader)

    async def send(self, payload):
        key = b"inbox/%012d" % next(self._numbers)
        return (await self._put(rpc.PutRequest(key=key, value=payload.encode()))).header.revision

    async def is_level(self):
        statuses = [await member.Status(rpc.StatusRequest()) for member in self._members]
        return len({status.header.revision for status in statuses}) == 1


@asynccontextmanager
async def cluster():
    async with AsyncExitStack() as stack:
        servers = stack.enter_context(Servers())
        clients, peers = servers.addresses(3), servers.addresses(3)
        members = ",".join(f"m{number}=https://{peer}" for number, peer in enumerate(peers))
        for number, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            servers.launch(
                "etcd",
                f"--name=m{number}",
                f"--data-dir={servers.path / str(number)}",
                f"--listen-client-urls=http://{client}",
                f"--advertise-client-urls=http://{client}",
                f"--listen-peer-urls=https://{peer}",
                f"--initial-advertise-peer-urls=https://{peer}",
                f"--initial-cluster={members}",
                "--peer-client-cert-auth",
                f"--peer-trusted-ca-file={servers.authority}",
                f"--peer-cert-file={servers.certificate}",
                f"--peer-key-file={servers.key}",
            )
        channels = {each: await stack.enter_async_context(_channel(each)) for each in clients}

        async def find_leader():
            leader = None
            for address, channel in channels.items():
                status = await rpc.MaintenanceStub(channel).Status(rpc.StatusRequest(), timeout=5)
                if status.leader == status.header.member_id:
                    leader = address
            return leader

        yield Cluster(channels, await eventually("etcd's leader", find_leader, grpc.RpcError))


async def wakes(address):
    async with _channel(address) as channel:
        watch = rpc.WatchStub(channel).Watch()
        inbox = rpc.WatchCreateRequest(key=b"inbox/", range_end=b"inbox0")
        await watch.write(rpc.WatchRequest(create_request=inbox))
        await watch.read()
        yield None
        while True:
            for event in (await watch.read()).events:
                yield event.kv.mod_revision


def _channel(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
    return grpc.aio.insecure_channel(f"ipv4:{address}", options)
