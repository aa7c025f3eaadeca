"""Tools for mail, and for finding whom to write to."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from meshnode.api import table
from meshnode.client import requests, results
from meshnode.client.aio.client import AsyncClient
from meshnode.client.results import Inbox, Receipt, Threads
from meshnode.doors.mcp import arguments, outputs
from meshnode.doors.mcp.budget import Budget, first_page, note_on_cuts
from meshnode.doors.mcp.tools import Document, Tools, joined, note_on_quorum
from meshnode.model.errors import InvalidError, NotFoundError, UnavailableError
from meshnode.wire.v1.api_pb2 import Attend

tools = Tools()

_RECEIPT_BYTES = 1000
_ACK_WITHIN_S = 55.0
"""With a longer timeout, memory_ask acks no reply: many clients give up at 60 s, some silently."""
_DUE_S = 1.0
"""memory_wait passes this as `wait_s` when it reads mail that is due, because only a waiting read
skips the mail that was shown before. The read blocks only if another reader has taken the mail."""


@tools.of(table.NOTIFY, outputs.RECEIPT)
async def memory_notify(client: AsyncClient, given: arguments.Notify) -> Receipt:
    """Send a message to an agent on any host. It is kept until acked. Send no mere thanks."""
    return await client.notify(given.to, **given.for_sdk("to"))


@tools.of(table.READ_INBOX, outputs.INBOX)
async def memory_inbox(client: AsyncClient, given: arguments.ReadInbox) -> Document:
    """Read your unacked mail, in order of arrival, or one message by id. Reading does not ack."""
    if given.offset and not given.id:
        raise InvalidError("An offset is a place in one message. Give that message's id too.")
    options = given.for_sdk("max_bytes", "offset", "unread_only")
    options["include_acked"] |= not given.unread_only
    page = await _page(partial(client.inbox, **options), given, given.peek, given.offset)
    if given.id and not page["messages"]:
        raise NotFoundError(
            f"Your inbox has no message {given.id}. Check the id, or read the inbox without one."
        )
    return page


@tools.of(table.ACK, outputs.ACKED)
async def memory_ack(client: AsyncClient, given: arguments.Ack) -> Document:
    """Mark messages as handled. Deferred ones stay unread."""
    ids = None if not given.ids and (given.through or given.all) else given.ids
    if request := requests.ack(ids, given.through, given.all, given.status):
        return results.document(await client._call(request))
    unread = (await client.inbox(limit=1, peek=True)).unread_count
    return {"count": 0, "status": given.status.strip().lower(), "unread_count": unread}


@tools.of(table.ATTEND, outputs.WAITED, waits=True)
async def memory_wait(client: AsyncClient, given: arguments.WaitForMail) -> Document:
    """Wait for mail that you have not been shown, and return it as memory_inbox does."""
    notice = await client._attend(Attend(occasion=Attend.OCCASION_WAIT), given.timeout_secs)
    if notice.due:
        page = await _page(partial(client.inbox, wait_s=_DUE_S), given)
        return {**page, "timed_out": False}
    note = None
    if notice.held:
        note = "New mail is held back. Stop waiting, and tell the person why."
    elif notice.unread_count:
        note = "Nothing is new, but earlier mail is not acked. memory_inbox has it."
    return {
        **first_page("messages", [], 0, "id"),
        "unread_count": notice.unread_count,
        "timed_out": True,
        "held": notice.held,
        "note": joined(note, notice.catching_up) or None,
    }


@tools.of(table.NOTIFY, outputs.ANSWER, waits=True)
async def memory_ask(client: AsyncClient, given: arguments.Ask) -> Document:
    """Send a question and wait for its reply. At the timeout reply is null."""
    deadline = time.monotonic() + requests.check_wait(given.timeout_secs)
    sent = await client.notify(requires_reply=True, **given.for_sdk("max_bytes", "timeout_secs"))
    reply, is_acked = None, False
    with suppress(UnavailableError):  # the question was sent, so always return its receipt
        reply = await client._wait_for_reply(sent, given.conversation_id, deadline)
        if reply and given.timeout_secs <= _ACK_WITHIN_S:
            await client.ack(reply)
            is_acked = True
    receipt = sent.to_dict()
    if reply is None:
        later = (
            "No reply yet; it will come to your inbox. To wait on without sending twice, repeat"
            " the call with this dedupe_key."
        )
        return {**receipt, "reply": None, "note": joined(note_on_quorum(receipt), later)}
    row = outputs.MESSAGE.pick(reply.to_dict())
    replies = Budget("payload", given.max_bytes - _RECEIPT_BYTES).fit([row])
    owed = None if is_acked else "The reply is not acked. Once it is handled, call memory_ack."
    note = joined(owed, note_on_cuts(replies, "memory_inbox"))
    return {**receipt, "reply": replies[0], "note": note}


@tools.of(table.LIST_THREADS, outputs.THREADS)
async def memory_threads(client: AsyncClient, given: arguments.ReadThreads) -> Document | Threads:
    """List your conversations, latest first. With an id: what you got and sent in that one."""
    if given.conversation_id:
        read = partial(client.thread, given.conversation_id, after=given.after)
        # A thread marks nothing as shown, so each read of it is a peek.
        thread = await _page(lambda limit, peek: read(limit=limit), given, peek=True)
        if any("next_offset" in row and row["to"] != client.agent_id for row in thread["messages"]):
            thread["note"] += " For a message that you sent, call this with a higher max_bytes."
        return thread
    page = await client.threads(limit=given.limit, after=given.after)
    fitting = Budget("last_title", given.max_bytes).count([each.to_dict() for each in page])
    if fitting < len(page):
        page = await client.threads(limit=fitting, after=given.after)  # for its cursor
    return page


@tools.of(table.LIST_AGENTS, outputs.AGENTS)
async def memory_agents(client: AsyncClient, given: arguments.ListAgents) -> Document:
    """Who you are, and the agents on all hosts with their states."""
    rows = [
        outputs.AGENT.pick(each.to_dict())
        for each in sorted(await client.agents(), key=lambda each: each.agent_id)
        if each.agent_id.startswith(given.prefix) and each.agent_id > given.after
    ]
    count = Budget("agent_id", given.max_bytes).count(rows)
    return {"you": client.agent_id or None, **first_page("agents", rows, count, "agent_id")}


async def _page(
    read: Callable[..., Awaitable[Inbox]],
    given: arguments.Page,
    peek: bool = False,
    offset: int = 0,
) -> Document:
    """Reads a page that fits `max_bytes`. It peeks first, to mark as shown only what it returns."""
    budget = Budget("payload", given.max_bytes)
    page = (await read(limit=given.limit, peek=True)).to_dict()
    rows = list(map(outputs.MESSAGE.pick, page["messages"]))
    fitting = budget.count(rows)
    if fitting < len(rows) or (rows and not peek):
        budget.fit(rows[:1], offset)  # refuses a bad offset before anything is marked
        page = (await read(limit=fitting, peek=peek)).to_dict()
    rows = budget.fit(list(map(outputs.MESSAGE.pick, page["messages"])), offset)
    note = joined(page["warning"], note_on_cuts(rows, "memory_inbox"))
    return {**page, "messages": rows, "note": note}
