"""A node's background tasks, on the simulated clock: expiry, a full disk, and membership."""

from types import SimpleNamespace

from meshnode.features.mail.kinds import Inboxes, MailChanges
from meshnode.features.membership.maintenance import Absences, MembershipMaintenance
from meshnode.model.errors import MeshnodeError
from meshnode.record.changes import Changes
from meshnode.record.ledger import Ledger

_RETRY_S = 1.0
_LOOK_S = 60.0


class Chores:
    def __init__(self, node, store, driver):
        self._node, self._store, self._driver, self._clock = node, store, driver, driver.clock
        self._retrying = False
        MembershipMaintenance(
            SimpleNamespace(store=store, driver=driver, now_ms=lambda: node.now_ms), None
        )
        self._absences = Absences(driver)
        self._clock.call_later(_RETRY_S, self._remove_absent)
        store.subscribe(MailChanges, lambda changes: self._expect(changes.expiry_ms))
        store.subscribe(Changes, self._on_commit)
        self.expire()

    def expire(self):
        self._store.submit(lambda ledger: ledger.tables(Inboxes).expire(), self._expect)

    def _remove_absent(self):
        for member, term, left_at_ms in self._absences.due():
            self._node.mesh.world.effects["absence"] += 1
            self._node.grant(member.card, term, 0 if left_at_ms else member.ephemeral_s, left_at_ms)
        self._clock.call_later(_RETRY_S, self._remove_absent)

    def _expect(self, due_ms):
        if isinstance(due_ms, int) and (left_s := due_ms / 1000 - self._clock.wall()) < _LOOK_S:
            self._clock.call_later(max(left_s, 0) + 0.01, self.expire)

    def _on_commit(self, changes):
        if changes.failure and not self._retrying:
            self._retrying = True
            self._clock.call_later(_RETRY_S, self._retry)

    def _retry(self):
        self._retrying = False
        self._store.submit(Ledger.touch, self._on_touched)
        self.expire()

    def _on_touched(self, result):
        if not isinstance(result, MeshnodeError):
            self._driver.on_room()
