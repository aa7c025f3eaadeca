"""A real node in the test's own process and event loop."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

from meshnode.api.operation import OPERATOR
from meshnode.doors.calls import Caller
from meshnode.lab.mesh import PATIENCE_S
from meshnode.model.concurrency import until
from meshnode.node.node import open_node
from meshnode.record.store import resolving
from meshnode.wire.v1.api_pb2 import ChangeAgent, ChangePeer, ChangeToken, Notify, Report, Request
from meshnode.wire.v1.log_pb2 import Mail


class Inside:
    def __init__(self, node):
        self.services = node.calls.services
        self.context = self.services.context
        self.store = self.context.store
        self.calls = node.calls

    async def call(self, caller=OPERATOR, **call):
        async with asyncio.timeout(PATIENCE_S):
            response = await self.calls.answer(Caller.on_socket(caller), Request(**call))
        return json.loads(response.document) if response.document else response

    async def register(self, agent):
        await self.call(change_agent=ChangeAgent(action="ACTION_REGISTER", agent_id=agent))

    async def change_peer(self, action, peer, **fields):
        call = ChangePeer(action=f"ACTION_{action}", peer=peer, **fields)
        return await self.call(change_peer=call)

    async def change_token(self, action, **fields):
        return await self.call(change_token=ChangeToken(action=f"ACTION_{action}", **fields))

    async def send(self, agent, payload="hello"):
        """To itself. Returns the receipt."""
        receipt = asyncio.get_running_loop().create_future()
        mail = Mail(payload=payload, dedupe_key=os.urandom(8).hex())
        call = Notify(to=agent, mail=mail, quorum=1)
        self.services.mail.sender.notify(agent, call, resolving(receipt))
        return await asyncio.wait_for(receipt, PATIENCE_S)

    async def alerts(self):
        return (await self.call(report=Report(topic="TOPIC_STATUS")))["alerts"]


@asynccontextmanager
async def inside(node, *, online=False):
    """`node` is a LabNode that is not running."""
    async with open_node(node.home, node.config, online=online) as opened:
        yield Inside(opened)


async def eventually(condition):
    assert await until(condition, PATIENCE_S)
