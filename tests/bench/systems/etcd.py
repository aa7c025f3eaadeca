"""Three etcd members: a put on the leader, and a watch on a follower, through bare gRPC stubs."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count

import grpc
import uvloop
from aetcd import rpc

from tests.bench.servers import Servers, eventually, version_of

SYNCS = True

_INBOX = {"key": b"inbox/", "range_end": b"inbox0"}
_TXN_OPS = 128
"""The most operations that etcd allows in a transaction, by default."""


def version():
    return version_of("etcd")


class Cluster:
    def __init__(self, channels, leader, pids):
        self.pids = pids
        self._members = [rpc.MaintenanceStub(channel) for channel in channels.values()]
        self._kv = rpc.KVStub(channels[leader])
        self._numbers = count()
        self.recipient_at = next(address for address in channels if address != leader)

    async def send(self, payload):
        key = b"inbox/%012d" % next(self._numbers)
        return (await self._kv.Put(rpc.PutRequest(key=key, value=payload.encode()))).header.revision

    async def is_level(self):
        statuses = [await member.Status(rpc.StatusRequest()) for member in self._members]
        return len({status.header.revision for status in statuses}) == 1

    async def is_all_acked(self):
        return (await self._kv.Range(rpc.RangeRequest(**_INBOX, count_only=True))).count == 0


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

        leader = await eventually("etcd's leader", find_leader, grpc.RpcError)
        yield Cluster(channels, leader, servers.pids)


async def wakes(address):
    async with _channel(address) as channel:
        watch = await _watch_puts(channel)
        yield None
        while True:
            for event in (await watch.read()).events:
                yield event.kv.mod_revision


def receive(address, ready, handle):
    uvloop.run(_receive(address, ready, handle))


async def _receive(address, ready, handle):
    async with _channel(address) as channel, asyncio.TaskGroup() as tasks:
        watch, handled = await _watch_puts(channel), asyncio.Queue()
        tasks.create_task(_delete(rpc.KVStub(channel), handled))
        ready()
        while True:
            for event in (await watch.read()).events:
                handle(event.kv.value.decode())
                handled.put_nowait(event.kv.key)


async def _delete(kv, handled):
    """An ack deletes the key. Keys that are handled during one delete share the next."""
    while True:
        keys = [await handled.get(), *(handled.get_nowait() for _ in range(handled.qsize()))]
        ops = [rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key)) for key in keys]
        batches = (ops[first : first + _TXN_OPS] for first in range(0, len(ops), _TXN_OPS))
        await asyncio.gather(*(kv.Txn(rpc.TxnRequest(success=batch)) for batch in batches))


async def _watch_puts(channel):
    watch = rpc.WatchStub(channel).Watch()
    puts = rpc.WatchCreateRequest(**_INBOX, filters=[rpc.WatchCreateRequest.NODELETE])
    await watch.write(rpc.WatchRequest(create_request=puts))
    await watch.read()
    return watch


def _channel(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
    return grpc.aio.insecure_channel(f"ipv4:{address}", options)
