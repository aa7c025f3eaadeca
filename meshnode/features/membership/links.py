"""Tracks what the links tell of each peer: its state, positions, addresses and rights."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from meshnode import __version__
from meshnode.features.membership.tables import PeerAccess, PeerAccessTables
from meshnode.model import limits
from meshnode.model.addresses import Address, dialable
from meshnode.model.errors import InvalidError, MeshnodeError
from meshnode.model.names import LogName, NodeKey, fingerprint, origin_of
from meshnode.model.text import safe_line
from meshnode.replication.effects import KeyUsedTwice, Notice, StatusHeard
from meshnode.replication.state import Link, LinkChanged
from meshnode.replication.streams import DUPLICATE
from meshnode.runtime.context import NodeContext

log = logging.getLogger(__name__)

DUPLICATE_KEY_ALERT_S = 600.0
IMMEDIATE_SAVES = 16
"""The limit on saves between two periodic ones. Each costs an fsync, and peers can cause them."""

STOPPING = "it is stopping"

_OWN_WORDING = {
    STOPPING: "this node is stopping",
    "the peer closed it: it was revoked": "the peer closed it: this node was revoked",
    "the peer closed it: it was removed": "the peer closed it: this node was removed",
}
"""Both nodes of a link get the same reason, so the node that "it" refers to rewords the reason."""


@dataclass(frozen=True, slots=True)
class _ClosedLink:
    reason: str
    follows: frozenset[NodeKey]
    positions: dict[LogName, int]
    """The position that the peer had reached in each log."""


class Links:
    """Reports links that come up or go down, and remembers how much of each log a peer has."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._state = context.driver.state
        self._closed: dict[NodeKey, _ClosedLink] = {}
        self._duplicate_keys: dict[NodeKey, float] = {}
        self._replicated = dict(context.store.opened.replicated)
        """How far each of this node's logs is known to have met the default quorum."""
        self._saved = dict(self._replicated)
        self._access = PeerAccessRecorder(context)
        context.driver.watchers.append(self._on_notice)
        context.driver.replica.gossip.version = __version__

    def down_because(self, peer: NodeKey) -> str | None:
        return self._closed[peer].reason if peer in self._closed else None

    def lag(self, peer: NodeKey) -> int | None:
        """How many entries the peer lacks. None until it has reported its positions."""
        state = self._state
        if link := state.links.get(peer):
            has_reported = link.follows and not link.unanswered_follows
            return self._context.driver.replica.positions.lag(link) if has_reported else None
        closed = self._closed.get(peer)
        if closed is None:
            return None
        return sum(
            max(0, min(head.position, state.limit(name)) - closed.positions.get(name, 0))
            for origin in closed.follows
            for name, head in state.logs.get(origin, {}).items()
        )

    def unreplicated(self) -> int:
        """How many of this node's entries are not known to have met the default quorum."""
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

    def duplicate_keys(self) -> list[NodeKey]:
        """The nodes whose key was recently used by two processes at once."""
        since = self._context.driver.clock.monotonic() - DUPLICATE_KEY_ALERT_S
        return [node for node, seen_at in self._duplicate_keys.items() if seen_at > since]

    def save(self) -> None:
        self._access.save()
        self.unreplicated()
        if changed := list(self._replicated.items() - self._saved.items()):
            self._saved.update(changed)
            self._context.store.submit(
                lambda ledger: ledger.note_replicated(changed), lambda _: None
            )

    def _positions_of(self, name: LogName) -> list[int]:
        links = self._state.links
        positions = [self._position(link, name) for link in links.values()]
        closed = (each for peer, each in self._closed.items() if peer not in links)
        return positions + [each.positions.get(name, 0) for each in closed]

    def _position(self, link: Link, name: LogName) -> int:
        """The peer's position, or 0 if unknown. Its answer lists only the logs that differ."""
        has_answered = not link.unanswered_follows and origin_of(name) in link.follows
        return self._state.peer_position(link, name) if has_answered or name in link.differs else 0

    def _on_notice(self, notice: Notice) -> None:
        name_of = self._context.policy.name_of
        if isinstance(notice, KeyUsedTwice):
            if notice.node not in self.duplicate_keys():
                log.error("two live processes use the key of %s", name_of(notice.node))
            self._duplicate_keys[notice.node] = self._context.driver.clock.monotonic()
        elif isinstance(notice, LinkChanged) and notice.down_because is None:
            # Two processes with one key keep replacing each other's link, flooding the log.
            replaced = DUPLICATE in (self.down_because(notice.peer) or "")
            level = logging.DEBUG if replaced else logging.INFO
            log.log(level, "link with %s is up", name_of(notice.peer))
        elif isinstance(notice, LinkChanged) and notice.down_because:
            reason = _OWN_WORDING.get(notice.down_because, notice.down_because)
            level = logging.INFO if notice.down_because == STOPPING else logging.WARNING
            if DUPLICATE in reason:
                level = logging.DEBUG
            log.log(level, "link with %s is down: %s", name_of(notice.peer), safe_line(reason))
            link = notice.link
            names = (name for logs in self._state.logs.values() for name in logs)
            positions = {name: self._position(link, name) for name in names}
            self._closed[notice.peer] = _ClosedLink(reason, frozenset(link.follows), positions)


