"""Tells listeners that mail or a memory has become readable. It never knows content."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from meshnode.ipc.server import SocketServer
from meshnode.model import limits
from meshnode.model.errors import DeniedError
from meshnode.model.globs import matches_namespace
from meshnode.model.mail import ID_BYTES, Arrival, InboxCounts
from meshnode.model.memories import MemoryChange
from meshnode.model.names import LogName, NodeKey, fingerprint
from meshnode.model.routing import PROBE_AGENT, wake_id
from meshnode.wake.history import REMEMBERED, ChangeHistory, History
from meshnode.wake.listener import Listener
from meshnode.wake.session import QUEUED_BYTES, HubSession
from meshnode.wire.v1.hub_pb2 import Hint


class Directory(Protocol):
    def key_of(self, agent: str) -> bytes | None:
        """The agent's key in force on this node."""

    def counts_of(self, agent: str) -> InboxCounts: ...

    def namespaces_of(self, agent: str) -> Sequence[str]: ...


class Routing(Protocol):
    """With `Directory`, all that the hub may ask of the rest of the node."""

    def state_of(self, agent: str) -> str: ...

    def decision_for(self, agent: str, policy: int = 0, depth: int = 0) -> str: ...

    def decision_for_inbox(self, agent: str) -> str: ...

    def set_listening(self, agent: str, listening: bool) -> None: ...


class Hub:
    def __init__(
        self,
        path: Path,
        node: NodeKey,
        epoch: bytes,
        watermarks: dict[str, int],
        directory: Directory,
        routing: Routing,
    ) -> None:
        self.id = fingerprint(node)
        self.socket = SocketServer(path, self.id, self._new_session)
        self.counters: Counter[str] = Counter()
        self._node = node
        self._epoch = epoch
        self._directory = directory
        self._routing = routing
        self._listeners: dict[str, list[Listener]] = {}
        self._watermarks = watermarks
        """Where the history of an inbox that has none would start."""
        self._histories: dict[str, History] = {}
        self.changes = ChangeHistory()
        self._following: set[Listener] = set()
        """The listeners that named namespaces."""

    @property
    def listeners(self) -> int:
        return sum(map(len, self._listeners.values()))

    # From the node

    def wake(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if agent in self._histories or self.key_of(agent):
            self._history(agent).add(arrivals)
        elif arrivals:  # a replica holds the inboxes of the whole mesh, and few have listeners here
            newest = max(arrival.number for arrival in arrivals)
            self._watermarks[agent] = max(newest, self._watermarks.get(agent, 0))
        self.remind(agent, arrivals)

    def remind(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        """Wake the listeners that are there now. Nothing is kept for a replay."""
        for listener in self._listeners.get(agent, ()):
            listener.wake(arrivals)

    def announce(self, changes: Sequence[MemoryChange]) -> None:
        numbered = self.changes.add(changes)
        for listener in list(self._following):
            listener.announce(numbered)

    def withdraw(self, messages: Iterable[tuple[str, bytes]]) -> None:
        for agent, message_id in messages:
            if agent in self._histories:
                self._histories[agent].withdraw(message_id)

    def on_key_changed(self, agent: str) -> None:
        for listener in self._listeners.get(agent, ()):
            if listener.agent_key != self.key_of(agent):
                listener.refuse(
                    DeniedError(
                        f"The key of {agent} was revoked or replaced, which ends its delegations."
                    )
                )

    def posture(self) -> dict[str, Any]:
        hints = ("welcome", "wake", "gap", "lagged", "backstop", "dropped")
        return {
            "enabled": True,
            "hub_id": self.id,
            "socket": str(self.socket.path),
            "modes": {
                "socket": f"{self.socket.path.stat().st_mode & 0o777:04o}",
                "folder": f"{self.socket.path.parent.stat().st_mode & 0o777:04o}",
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
                "listeners": self.listeners,
                "agents": len(self._listeners),
                "refused": self.socket.refusals,
                **{reason: self.counters[reason] for reason in hints},
            },
        }

    # From listeners

    def key_of(self, agent: str) -> bytes | None:
        return self._node if agent == PROBE_AGENT else self._directory.key_of(agent)

    def on_admitted(self, listener: Listener) -> None:
        self._listeners.setdefault(listener.agent, []).append(listener)
        if listener.namespaces:
            self._following.add(listener)
        if listener.agent != PROBE_AGENT:
            self._routing.set_listening(listener.agent, True)

    def on_left(self, listener: Listener) -> None:
        self._following.discard(listener)
        listeners = self._listeners.get(listener.agent, [])
        if listener in listeners:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[listener.agent]
                self._routing.set_listening(listener.agent, False)

    def missed(self, agent: str, epoch: bytes, after: int) -> list[Arrival] | None:
        """What a listener is owed on admission; None if that is not known."""
        if agent == PROBE_AGENT:
            return [Arrival(agent, 1, os.urandom(ID_BYTES), agent, b"", 0, LogName(b""), 0)]
        if not epoch:
            return []
        return self._history(agent).since(after) if epoch == self._epoch else None

    def hint_of(self, arrival: Arrival) -> Hint:
        agent = arrival.recipient
        return Hint(
            reason="wake",
            message_id=arrival.message_id,
            sender=arrival.sender,
            digest=arrival.digest,
            high_watermark=arrival.number,
            unread_count=self._directory.counts_of(agent).unread,
            wake_id=wake_id(arrival.message_id),
            recipient_state=self._routing.state_of(agent),
            decision=self._routing.decision_for(agent, arrival.policy, arrival.depth),
        )

    def hints_of_changes(
        self, listener: Listener, changes: Sequence[tuple[int, MemoryChange]]
    ) -> list[Hint]:
        """Those that the listener asked for, and that its agent may read as of now."""
        agent, directory = listener.agent, self._directory
        lists = (listener.namespaces, directory.namespaces_of(agent))
        wanted = {
            namespace
            for namespace in {change.namespace for _, change in changes}
            if all(matches_namespace(globs, namespace) for globs in lists)
        }
        state, unread = self._routing.state_of(agent), directory.counts_of(agent).unread
        decision = self._routing.decision_for(agent)
        return [
            Hint(
                reason="wake",
                change=change.change,
                memory_id=change.id,
                namespace=change.namespace,
                change_number=number,
                sender=change.sender,
                digest=change.digest,
                unread_count=unread,
                wake_id=wake_id(change.id + number.to_bytes(8)),
                recipient_state=state,
                decision=decision,
            )
            for number, change in changes
            if change.namespace in wanted
        ]

    def summary(self, reason: str, agent: str) -> Hint:
        """A hint about a whole inbox."""
        counts, state = self._directory.counts_of(agent), self._routing.state_of(agent)
        return Hint(
            reason=reason,
            high_watermark=counts.high_watermark,
            unread_count=counts.unread,
            recipient_state=state,
            decision=self._routing.decision_for_inbox(agent) if counts.unread else "",
            epoch=self._epoch,
            change_number=0 if reason == "backstop" else self.changes.last,
        )

    def _history(self, agent: str) -> History:
        if agent not in self._histories:
            self._histories[agent] = History(self._watermarks.pop(agent, 0))
        return self._histories[agent]

    def _new_session(self) -> HubSession:
        return HubSession(self)
