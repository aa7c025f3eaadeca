"""Routes for sending, reading and acking mail."""

from functools import partial

from meshnode.api import table
from meshnode.client import outcomes, requests, responses
from meshnode.client.results import Inbox, Receipt
from meshnode.doors.http import replies
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs
from meshnode.model.errors import InvalidError, OutcomeUnknownError

routes = Routes()


@routes.of(table.NOTIFY, answer=Receipt, statuses=(201, 202))
async def notify(http: HttpRequest, query: inputs.Waiting, body: inputs.Notify) -> Reply:
    """Send a message."""
    sender = http.agent()
    payload = _either("content", body.content, "payload", body.payload)
    if payload is None:
        raise InvalidError("A message needs its text. Give it as content or as payload.")
    quorum, timeout_s = inputs.waiting(query, body)
    to = _either("target_agent_id", body.target_agent_id, "to", body.to)
    options = body.for_sdk("target_agent_id", "to", "content", "payload", "quorum", "timeout_secs")
    request = requests.notify(to, payload, quorum=quorum, timeout_s=timeout_s, **options)
    try:
        response = await http.call(request)
    except OutcomeUnknownError as cause:
        raise outcomes.after_loss(request, cause) from None
    return replies.of_write(responses.receipt(sender, request, response).to_dict(), 201)


@routes.of(table.READ_INBOX, answer=Inbox)
async def read_inbox(http: HttpRequest, query: inputs.ReadInbox) -> Reply:
    """Read the acting agent's mail, in order of arrival. It acks nothing, and marks it as shown."""
    agent = http.agent()
    include_acked = query.all or query.include_acked or not query.unread_only
    options = query.for_sdk("all", "include_acked", "unread_only", "wait")
    request = requests.inbox(include_acked, **options)
    if query.wait:
        request.inbox.wait_ms = requests.wait_ms(query.wait)
    return await replies.of_page(await http.call(request), partial(responses.inbox, agent))


@routes.of(table.ACK)
async def ack(http: HttpRequest, body: inputs.Ack) -> Reply:
    """Mark mail as read, deferred or replied."""
    agent, status = http.agent(), "read" if body.status is None else body.status
    if request := requests.ack(body.ids, body.through, bool(body.all), status):
        return replies.of(responses.document(await http.call(request)))
    unread = http.state.services.mail.counts_of(agent).unread
    return replies.of({"count": 0, "status": status.strip().lower(), "unread_count": unread})


def _either(name: str, value: str | None, other_name: str, other: str | None) -> str | None:
    if value is not None and other is not None and value != other:
        raise InvalidError(f"{name} and {other_name} mean the same, and differ here. Give one.")
    return other if value is None else value
