"""Notes what each peer allows this node, and whether strangers dial it, as either changes."""

from functools import partial

from meshnode.model.errors import MeshnodeError
from meshnode.model.names import fingerprint
from meshnode.services.parts import Parts
from meshnode.store.reception import Reception, note_reception


class ReceptionNotes:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._noted: Reception | None = None
        self._noting = False
        """One job at a time, however often a peer changes its word."""
        parts.driver.reception_watchers.append(self.save)

    def save(self) -> None:
        if self._noting:
            return
        driver = self._parts.driver
        scopes = {
            fingerprint(peer): link.access.scope
            for peer, link in driver.state.links.items()
            if link.access
        }
        if (now := Reception(scopes, driver.strangers)) != self._noted:
            self._noting = True
            done = partial(self._on_noted, now)
            self._parts.store.submit(lambda ledger: note_reception(ledger.db, now), done)

    def _on_noted(self, reception: Reception, result: object) -> None:
        self._noting = False
        if not isinstance(result, MeshnodeError):
            self._noted = reception
            self.save()
