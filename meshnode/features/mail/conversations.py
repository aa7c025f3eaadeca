"""An agent's conversations, as threads. Reading them marks nothing as shown."""

import asyncio
import re
from collections import defaultdict

from meshnode.features.mail.queries.conversations import Summary, latest, members
from meshnode.features.mail.queries.inbox import read_keys
from meshnode.features.mail.service import DEFAULT_LIMIT, message_of
from meshnode.model import limits
from meshnode.model.errors import InvalidError, NotFoundError, excerpt
from meshnode.model.names import owner_of
from meshnode.model.times import iso_ms
from meshnode.record.sqlite.database import LOW_MASK
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.api_pb2 import InboxPage, ReadThreads
from meshnode.wire.v1.log_pb2 import Mail

_LIST_CURSOR = re.compile(r"t([0-9]{1,12})")
_THREAD_CURSOR = re.compile(r"m([0-9]{1,18})-([0-9]{1,18})")


class Conversations:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._scans: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """All agents share one reader, so each has one query in it at most."""

    async def list(self, agent: str, call: ReadThreads) -> Document:
        limit, (before,) = _limit(call), _place(_LIST_CURSOR, call.after) or (None,)
        async with self._scans[agent]:
            found = await latest(self._context.store.fetch, agent, before, limit + 1)
        described = [await self._describe(each) for each in found[:limit]]
        more = len(found) > limit
        return {
            "threads": [each for each in described if each],
            "next_cursor": f"t{found[limit - 1].last_key & LOW_MASK}" if more else None,
            "has_more": more,
        }

    async def read(self, agent: str, call: ReadThreads) -> InboxPage:
        store, limit = self._context.store, _limit(call)
        clock, key = _place(_THREAD_CURSOR, call.after) or (0, 0)
        async with self._scans[agent]:
            places = await members(
                store.fetch, agent, call.conversation_id, (clock, key), limit + 1
            )
        if not (places or call.after):
            raise NotFoundError(
                f"{agent} has no mail in conversation {excerpt(call.conversation_id)} on this node."
                " Take an id from `meshnode threads`."
            )
        keys = [key for _, key in places[:limit]]
        listed, taken = await read_keys(store.fetch, keys, store.suspect)
        page = InboxPage(
            unread_count=store.inboxes[agent].unread if agent in store.inboxes else 0,
            next_cursor="m{}-{}".format(*places[taken - 1]) if taken else call.after,
            has_more=taken < len(places),
        )
        for each in listed:
            message = message_of(self._context, each)
            if (to := owner_of(each.header.namespace)) != agent:
                # Its delivery is known only on its recipient's host.
                message.to, message.wake_id, message.recipient_state = to or "", b"", ""
            page.messages.append(message)
        return page

    async def _describe(self, summary: Summary) -> Document | None:
        store = self._context.store
        listed, _ = await read_keys(store.fetch, [summary.last_key], store.suspect)
        if not listed:
            return None
        header = listed[0].header
        return {
            "conversation_id": summary.name,
            "received": summary.received,
            "unread_count": summary.unread,
            "last_id": header.object_id.hex(),
            "last_from": header.sender,
            "last_title": Mail.FromString(listed[0].mail).title,
            "last_at": iso_ms(header.clock // 1000),
        }


def _limit(call: ReadThreads) -> int:
    if call.limit > limits.PAGE_ROWS:
        raise InvalidError(f"A page can hold {limits.PAGE_ROWS} rows. Read the rest by its cursor.")
    return call.limit or DEFAULT_LIMIT


def _place(form: re.Pattern[str], cursor: str) -> tuple[int, ...]:
    if not cursor:
        return ()
    if match := form.fullmatch(cursor.strip().lower()):
        return tuple(map(int, match.groups()))
    raise InvalidError(
        f"{excerpt(cursor)} is not a cursor of this listing. Use its next_cursor, unchanged."
    )
