"""Tells listeners that mail or a memory has become readable.

A hint is what a listener is sent, and never has content. An inbox's watermark is the number of its
newest message. The epoch identifies the store that gave those numbers.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from meshnode.model.errors import DeniedError, MeshnodeError
from meshnode.model.globs import check_namespace_globs, matches_namespace
from meshnode.model.mail import ID_BYTES, Arrival, InboxCounts
from meshnode.model.memories import MemoryChange
from meshnode.model.names import LogName, NodeKey, fingerprint
from meshnode.model.routing import PROBE_AGENT, wake_id
from meshnode.wake.history import ChangeHistory, History
from meshnode.wire.v1.hub_pb2 import Hint, Listen

T = TypeVar("T")

_SHORTEST_BACKSTOP_S = 0.05
_STEP_HINTS = 64


class Directory(Protocol):
    def key_of(self, agent: str) -> bytes | None:
        """The agent's current public key on this node."""

    def namespaces_of(self, agent: str) -> Sequence[str]: ...


class Routing(Protocol):
    """The agents' states and unread counts, and what their listeners should do with a wake."""

    def state_of(self, agent: str) -> str: ...

    def counts_of(self, agent: str) -> InboxCounts: ...

    def decision_for(self, agent: str, policy: int = 0, depth: int = 0) -> str: ...

    def decision_for_inbox(self, agent: str) -> str: ...

    def set_listening(self, agent: str, listening: bool) -> None: ...


