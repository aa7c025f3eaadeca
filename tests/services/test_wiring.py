"""A service that is added to the list needs no other wiring."""

import asyncio

import pytest

from meshnode.features.mail.kinds import MailChanges
from meshnode.features.services import Services
from meshnode.lab.mesh import LabMesh
from meshnode.model.errors import UnavailableError
from meshnode.runtime.service import Service
from meshnode.wire.v1.api_pb2 import Notify
from meshnode.wire.v1.log_pb2 import Mail
from tests.node.inside import eventually, inside


class Recorder(Service):
    """Records each call that the node makes to it."""

    def __init__(self, context, mail):
        self.events = []
        self._mail = mail
        context.store.subscribe(MailChanges, lambda _: self.events.append("mail"))

    def chores(self):
        return [self._chore()]

    async def alerts(self, caller):
        return ["A toy alert."]

    async def finish_writes(self):
        await self.send("in time")

    def stop(self):
        self.events.append("stop")
        self.late_receipt = self.send("too late")

    def send(self, text):
        return self._mail.sender.send(
            "bob", Notify(to="bob", mail=Mail(payload=text, dedupe_key=text))
        )

    async def _chore(self):
        self.events.append("chore")
        try:
            await asyncio.Event().wait()
        finally:
            self.events.append("chore cancelled")


class WithRecorder(Services):
    def __init__(self, context, *rest):
        super().__init__(context, *rest)
        self.recorder = self.add(Recorder(context, self.mail))


@pytest.mark.parametrize(
    ("online", "expected"),
    [(True, ["chore", "mail", "stop", "chore cancelled"]), (False, ["mail", "stop"])],
)
def test_the_node_runs_and_stops_an_added_service(monkeypatch, online, expected):
    async def scenario(node):
        async with inside(node, online=online) as a:
            recorder = a.services.recorder
            await eventually(lambda: recorder.events or not online)
            await a.register("bob")
            assert await a.alerts() == ["A toy alert."]
        assert recorder.events == expected
        with pytest.raises(UnavailableError, match="stopping"):
            await recorder.late_receipt

    monkeypatch.setattr("meshnode.node.node.Services", WithRecorder)
    with LabMesh() as mesh:
        asyncio.run(scenario(mesh.add("a", listen=None)))