class PeerAddresses:
    """Where each peer can be dialled, and when it was last seen."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        sightings = context.store.opened.sightings
        self._seen_ms = {node: seen_ms for node, (seen_ms, _) in sightings.items()}
        self._announced = {
            node: _parse_addresses(addresses) for node, (_, addresses) in sightings.items()
        }
        self._unsaved = False
        self.on_lan: dict[str, tuple[Address, ...]] = {}
        """The addresses that mDNS last reported, by the node's fingerprint."""
        context.driver.watchers.append(self._on_notice)

    def addresses_of(self, peer: NodeKey) -> list[Address]:
        """In order: those from the operator, the peer's status or card, its invite, and mDNS."""
        member = self._context.policy.members.get(peer)
        if member is None:
            return []
        own = self._announced.get(peer, member.card.addresses)
        contact = self._context.store.local.contacts.get(peer, member.card)
        invited_at = (each for each in contact.addresses if each not in member.card.addresses)
        every = (*member.addresses, *own, *invited_at, *self.on_lan.get(fingerprint(peer), ()))
        return list(dict.fromkeys(every))[: 2 * limits.ADDRESSES]

    def on_new_card(self, peer: NodeKey) -> None:
        """Uses the new card's addresses for an unlinked peer, because its last status is older."""
        if peer in self._announced and peer not in self._context.driver.state.links:
            self._announced[peer] = self._context.policy.members[peer].card.addresses
            self._unsaved = True

    def last_seen_ms(self, peer: NodeKey) -> int | None:
        link = self._context.driver.state.links.get(peer)
        return self._wall_ms(link.heard_at) if link else self._seen_ms.get(peer)

    def save(self, *, even_if_same: bool = False) -> None:
        if self._unsaved or even_if_same:
            self._unsaved = False
            rows = [
                (node, self.last_seen_ms(node) or 0, list(map(str, addresses)))
                for node, addresses in self._announced.items()
            ]
            self._context.store.submit(lambda ledger: ledger.note_sightings(rows), lambda _: None)

    def _on_notice(self, notice: Notice) -> None:
        context = self._context
        if isinstance(notice, LinkChanged):
            self._seen_ms[notice.peer], self._unsaved = context.now_ms(), True
        elif isinstance(notice, StatusHeard):
            heard = context.driver.replica.gossip.heard[notice.node]
            before_ms = min(self._seen_ms.get(notice.node, 0), context.now_ms())
            self._seen_ms[notice.node] = max(self._wall_ms(heard.made_at), before_ms)
            addresses = _parse_addresses(heard.status.addresses)
            if addresses != self._announced.get(notice.node):
                self._announced[notice.node], self._unsaved = addresses, True

    def _wall_ms(self, monotonic_s: float) -> int:
        age_s = self._context.driver.clock.monotonic() - monotonic_s
        return self._context.now_ms() - int(age_s * 1000)


class PeerAccessRecorder:
    """Saves `PeerAccess` when it changes, so that `doctor` can read it from the store."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._saved: PeerAccess | None = None
        self._is_saving = False
        self._saves_left = IMMEDIATE_SAVES
        context.driver.access_watchers.append(self._save_if_changed)

    def save(self) -> None:
        """Call every few seconds."""
        self._saves_left = IMMEDIATE_SAVES
        self._save_if_changed()

    def _save_if_changed(self) -> None:
        if self._is_saving or not self._saves_left:
            return
        driver = self._context.driver
        scopes = {
            fingerprint(peer): link.access.scope
            for peer, link in driver.state.links.items()
            if link.access and peer not in driver.state.left_in
        }
        if (now := PeerAccess(scopes, driver.has_untrusted_callers)) != self._saved:
            self._is_saving = True
            self._saves_left -= 1
            peers = set(map(fingerprint, self._context.policy.peers))
            done = partial(self._on_saved, now)
            self._context.store.submit(
                lambda ledger: ledger.tables(PeerAccessTables).save(now, peers), done
            )

    def _on_saved(self, access: PeerAccess, result: object) -> None:
        self._is_saving = False
        if not isinstance(result, MeshnodeError):
            self._saved = access
            self._save_if_changed()


def _parse_addresses(texts: Iterable[str]) -> tuple[Address, ...]:
    with suppress(InvalidError):
        return dialable(texts)
    return ()
