"""Takes mail off the unread list when its ttl runs out."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from math import inf

from meshnode.features.mail.kinds import Inboxes, MailChanges
from meshnode.model.concurrency import keep_running, wait_at_most
from meshnode.model.errors import StorageError
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Chore, Service

CLOCK_CHECK_S = 1.0
"""The wall clock can jump, so the expiry chore reads it at least this often."""
EXPIRY_CHECK_S = 60.0
"""The store is checked this often even if no expiry is known, in case a commit has failed."""


class MailExpiry(Service):
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._next_expiry_ms: int | None = None
        self._expiry_moved = asyncio.Event()
        context.store.subscribe(MailChanges, lambda changes: self._expect_expiry(changes.expiry_ms))

    def chores(self) -> Iterable[Chore]:
        return [keep_running(self._expire_mail)]

    async def _expire_mail(self) -> None:
        while True:
            self._next_expiry_ms = None
            with suppress(StorageError):
                due_ms = await self._context.store.run(
                    lambda ledger: ledger.tables(Inboxes).expire(), Need.CLEANUP
                )
                self._expect_expiry(due_ms)
            await self._sleep_until_expiry()

    async def _sleep_until_expiry(self) -> None:
        """Also wakes if the wall clock goes back, since that can make expired mail unread again."""
        began_ms = latest_ms = self._context.now_ms()
        while True:
            self._expiry_moved.clear()
            left_s = ((self._next_expiry_ms or inf) - latest_ms) / 1000
            await wait_at_most(min(max(left_s, 0.01), CLOCK_CHECK_S), self._expiry_moved.wait())
            now_ms = self._context.now_ms()
            end_ms = min(self._next_expiry_ms or inf, began_ms + EXPIRY_CHECK_S * 1000)
            if not latest_ms <= now_ms < end_ms:
                return
            latest_ms = now_ms

    def _expect_expiry(self, due_ms: int | None) -> None:
        if due_ms is not None and due_ms < (self._next_expiry_ms or inf):
            self._next_expiry_ms = due_ms
            self._expiry_moved.set()
