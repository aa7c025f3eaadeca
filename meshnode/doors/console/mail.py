"""The mail of the session's agent. No read marks it as shown: the page says what it drew."""

from meshnode.client import requests, responses
from meshnode.client.results import Inbox
from meshnode.doors.console.previews import preview
from meshnode.doors.console.views import Named
from meshnode.doors.console.visits import Visit
from meshnode.doors.http import replies
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs
from meshnode.doors.rest import mail as rest
from meshnode.model.errors import NotFoundError
from meshnode.wire.v1.api_pb2 import Request

routes = Routes()

MAIL_ROWS = 50
_LISTED = ("id", "from", "to", "title", "created_at", "read", "ack_status", "priority")


class Listing(inputs.Input):
    all: bool = False
    after: str | None = None


class Letter(inputs.Notify):
    dedupe_key: str


@routes.add("GET", "/inbox")
async def inbox(visit: Visit, query: Listing) -> Reply:
    request = requests.inbox(query.all, MAIL_ROWS, query.after, None, None, newest=True, peek=True)
    return await _previews(visit, request)


@routes.add("GET", "/conversation")
async def conversation(visit: Visit, query: Named) -> Reply:
    return await _previews(visit, requests.threads(query.id, MAIL_ROWS, None))


@routes.add("GET", "/message")
async def message(visit: Visit, query: Named) -> Reply:
    return replies.of((await _copies(visit, query.id, peek=True)).to_dict())


@routes.add("POST", "/shown")
async def shown(visit: Visit, body: Named) -> Reply:
    await _copies(visit, body.id, peek=False)
    return replies.of({})


@routes.add("POST", "/ack")
async def ack(visit: Visit, body: inputs.Ack) -> Reply | None:
    return await rest.ack(visit, body)


@routes.add("POST", "/send")
async def send(visit: Visit, query: inputs.Waiting, body: Letter) -> Reply | None:
    return await rest.notify(visit, query, body)


async def _copies(visit: Visit, id_: str, *, peek: bool) -> Inbox:
    agent = visit.agent()
    request = requests.inbox(True, MAIL_ROWS, None, id_, None, newest=False, peek=peek)
    page = responses.inbox(agent, await visit.call(request))
    if not page.messages:
        raise NotFoundError(
            f"The inbox of {agent} has no such message. It may have expired, or been erased."
        )
    return page


async def _previews(visit: Visit, request: Request) -> Reply:
    agent = visit.agent()
    page = responses.inbox(agent, await visit.call(request)).to_dict()
    listed = [preview(each, "payload", _LISTED) for each in page["messages"]]
    return replies.of({**page, "messages": listed})
