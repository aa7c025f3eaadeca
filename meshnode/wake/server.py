"""The hub's Unix socket, on which listeners log in with a delegation and receive hints."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path

from meshnode.api.mesh import HubStatus
from meshnode.ipc.frames import frame
from meshnode.ipc.server import Session, SocketServer
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.errors import DeniedError
from meshnode.trust.delegation import check_delegation, expired
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wake.history import REMEMBERED
from meshnode.wake.hub import Hub, Listener
from meshnode.wire.v1.api_pb2 import Failure
from meshnode.wire.v1.hub_pb2 import Hint, HubEvent, Listen

QUEUED_BYTES = 64 * limits.KIB
"""Unsent bytes allowed beyond the kernel's buffer. Then hints are dropped, and `lagged` follows."""

_EXPIRY_CHECK_S = 1.0  # one long timer would be late, because timers stop while a host sleeps


class HubServer(SocketServer["HubSession"]):
    def __init__(self, path: Path, hub: Hub) -> None:
        super().__init__(path, hub.id, lambda: HubSession(self))
        self.hub = hub

    def describe(self) -> HubStatus:
        """The socket's permissions, limits and counters, for the operator."""
        hints = ("welcome", "wake", "gap", "lagged", "backstop", "dropped")
        return {
            "enabled": True,
            "hub_id": self.node_id,
            "socket": str(self.path),
            "modes": {
                "socket": f"{self.path.stat().st_mode & 0o777:04o}",
                "folder": f"{self.path.parent.stat().st_mode & 0o777:04o}",
                "peer_uid": os.getuid(),
            },
            "limits": {
                "listeners": limits.SESSIONS,
                "listeners_of_one_agent": limits.AGENT_SESSIONS,
                "queued_bytes": QUEUED_BYTES,
                "replayed_hints": REMEMBERED,
                "delegation_s": limits.DELEGATION_S,
                "login_s": limits.LOGIN_S,
            },
            "counters": {
                "listeners": self.hub.listeners,
                "agents": self.hub.agents,
                "refused": self.refusals,
                **{reason: self.hub.counters[reason] for reason in hints},
            },
        }


class HubSession(Session, Listener):
    """One connected listener. After its `Listen` request it only receives."""

    def __init__(self, server: HubServer) -> None:
        Session.__init__(self, server)
        Listener.__init__(self, server.hub)
        self._expires_at_ms = 0
        self._expiry_timer: asyncio.TimerHandle | None = None

    def failure_frame(self, failure: Failure) -> HubEvent:
        return HubEvent(failure=failure)

    def on_frames(self) -> None:
        for data in self.frames:
            if self.agent:
                raise DeniedError("Only the node emits wakes. To wake an agent, send it mail.")
            self._on_listen(decode(Listen, data))

    def deliver(self, hints: Sequence[Hint]) -> None:
        if not self.transport.is_closing():
            self.transport.write(
                b"".join(frame(HubEvent(hint=self.with_watermark(h))) for h in hints)
            )

    def is_authorized(self) -> bool:
        if _now_ms() >= self._expires_at_ms:
            self.refuse(expired(self._expires_at_ms))
        return not self.transport.is_closing()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.on_drained()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._expiry_timer:
            self._expiry_timer.cancel()
        self.end()

    def _on_listen(self, listen: Listen) -> None:
        delegation = check_delegation(listen.delegation, self.hub.id, self.hub.key_of, _now_ms())
        if not is_signed(delegation.public_key, Purpose.LISTEN, self.nonce, listen.signature):
            raise DeniedError("This listener does not hold the key that was delegated to.")
        self.log_in(delegation.agent_id)
        self._expires_at_ms = delegation.expires_at_ms
        self.transport.set_write_buffer_limits(QUEUED_BYTES)
        self.begin(delegation.agent_id, listen)
        self._watch_expiry()

    def _watch_expiry(self) -> None:
        if self.is_authorized():
            left_s = (self._expires_at_ms - _now_ms() + 1) / 1000
            self._expiry_timer = asyncio.get_running_loop().call_later(
                min(left_s, _EXPIRY_CHECK_S), self._watch_expiry
            )


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