class Hub:
    def __init__(
        self,
        node: NodeKey,
        epoch: bytes,
        watermarks: dict[str, int],
        directory: Directory,
        routing: Routing,
    ) -> None:
        self.id = fingerprint(node)
        self.counters: Counter[str] = Counter()
        self._node = node
        self._epoch = epoch
        self._directory = directory
        self._routing = routing
        self._listeners: dict[str, list[Listener]] = {}
        self._watermarks = watermarks
        """For each inbox without a `History`, the watermark at which one would start."""
        self._histories: dict[str, History] = {}
        self.changes = ChangeHistory()
        self._memory_listeners: set[Listener] = set()
        """The listeners that also want to hear of memories in some namespaces."""

    @property
    def listeners(self) -> int:
        return sum(map(len, self._listeners.values()))

    @property
    def agents(self) -> int:
        """How many agents have a listener."""
        return len(self._listeners)

    # From the node

    def wake(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if agent in self._histories or self.key_of(agent):
            self._history(agent).add(arrivals)
        elif arrivals:  # no History: a node stores the whole mesh's inboxes, but hosts few agents
            newest = max(arrival.number for arrival in arrivals)
            self._watermarks[agent] = max(newest, self._watermarks.get(agent, 0))
        self.remind(agent, arrivals)

    def remind(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        """Wakes the agent's connected listeners. Unlike `wake`, it keeps nothing for a replay."""
        for listener in self._listeners.get(agent, ()):
            listener.wake(arrivals)

    def announce(self, changes: Sequence[MemoryChange]) -> None:
        numbered = self.changes.add(changes)
        for listener in list(self._memory_listeners):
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

    # From listeners

    def key_of(self, agent: str) -> bytes | None:
        return self._node if agent == PROBE_AGENT else self._directory.key_of(agent)

    def add(self, listener: "Listener") -> None:
        self._listeners.setdefault(listener.agent, []).append(listener)
        if listener.namespaces:
            self._memory_listeners.add(listener)
        if listener.agent != PROBE_AGENT:
            self._routing.set_listening(listener.agent, True)

    def remove(self, listener: "Listener") -> None:
        self._memory_listeners.discard(listener)
        listeners = self._listeners.get(listener.agent, [])
        if listener in listeners:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[listener.agent]
                self._routing.set_listening(listener.agent, False)

    def missed(self, agent: str, epoch: bytes, after: int) -> list[Arrival] | None:
        """The arrivals that a new listener has missed, or None if they are not all known."""
        if agent == PROBE_AGENT:
            return [Arrival(agent, 1, os.urandom(ID_BYTES), agent, b"", 0, LogName(b""), 0)]
        if not epoch:
            return []
        return self._history(agent).since(after) if epoch == self._epoch else None

    def hints_of(self, agent: str, arrivals: Sequence[Arrival]) -> list[Hint]:
        routing = self._routing
        unread, state = routing.counts_of(agent).unread, routing.state_of(agent)
        sorts = {(each.policy, each.depth) for each in arrivals}
        decisions = {sort: routing.decision_for(agent, *sort) for sort in sorts}
        return [
            Hint(
                reason="wake",
                message_id=each.message_id,
                sender=each.sender,
                digest=each.digest,
                high_watermark=each.number,
                unread_count=unread,
                wake_id=wake_id(each.message_id),
                recipient_state=state,
                decision=decisions[each.policy, each.depth],
            )
            for each in arrivals
        ]

    def hints_of_changes(
        self, listener: "Listener", changes: Sequence[tuple[int, MemoryChange]]
    ) -> list[Hint]:
        """Hints for the changes that the listener asked for, and that its agent may read."""
        agent, directory = listener.agent, self._directory
        lists = (listener.namespaces, directory.namespaces_of(agent))
        wanted = {
            namespace
            for namespace in {change.namespace for _, change in changes}
            if all(matches_namespace(globs, namespace) for globs in lists)
        }
        state, unread = self._routing.state_of(agent), self._routing.counts_of(agent).unread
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
        counts, state = self._routing.counts_of(agent), self._routing.state_of(agent)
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


class Listener:
    """Decides which hints one listener gets. A subclass supplies the transport.

    The subclass authenticates the agent, calls `begin` and `end`, and implements `deliver`.
    """

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.agent = ""
        self.agent_key: bytes | None = None
        self.namespaces: tuple[str, ...] = ()
        self.congested = False
        """While the subclass keeps this set, hints are dropped. `on_drained` clears it."""
        self._lagged = False
        self._watermark = 0
        self._backstop_timer: asyncio.TimerHandle | None = None

    def deliver(self, hints: Sequence[Hint]) -> None:
        """Passes each hint through `with_watermark` and sends it, without blocking."""
        raise NotImplementedError

    def refuse(self, error: MeshnodeError) -> None:
        """Closes the connection. The subclass must call `end` later, not within this call."""
        raise NotImplementedError

    def is_authorized(self) -> bool:
        return True

    def begin(self, agent: str, listen: Listen) -> None:
        """Sends a welcome, then the hints that the listener missed, or `gap` if some are lost."""
        hub = self.hub
        self.namespaces = check_namespace_globs(listen.namespaces)
        self.agent, self.agent_key = agent, hub.key_of(agent)
        hub.add(self)
        self._send(hub.summary("welcome", agent))
        missed = hub.missed(agent, listen.epoch, listen.after)
        resumed = self.namespaces and listen.epoch
        changed = hub.changes.since(listen.after_change) if resumed else []
        if missed is None or changed is None:
            self._send(hub.summary("gap", agent))
        else:
            self.wake(missed)
            self.announce(changed)
        if listen.backstop_ms:
            self._backstop(max(listen.backstop_ms / 1000, _SHORTEST_BACKSTOP_S), due=False)

    def end(self) -> None:
        if self._backstop_timer:
            self._backstop_timer.cancel()
        self.hub.remove(self)

    def wake(self, arrivals: Sequence[Arrival]) -> None:
        self._send_all(arrivals, partial(self.hub.hints_of, self.agent))

    def announce(self, changes: Sequence[tuple[int, MemoryChange]]) -> None:
        self._send_all(self.hub.hints_of_changes(self, changes), list)

    def on_drained(self) -> None:
        self.congested = False
        if self._lagged:
            self._lagged = False
            self._send(self.hub.summary("lagged", self.agent))

    def with_watermark(self, hint: Hint) -> Hint:
        """Raises the hint's watermark to the highest sent, because wakes can come out of order."""
        self._watermark = hint.high_watermark = max(self._watermark, hint.high_watermark)
        return hint

    def _send_all(self, events: Sequence[T], to_hints: Callable[[Sequence[T]], list[Hint]]) -> None:
        if not self.is_authorized():
            return
        for start in range(0, len(events), _STEP_HINTS):
            if self.congested:
                self._lagged = True
                self.hub.counters["dropped"] += len(events) - start
                return
            self._send(*to_hints(events[start : start + _STEP_HINTS]))

    def _send(self, *hints: Hint) -> None:
        self.hub.counters[hints[0].reason] += len(hints)
        self.deliver(hints)

    def _backstop(self, every_s: float, due: bool = True) -> None:
        """Repeats a hint while mail is unread, in case the listener lost a wake."""
        hint = self.hub.summary("backstop", self.agent)
        if due and hint.unread_count and not self.congested and self.is_authorized():
            self._send(hint)
        self._backstop_timer = asyncio.get_running_loop().call_later(
            every_s, self._backstop, every_s
        )
