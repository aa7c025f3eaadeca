"""Notes what each peer allows this node, and whether strangers dial it, as either changes."""

from functools import partial

from meshnode.features.membership.queries import Reception, note_reception
from meshnode.model.errors import MeshnodeError
from meshnode.model.names import fingerprint
from meshnode.runtime.context import NodeContext

PROMPT_NOTES = 16
"""Between two calls of `save`. Each costs a sync, and a peer can change its word without end."""


class ReceptionNotes:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._noted: Reception | None = None
        self._noting = False
        """One job at a time, however often a peer changes its word."""
        self._allowance = PROMPT_NOTES
        context.driver.reception_watchers.append(self._note)

    def save(self) -> None:
        """Call every few seconds."""
        self._allowance = PROMPT_NOTES
        self._note()

    def _note(self) -> None:
        if self._noting or not self._allowance:
            return
        driver = self._context.driver
        scopes = {
            fingerprint(peer): link.access.scope
            for peer, link in driver.state.links.items()
            if link.access and peer not in driver.state.left_in
        }
        if (now := Reception(scopes, driver.strangers)) != self._noted:
            self._noting = True
            self._allowance -= 1
            peers = set(map(fingerprint, self._context.policy.peers))
            done = partial(self._on_noted, now)
            self._context.store.submit(lambda ledger: note_reception(ledger.db, now, peers), done)

    def _on_noted(self, reception: Reception, result: object) -> None:
        self._noting = False
        if not isinstance(result, MeshnodeError):
            self._noted = reception
            self._note()
