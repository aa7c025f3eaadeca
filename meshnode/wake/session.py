"""One listener on the hub's socket. After its Listen it only reads."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from meshnode.ipc.frames import frame
from meshnode.ipc.server import Session
from meshnode.model import limits
from meshnode.model.arrivals import Arrival
from meshnode.model.entries import decode
from meshnode.model.errors import DeniedError
from meshnode.model.globs import check_namespace_globs
from meshnode.model.memories import MemoryChange
from meshnode.trust.delegation import check_delegation, expired
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wire.v1.api_pb2 import Failure
from meshnode.wire.v1.hub_pb2 import Hint, HubEvent, Listen

if TYPE_CHECKING:
    from meshnode.wake.hub import Hub

T = TypeVar("T")

QUEUED_BYTES = 64 * limits.KIB
"""Beyond what the kernel buffers. Past it hints are dropped, and the listener gets `lagged`."""

_SHORTEST_BACKSTOP_S = 0.05
_EXPIRY_CHECK_S = 1.0  # timers stand still while a host sleeps, and expiry is by the wall clock


class HubSession(Session):
    def __init__(self, hub: "Hub") -> None:
        super().__init__(hub.socket)
        self._hub = hub
        self.agent = ""
        self.agent_key: bytes | None = None
        self.namespaces: tuple[str, ...] = ()
        self._expires_at_ms = 0
        self._watermark = 0
        self._congested = False
        self._lagged = False
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def farewell(self, failure: Failure) -> HubEvent:
        return HubEvent(failure=failure)

    def on_frames(self) -> None:
        for data in self.frames:
            if self.agent:
                raise DeniedError("Only the node emits wakes. To wake an agent, send it mail.")
            self._on_listen(decode(Listen, data))

    def wake(self, arrivals: Sequence[Arrival]) -> None:
        self._send_all(arrivals, self._hub.hint_of)

    def announce(self, changes: Sequence[tuple[int, MemoryChange]]) -> None:
        self._send_all(self._hub.hints_of_changes(self, changes), lambda hint: hint)

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        if self._lagged:
            self._lagged = False
            self._send(self._hub.summary("lagged", self.agent))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in self._timers.values():
            timer.cancel()
        self._hub.on_left(self)

    def _on_listen(self, listen: Listen) -> None:
        hub = self._hub
        delegation = check_delegation(listen.delegation, hub.id, hub.key_of, _now_ms())
        if not is_signed(delegation.public_key, Purpose.LISTEN, self.nonce, listen.signature):
            raise DeniedError("This listener does not hold the key that was delegated to.")
        self.namespaces = check_namespace_globs(listen.namespaces)
        self.admit(delegation.agent_id)
        self.agent, self.agent_key = delegation.agent_id, hub.key_of(delegation.agent_id)
        self._expires_at_ms = delegation.expires_at_ms
        self.transport.set_write_buffer_limits(QUEUED_BYTES)
        hub.on_admitted(self)
        self._send(hub.summary("welcome", self.agent))
        missed = hub.missed(self.agent, listen.epoch, listen.after)
        resumed = self.namespaces and listen.epoch
        changed = hub.changes.since(listen.after_change) if resumed else []
        if missed is None or changed is None:
            self._send(hub.summary("gap", self.agent))
        else:
            self.wake(missed)
            self.announce(changed)
        self._watch_expiry()
        if listen.backstop_ms:
            self._backstop(max(listen.backstop_ms / 1000, _SHORTEST_BACKSTOP_S), due=False)

    def _send_all(self, events: Sequence[T], to_hint: Callable[[T], Hint]) -> None:
        if self._has_expired():
            return
        for start in range(0, len(events), 64):
            if self._congested:
                self._lagged = True
                self._hub.counters["dropped"] += len(events) - start
                return
            self._send(*map(to_hint, events[start : start + 64]))

    def _send(self, *hints: Hint) -> None:
        if self.transport.is_closing():
            return
        for hint in hints:
            # Catch-up can release mail out of order, and a watermark only rises.
            self._watermark = hint.high_watermark = max(self._watermark, hint.high_watermark)
        self._hub.counters[hints[0].reason] += len(hints)
        self.transport.write(b"".join(frame(HubEvent(hint=hint)) for hint in hints))

    def _backstop(self, every_s: float, due: bool = True) -> None:
        hint = self._hub.summary("backstop", self.agent)
        if due and hint.unread_count and not self._congested and not self._has_expired():
            self._send(hint)
        self._timers["backstop"] = asyncio.get_running_loop().call_later(
            every_s, self._backstop, every_s
        )

    def _watch_expiry(self) -> None:
        if not self._has_expired():
            left_s = (self._expires_at_ms - _now_ms() + 1) / 1000
            self._timers["expiry"] = asyncio.get_running_loop().call_later(
                min(left_s, _EXPIRY_CHECK_S), self._watch_expiry
            )

    def _has_expired(self) -> bool:
        if _now_ms() < self._expires_at_ms:
            return False
        self.refuse(expired(self._expires_at_ms))
        return True


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
