"""A node's background tasks, on the simulated clock: expiry, a full disk, and contacts."""

from types import SimpleNamespace

from meshnode.services.upkeep import Upkeep
from meshnode.store.ledger import Ledger

_RETRY_S = 1.0
_LOOK_S = 60.0


class Chores:
    def __init__(self, store, clock):
        self._store, self._clock = store, clock
        self._retrying = False
        Upkeep(SimpleNamespace(store=store, now_ms=lambda: int(clock.wall() * 1000)), None)
        store.watchers.append(self._on_commit)
        self.expire()

    def expire(self):
        self._store.submit(Ledger.expire, self._expect)

    def _expect(self, due_ms):
        if isinstance(due_ms, int) and (left_s := due_ms / 1000 - self._clock.wall()) < _LOOK_S:
            self._clock.call_later(max(left_s, 0) + 0.01, self.expire)

    def _on_commit(self, changes):
        self._expect(changes.expiry_ms)
        if changes.failure and not self._retrying:
            self._retrying = True
            self._clock.call_later(_RETRY_S, self._retry)

    def _retry(self):
        self._retrying = False
        self._store.submit(Ledger.touch, lambda _: None)
        self.expire()
