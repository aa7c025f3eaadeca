"""Tests the hub, which sends wakes, and the whole path of a message, by using them."""

import asyncio
import os
import time
from contextlib import closing
from dataclasses import dataclass

from meshnode.client.aio.client import AsyncClient
from meshnode.client.bundle import Bundle
from meshnode.client.identity import Identity
from meshnode.client.listener import HubLink
from meshnode.client.results import Receipt
from meshnode.model import limits
from meshnode.model.concurrency import until
from meshnode.model.errors import MeshnodeError, UnavailableError
from meshnode.model.home import Home
from meshnode.model.names import fingerprint
from meshnode.model.routing import PROBE_AGENT

PROBE_TTL_S = 60.0


def probe_hub(home: Home) -> float:
    """The seconds that it takes to connect to the hub, log in and get a wake. No mail is sent."""
    key = Identity(home).key()
    bundle = Bundle._signed_by(key, Identity(home, PROBE_AGENT), fingerprint(key.public), 60)

    async def probe() -> float:
        hub, began = HubLink(home), time.perf_counter()
        await hub.open(bundle)
        try:
            async with asyncio.timeout(limits.LOGIN_S):
                while (await hub.read()).reason != "wake":
                    pass
        except TimeoutError:
            raise UnavailableError(f"The hub admits but does not wake. See {home.log}.") from None
        finally:
            hub.close()
        return time.perf_counter() - began

    return asyncio.run(probe())


@dataclass(frozen=True, slots=True)
class Delivery:
    receipt: Receipt
    sent_s: float
    woken_s: float | None
    not_woken: str
    """Why no wake came. Empty if one came, or if `listen` was false."""


def probe_mail(agent: Identity, agent_type: str, quorum: int, *, listen: bool) -> Delivery:
    """The agent mails itself, is woken, reads the message and acks it.

    The agent is registered if need be, with no right to any memory. The message starts no turn, and
    expires by itself if the probe is interrupted.
    """

    async def probe() -> Delivery:
        async with AsyncClient(agent.agent_id, home=agent.home.path) as client:
            await client.register(agent_type, namespaces=())
            with closing(_WakeRecorder(agent)) as wakes:
                if listen:
                    await wakes.open()
                return await _deliver(client, quorum, wakes)

    return asyncio.run(probe())


async def _deliver(client: AsyncClient, quorum: int, wakes: "_WakeRecorder") -> Delivery:
    payload, began = os.urandom(8).hex(), time.perf_counter()
    receipt = await client.notify(
        client.agent_id,
        payload,
        title="meshnode doctor",
        quorum=quorum,
        interrupt_policy="queue",
        ttl_s=PROBE_TTL_S,
    )
    sent_s = time.perf_counter() - began
    woken_at = await wakes.woken_at(receipt.id)
    read = [message.payload for message in await client.inbox(id=receipt.id, peek=True)]
    if read != [payload]:
        raise MeshnodeError(f"It is not in the inbox as it was sent: {receipt.reason or read}")
    await client.ack(receipt.id)
    return Delivery(receipt, sent_s, woken_at and woken_at - began, wakes.failure)


class _WakeRecorder:
    """Records the time of each wake, since a wake can arrive before its message's receipt."""

    def __init__(self, agent: Identity) -> None:
        self._agent = agent
        self._hub = HubLink(agent.home)
        self._woken_at: dict[str, float] = {}
        self._reader: asyncio.Task[None] | None = None
        self.failure = ""

    async def open(self) -> None:
        try:
            await self._hub.open(Bundle._mint(self._agent, PROBE_TTL_S))
            self._reader = asyncio.create_task(self._read())
        except MeshnodeError as fault:
            has_socket = self._agent.home.hub_socket.exists()
            self.failure = str(fault) if has_socket else "The hub's socket is gone."

    async def woken_at(self, message_id: str) -> float | None:
        if self._reader:
            await until(lambda: message_id in self._woken_at or bool(self.failure), limits.LOGIN_S)
            if message_id not in self._woken_at and not self.failure:
                self.failure = f"The hub admitted it, but was silent for {limits.LOGIN_S:g} s."
        return self._woken_at.get(message_id)

    def close(self) -> None:
        if self._reader:
            self._reader.cancel()
        self._hub.close()

    async def _read(self) -> None:
        try:
            while True:
                hint = await self._hub.read()
                if hint.reason == "wake":
                    self._woken_at.setdefault(hint.message_id.hex(), time.perf_counter())
        except MeshnodeError as fault:
            self.failure = str(fault)
