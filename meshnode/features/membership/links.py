"""What became of each link: logged as it happens, and remembered for `status`."""

import logging
from dataclasses import dataclass

from meshnode import __version__
from meshnode.features.membership.reception import ReceptionNotes
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.model.text import safe_line
from meshnode.replication.effects import KeyUsedTwice, Notice
from meshnode.replication.state import Link, LinkChanged
from meshnode.replication.streams import DUPLICATE
from meshnode.runtime.context import NodeContext

log = logging.getLogger(__name__)

TWIN_ALERT_S = 600.0

STOPPING = "it is stopping"

_FROM_HERE = {
    STOPPING: "this node is stopping",
    "the peer closed it: it was revoked": "the peer closed it: this node was revoked",
    "the peer closed it: it was removed": "the peer closed it: this node was removed",
}
"""Both ends get the same words, and at one of them "it" is this node."""


@dataclass(frozen=True, slots=True)
class _Parted:
    reason: str
    follows: frozenset[NodeKey]
    positions: dict[LogName, int]
    """How far the peer had each log."""


class Links:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._state = context.driver.state
        self._parted: dict[NodeKey, _Parted] = {}
        self._twins: dict[NodeKey, float] = {}
        self._replicated = dict(context.store.opened.replicated)
        self._saved = dict(self._replicated)
        self._reception = ReceptionNotes(context)
        context.driver.watchers.append(self._on_notice)
        context.driver.replica.gossip.version = __version__

    def down_because(self, peer: NodeKey) -> str | None:
        return self._parted[peer].reason if peer in self._parted else None

    def lag(self, peer: NodeKey) -> int | None:
        """Entries that the peer is known to lack. None until it has said what it has."""
        state = self._state
        if link := state.links.get(peer):
            has_said = link.follows and not link.unanswered_follows
            return self._context.driver.replica.positions.lag(link) if has_said else None
        parted = self._parted.get(peer)
        if parted is None:
            return None
        return sum(
            max(0, min(head.position, state.limit(name)) - parted.positions.get(name, 0))
            for origin in parted.follows
            for name, head in state.logs.get(origin, {}).items()
        )

    def unreplicated(self) -> int:
        """This node's entries that are not known to be on enough peers for the default quorum."""
        others = self._context.default_quorum - 1
        count = 0
        for name, head in self._state.logs.get(self._state.me, {}).items():
            if others and self._replicated.get(name, 0) < head.position:
                positions = sorted(self._positions_of(name), reverse=True)
                if len(positions) >= others and positions[others - 1]:
                    reached = min(positions[others - 1], head.position)
                    self._replicated[name] = max(self._replicated.get(name, 0), reached)
                count += head.position - self._replicated.get(name, 0)
        return count

    def twins(self) -> list[NodeKey]:
        now = self._context.driver.clock.monotonic()
        return [node for node, seen_at in self._twins.items() if now < seen_at + TWIN_ALERT_S]

    def save(self) -> None:
        self._reception.save()
        self.unreplicated()
        if changed := list(self._replicated.items() - self._saved.items()):
            self._saved.update(changed)
            self._context.store.submit(
                lambda ledger: ledger.note_replicated(changed), lambda _: None
            )

    def _positions_of(self, name: LogName) -> list[int]:
        links = self._state.links
        positions = [self._position(link, name) for link in links.values()]
        parted = (each for peer, each in self._parted.items() if peer not in links)
        return positions + [each.positions.get(name, 0) for each in parted]

    def _position(self, link: Link, name: LogName) -> int:
        """Only once a peer has answered does its silence about a log mean agreement."""
        if name in link.differs or (
            not link.unanswered_follows and origin_of(name) in link.follows
        ):
            return self._state.peer_position(link, name)
        return 0

    def _on_notice(self, notice: Notice) -> None:
        name_of = self._context.policy.name_of
        if isinstance(notice, KeyUsedTwice):
            if notice.node not in self.twins():
                log.error("two live processes use the key of %s", name_of(notice.node))
            self._twins[notice.node] = self._context.driver.clock.monotonic()
        elif isinstance(notice, LinkChanged) and notice.down_because is None:
            # Two processes with one key take the link from each other without end.
            replaced = DUPLICATE in (self.down_because(notice.peer) or "")
            level = logging.DEBUG if replaced else logging.INFO
            log.log(level, "link with %s is up", name_of(notice.peer))
        elif isinstance(notice, LinkChanged) and notice.down_because:
            reason = _FROM_HERE.get(notice.down_because, notice.down_because)
            level = logging.INFO if notice.down_because == STOPPING else logging.WARNING
            if DUPLICATE in reason:
                level = logging.DEBUG
            log.log(level, "link with %s is down: %s", name_of(notice.peer), safe_line(reason))
            link = notice.link
            names = (name for logs in self._state.logs.values() for name in logs)
            positions = {name: self._position(link, name) for name in names}
            self._parted[notice.peer] = _Parted(reason, frozenset(link.follows), positions)
