"""Where each peer can be dialled, and when it was last seen."""

from collections.abc import Iterable
from contextlib import suppress

from meshnode.model import limits
from meshnode.model.addresses import Address, dialable
from meshnode.model.errors import InvalidError
from meshnode.model.names import NodeKey, fingerprint
from meshnode.replication.effects import Notice, StatusHeard
from meshnode.replication.state import LinkChanged
from meshnode.runtime.context import NodeContext


class PeerAddresses:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        sightings = context.store.opened.sightings
        self._seen_ms = {node: seen_ms for node, (seen_ms, _) in sightings.items()}
        self._announced = {node: _parsed(addresses) for node, (_, addresses) in sightings.items()}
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
        """A card that was just enrolled is newer than the last status of an unlinked peer."""
        if peer in self._announced and peer not in self._context.driver.state.links:
            self._announced[peer] = self._context.policy.members[peer].card.addresses
            self._unsaved = True

    def last_seen_ms(self, peer: NodeKey) -> int | None:
        context = self._context
        if link := context.driver.state.links.get(peer):
            return context.now_ms() - int((context.driver.clock.monotonic() - link.heard_at) * 1000)
        return self._seen_ms.get(peer)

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
            made_ms = context.now_ms() - int(
                (context.driver.clock.monotonic() - heard.made_at) * 1000
            )
            before_ms = min(self._seen_ms.get(notice.node, 0), context.now_ms())
            self._seen_ms[notice.node] = max(made_ms, before_ms)
            addresses = _parsed(heard.status.addresses)
            if addresses != self._announced.get(notice.node):
                self._announced[notice.node], self._unsaved = addresses, True


def _parsed(texts: Iterable[str]) -> tuple[Address, ...]:
    with suppress(InvalidError):
        return dialable(texts)
    return ()
