"""Delivers the pushes that the store holds: for each receiver in order, and at its own pace."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from meshnode.features.agents.queries import Directory
from meshnode.features.agents.service import ApiKeys
from meshnode.features.tasks import queries as task_reads
from meshnode.features.tasks.followers import Bell, Followers
from meshnode.features.tasks.queries import Push
from meshnode.features.tasks.service import TaskService
from meshnode.features.tasks.tables import pushes
from meshnode.features.tasks.tables.tasks import Event
from meshnode.features.tasks.webhook_client import WebhookClient, origin_of
from meshnode.model.errors import DeniedError, MeshnodeError
from meshnode.model.text import safe_line
from meshnode.runtime.context import NodeContext

log = logging.getLogger(__name__)

ATTEMPTS = 36
"""In a row, which takes about a day. After that, each further push gets one."""
FIRST_S, LONGEST_S = 1.0, 3600.0
URL_POSTS, ORIGIN_POSTS, OWNER_POSTS = 4, 32, 256
"""At once, for one owner. A receiver that hangs fills only its own places."""
ALERT_S = 7 * 86_400
ALERTS = 10
_REVIEW_S = 60.0


class WebhookDelivery:
    def __init__(
        self,
        context: NodeContext,
        directory: Directory,
        tokens: ApiKeys,
        book: TaskService,
        posting: WebhookClient,
        render: Callable[[Event], bytes],
    ) -> None:
        self._context = context
        self._directory = directory
        self._tokens = tokens
        self._in_force: set[str] = set()
        """The ids of API keys, as listed since the last revocation."""
        self._book = book
        self._posting = posting
        self._render = render
        self._senders = Followers(self._deliver)
        self._reviewer: Followers[None] = Followers(self._review)
        self._places: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self.alerts: list[str] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._reviewer, self._senders:
            self._tokens.watchers.append(self._in_force.clear)
            self._book.push_watchers.append(self._on_change)
            self._on_change(await task_reads.waiting_receivers(self._context.store.fetch))
            self._reviewer.attend(None)
            yield

    def _on_change(self, receivers: Sequence[int]) -> None:
        for key in receivers:
            self._senders.attend(key)
        if self.alerts:
            self._reviewer.attend(None)

    async def _deliver(self, key: int, _: Bell) -> None:
        store = self._context.store
        while place := await task_reads.destination(store.fetch, key):
            async with self._turn(*place):
                # Read only now: the config may have been deleted during the wait.
                rest_s = await self._attempt(key)
            await asyncio.sleep(rest_s)

    @asynccontextmanager
    async def _turn(self, owner: str, url: str) -> AsyncIterator[None]:
        shares = ((url, URL_POSTS), (origin_of(url), ORIGIN_POSTS), ("", OWNER_POSTS))
        async with AsyncExitStack() as stack:
            for share in shares:
                places = self._places.setdefault((owner, share), asyncio.Semaphore(share[1]))
                await stack.enter_async_context(places)
            yield

    async def _attempt(self, key: int) -> float:
        """Returns how long to rest before the next."""
        store = self._context.store
        if store.failure:  # the outcome could not be noted, so the push would repeat without end
            return FIRST_S
        if (push := await task_reads.next_push(store.fetch, key)) is None:
            return 0.0
        try:
            if not await self._is_in_force(api_key := push.receiver.api_key):
                return await self._give_up(key, push, f"with the revoked API key {api_key}.")
            if not self._directory.key_of(push.owner):
                raise DeniedError(f"The key of {push.owner} has been revoked.")
            await self._posting.post(push.receiver, self._render(push.event))
        except MeshnodeError as fault:
            return await self._failed(key, push, safe_line(str(fault)))
        await store.run(lambda ledger: pushes.note_delivered(ledger.db, key, push.place))
        return 0.0

    async def _is_in_force(self, api_key: str) -> bool:
        """Raises while the file of keys is damaged, since then nobody can tell."""
        if api_key not in self._in_force:
            listed = await self._tokens.listed("")
            self._in_force.update(each["id"] for each in listed)
        return api_key in self._in_force

    async def _failed(self, key: int, push: Push, cause: str) -> float:
        if push.failures + 1 >= ATTEMPTS:
            return await self._give_up(key, push, f"after {ATTEMPTS} attempts. {cause}")
        level = logging.DEBUG if push.failures else logging.INFO
        log.log(level, "%s failed, and will be tried again. %s", _named(push), cause)
        await self._context.store.run(lambda ledger: pushes.note_failed(ledger.db, key))
        return float(min(FIRST_S * 2**push.failures, LONGEST_S))

    async def _give_up(self, key: int, push: Push, why: str) -> float:
        store, now_ms = self._context.store, self._context.now_ms()
        log.warning("%s was given up %s", _named(push), why)
        await store.run(lambda ledger: pushes.note_lost(ledger.db, key, push.place, why, now_ms))
        self._reviewer.attend(None)
        return 0.0

    async def _review(self, _: None, bell: Bell) -> None:
        while True:
            since_ms = self._context.now_ms() - ALERT_S * 1000
            causes: dict[tuple[str, str], str] = {}
            for owner, url, cause in await task_reads.losses(self._context.store.fetch, since_ms):
                causes.setdefault((owner, origin_of(url)), cause)
            self.alerts = [
                f"A2A pushes of {owner} to {origin} were given up {cause} Its tasks can still be"
                " read. To end this alert, it can create those push configs again, or delete them."
                for (owner, origin), cause in list(causes.items())[:ALERTS]
            ]
            if not self.alerts:
                return
            await bell.wait(_REVIEW_S)


def _named(push: Push) -> str:
    return f"a push of task {push.event.task} to {origin_of(push.receiver.url)}"
