"""A whole node in this process, with its doors. It opens no socket, and can dial nobody."""

import asyncio
import logging
import os
from contextlib import AsyncExitStack
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from meshnode.doors.api_socket import ApiDoor
from meshnode.ipc.frames import FrameReader, frame
from meshnode.model import limits
from meshnode.model.errors import UnavailableError
from meshnode.model.home import Home
from meshnode.node.node import open_node
from meshnode.replication.chain import Batch
from meshnode.trust.keys import Purpose
from meshnode.trust.local import Enrolment, LocalTrust
from meshnode.trust.scope import EVERYTHING
from meshnode.trust.terms import Role, Term
from meshnode.wake.hub import Hub
from meshnode.wake.server import HubServer
from meshnode.wire.v1.api_pb2 import ChangeAgent, Login, Request, Response
from tests.fuzz.files import CONFIG
from tests.fuzz.samples import AGENT_KEY, OWN_KEY, PEER, PEER_KEY, drafts, sealed

INPUTS = 25
"""Then the node is made anew, so that earlier inputs do not close paths for good."""
PATIENCE_S = 30.0


class Transport(asyncio.Transport):
    """A client's end of a session."""

    def __init__(self, session):
        super().__init__()
        self.session = session
        self._frames = FrameReader(limits.RESPONSE_BYTES)
        self._received = asyncio.Queue()
        self._closing = False
        session.connection_made(self)
        self._received.get_nowait()  # the challenge

    async def ask(self, data):
        """Sends one frame, and returns the next."""
        self.session.data_received(len(data).to_bytes(4) + data)
        return await self._received.get()

    def write(self, data):
        self._frames.feed(data)
        for each in self._frames:
            self._received.put_nowait(each)

    def close(self):
        if not self._closing:
            self._closing = True
            asyncio.get_running_loop().call_soon(self.session.connection_lost, None)

    def is_closing(self):
        return self._closing

    def get_write_buffer_size(self):
        return 0

    def set_write_buffer_limits(self, *_):
        pass


class Subject:
    async def open(self, stack):
        folder = stack.enter_context(TemporaryDirectory(prefix="meshnode-fuzz-"))
        home = Home(Path(folder))
        OWN_KEY.save(home.node_key)
        home.agent_keys.mkdir()
        AGENT_KEY.save(home.agent_key("bob"))
        LocalTrust().with_enrolment(Enrolment(PEER, (Term(EVERYTHING, Role.ROOT),))).save(
            home.trust
        )
        node = await stack.enter_async_context(open_node(home, CONFIG, online=False))
        self.services = node.calls.services
        self.context = context = self.services.context
        self.door = ApiDoor(node.calls)
        known = (self.services.agents.directory, self.services.turns.router)
        self.hub = HubServer(home.hub_socket, Hub(context.me, b"epoch", {}, *known))
        register = ChangeAgent(action=ChangeAgent.ACTION_REGISTER, agent_id="bob")
        await self.services.agents.change("", register)
        batch = Batch.verify(sealed(PEER_KEY, bytes(16), drafts(PEER.key)[2]))
        await context.store.run(lambda ledger: ledger.entries.append(batch))

    async def call(self, agent, data):
        """One request, as bob or as the operator. None if that agent's key is gone."""
        transport = Transport(self.door._new_session())
        key = AGENT_KEY if agent else OWN_KEY
        signature = key.sign(Purpose.LOGIN, transport.session.nonce + agent.encode())
        admission = await transport.ask(frame(Login(agent_id=agent, signature=signature))[4:])
        if admission:
            return None
        response = Response.FromString(await transport.ask(data))
        transport.close()
        assert response.failure.code != "failed", response.failure.message
        return response

    async def ask(self, agent, **call):
        return await self.call(agent, Request(id=1, **call).SerializeToString())


class Runner:
    """Fails an input that makes the node log an error, fail a commit or leave a call unanswered."""

    def __init__(self):
        self._loop = self._stack = self._subject = None
        self._inputs = 0

    def run(self, play):
        errors = BufferingHandler(1000)
        errors.setLevel(logging.ERROR)
        logging.getLogger().addHandler(errors)
        self._loop = self._loop or asyncio.new_event_loop()
        try:
            with (
                patch("meshnode.federation.channels.open_channel", _no_network),
                patch("meshnode.ipc.unix.peer_uid", lambda _: os.getuid()),
                patch("meshnode.features.mail.sender.REGISTRATION_WAIT_S", 0),
            ):
                result = self._loop.run_until_complete(
                    asyncio.wait_for(self._play(play), PATIENCE_S)
                )
            assert not errors.buffer, list(map(errors.format, errors.buffer))
            return result
        finally:
            logging.getLogger().removeHandler(errors)
            self._inputs += 1
            if errors.buffer or self._inputs >= INPUTS:
                self.close()

    def close(self):
        if self._loop:
            self._loop.run_until_complete(self._stack.aclose())
            self._loop.close()
        self._loop, self._subject, self._inputs = None, None, 0

    async def _play(self, play):
        if self._subject is None:
            self._stack, self._subject = AsyncExitStack(), Subject()
            await self._subject.open(self._stack)
        result = await play(self._subject)
        assert self._subject.context.store.failure is None
        return result


def _no_network(*_):
    raise UnavailableError("A node that is being fuzzed dials nobody.")


runner = Runner()
