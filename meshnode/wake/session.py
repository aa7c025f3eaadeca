"""One listener on the hub's socket. After its Listen it only reads."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshnode.ipc.frames import frame
from meshnode.ipc.server import Session
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import DeniedError
from meshnode.trust.delegation import check_delegation, expired
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wake.listener import Listener
from meshnode.wire.v1.api_pb2 import Failure
from meshnode.wire.v1.hub_pb2 import Hint, HubEvent, Listen

if TYPE_CHECKING:
    from meshnode.wake.hub import Hub

QUEUED_BYTES = 64 * limits.KIB
"""Beyond what the kernel buffers. Past it hints are dropped, and the listener gets `lagged`."""

_EXPIRY_CHECK_S = 1.0  # timers stand still while a host sleeps, and expiry is by the wall clock


class HubSession(Session, Listener):
    def __init__(self, hub: "Hub") -> None:
        Session.__init__(self, hub.socket)
        Listener.__init__(self, hub)
        self._expires_at_ms = 0
        self._expiry_timer: asyncio.TimerHandle | None = None

    def farewell(self, failure: Failure) -> HubEvent:
        return HubEvent(failure=failure)

    def on_frames(self) -> None:
        for data in self.frames:
            if self.agent:
                raise DeniedError("Only the node emits wakes. To wake an agent, send it mail.")
            self._on_listen(decode(Listen, data))

    def carry(self, hints: Sequence[Hint]) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"".join(frame(HubEvent(hint=self.risen(h))) for h in hints))

    def may_hear(self) -> bool:
        if _now_ms() >= self._expires_at_ms:
            self.refuse(expired(self._expires_at_ms))
        return not self.transport.is_closing()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.relieve()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._expiry_timer:
            self._expiry_timer.cancel()
        self.end()

    def _on_listen(self, listen: Listen) -> None:
        delegation = check_delegation(listen.delegation, self.hub.id, self.hub.key_of, _now_ms())
        if not is_signed(delegation.public_key, Purpose.LISTEN, self.nonce, listen.signature):
            raise DeniedError("This listener does not hold the key that was delegated to.")
        self.admit(delegation.agent_id)
        self._expires_at_ms = delegation.expires_at_ms
        self.transport.set_write_buffer_limits(QUEUED_BYTES)
        self.begin(delegation.agent_id, listen)
        self._watch_expiry()

    def _watch_expiry(self) -> None:
        if self.may_hear():
            left_s = (self._expires_at_ms - _now_ms() + 1) / 1000
            self._expiry_timer = asyncio.get_running_loop().call_later(
                min(left_s, _EXPIRY_CHECK_S), self._watch_expiry
            )


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
