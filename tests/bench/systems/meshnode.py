"""Four nodes with default settings, and so W=2, through the public SDK."""

from contextlib import asynccontextmanager
from inspect import signature

from meshnode import AsyncClient, AsyncWakeListener, Client, __version__
from meshnode.lab.mesh import LabMesh
from tests.bench.servers import BenchError

SYNCS = True


def version():
    return __version__


class Cluster:
    def __init__(self, mesh, client):
        self.mesh = mesh
        self.client = client
        self.recipient_at = str(mesh.nodes[-1].home.path)

    @property
    def pids(self):
        return [node.process.pid for node in self.mesh.nodes]

    async def send(self, payload, dedupe_key=None):
        receipt = await self.client.notify("recipient", payload, dedupe_key=dedupe_key)
        if not receipt.quorum_met or receipt.needed != 2:
            raise BenchError(f"A write did not meet a quorum of 2: {receipt}")
        return receipt.id

    async def is_level(self):
        return self.mesh.is_converged()

    async def is_all_acked(self):
        async with AsyncClient("recipient", home=self.recipient_at) as reader:
            return (await reader.inbox(limit=1, peek=True)).unread_count == 0


@asynccontextmanager
async def cluster(size=4, first=None, last=None):
    """`first` has settings for the sender's node, and `last` for the recipient's."""
    with LabMesh() as mesh:
        settings = {0: first, size - 1: last}
        nodes = [mesh.add(f"node-{n}", **settings.get(n) or {}) for n in range(size)]
        mesh.start(nodes)
        mesh.enroll_all()
        mesh.converge()
        nodes[0].agent("sender").close()
        nodes[-1].agent("recipient").close()
        mesh.converge()
        async with AsyncClient("sender", home=nodes[0].home.path) as client:
            yield Cluster(mesh, client)


async def wakes(home):
    async with AsyncWakeListener("recipient", home=home) as listener:
        yield None
        async for wake in listener:
            if wake.reason == "wake":
                yield wake.inbox_row_id


def receive(home, ready, handle):
    """Runs the loop of the README. That of release 1 has no `auto_ack`."""
    with Client("recipient", home=home) as client:
        ready()
        if "auto_ack" in signature(client.messages).parameters:
            for message in client.messages(auto_ack=True):
                handle(message.payload)
        else:
            for message in client.messages():
                handle(message.payload)
                client.ack(message)
