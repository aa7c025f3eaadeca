"""A real hub and a real listener's process, with no store, no link and no node between them."""

import os
from contextlib import asynccontextmanager

from meshnode.client.identity import Identity
from meshnode.lab.mesh import LabMesh
from meshnode.model.mail import ID_BYTES, Arrival, InboxCounts
from meshnode.model.routing import IDLE, route
from meshnode.trust.keys import SigningKey
from meshnode.wake.hub import Hub
from meshnode.wake.server import HubServer
from tests.bench.servers import BenchError


class BareHub:
    """Stands in for a cluster, and for the rest of the node."""

    def __init__(self, home):
        self.recipient_at = str(home.path)
        node = SigningKey.load(home.node_key).public
        self.hub = Hub(node, b"bench", {}, self, self)
        self._key = Identity.of_agent("recipient", home.path).key().public
        self._sent = 0

    async def send(self, payload):
        self._sent += 1
        id_ = os.urandom(ID_BYTES)
        arrival = Arrival("recipient", self._sent, id_, "sender", bytes(32), 0, b"", 0)
        self.hub.wake("recipient", [arrival])
        return id_.hex()

    def key_of(self, agent):
        return self._key

    def counts_of(self, agent):
        return InboxCounts(self._sent, self._sent)

    def state_of(self, agent):
        return IDLE

    def decision_for(self, agent, policy=0, depth=0):
        return route(IDLE).decision

    decision_for_inbox = decision_for

    def namespaces_of(self, agent):
        return ()

    def set_listening(self, agent, listening):
        pass


@asynccontextmanager
async def bare_hub():
    with LabMesh() as mesh:
        node = mesh.add("node")
        node.start()
        node.agent("recipient").close()
        node.kill()
        bare = BareHub(node.home)
        async with HubServer(node.home.hub_socket, bare.hub):
            yield bare
        if bare.hub.counters["welcome"] != 1:
            raise BenchError("The listener lost its connection, so replays were timed.")
