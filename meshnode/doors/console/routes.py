"""The data routes of the console's page.

The routes that call as the operator change nothing and never return a message's text. The mail
routes act as the session's agent.
"""

from starlette.types import Receive, Scope, Send

from meshnode.api.operation import OPERATOR, Door
from meshnode.client import memory_requests, memory_results, requests, results
from meshnode.client.results import Inbox
from meshnode.doors.calls import Caller
from meshnode.doors.http import replies
from meshnode.doors.http.replies import Reply, UnauthenticatedError
from meshnode.doors.http.request import DoorState, HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs
from meshnode.doors.rest import mail as rest
from meshnode.doors.schemas import Input
from meshnode.features.agents.api_keys import ApiKey
from meshnode.features.agents.console_logins import Login
from meshnode.model.errors import DeniedError, NotFoundError
from meshnode.model.mail import parse_message_id
from meshnode.runtime.context import Document
from meshnode.wire.v1.api_pb2 import Report, Request, Response, Trace

routes = Routes()

MEMORY_ROWS = 30
MAIL_ROWS = 50
PREVIEW_CHARS = 280

_MEMORY_FIELDS = ("id", "namespace", "title", "tags", "agent_id", "updated_at")
_MAIL_FIELDS = ("id", "from", "to", "title", "created_at", "read", "ack_status", "priority")
_OPERATOR = Caller(OPERATOR, is_operator=True, door=Door.CONSOLE)
_READ_HEADERS = (b"content-length", b"content-encoding")
"""The only headers that are read. X-Agent-Id would let a session without an agent act as any."""


class ConsoleRequest(HttpRequest):
    """One request of a logged-in session. `call` acts as the session's agent."""

    door = Door.CONSOLE

    def __init__(
        self, state: DoorState, scope: Scope, receive: Receive, send: Send, session: Login
    ) -> None:
        headers = {name: value for name, value in scope["headers"] if name in _READ_HEADERS}
        key = ApiKey(session.digest, session.digest, session.agent_id, [], 0)
        super().__init__(state, scope, receive, send, headers, key)
        self.session = session

    def check_key(self) -> None:
        if not self.state.services.agents.console_logins.is_live(self.session):
            raise session_ended()

    def agent(self) -> str:
        if self.caller == OPERATOR:
            raise DeniedError(
                "This session has no inbox. Open one with `meshnode console --agent-id ID`."
            )
        return self.caller

    async def call_as_operator(self, request: Request) -> Response:
        return await self.state.calls.answer(_OPERATOR, request, self.slot)


def session_ended() -> UnauthenticatedError:
    return UnauthenticatedError(
        "This session has ended: it expired or was logged out, the node restarted, or its agent's"
        " key changed."
    )


class ById(Input):
    id: str


class Search(Input):
    q: str = ""
    namespace: str | None = None
    after: str | None = None


@routes.add("POST", "/logout")
async def log_out(http: ConsoleRequest) -> Reply:
    http.state.services.agents.console_logins.end(http.session)
    return replies.of({})


@routes.add("GET", "/state")
async def state(http: ConsoleRequest) -> Reply:
    """Everything that the page polls for."""
    services = http.state.services
    status = await http.call_as_operator(requests.report(Report.TOPIC_STATUS))
    return replies.of(
        {
            **results.document(status),
            "links": services.status.links_among_peers(),
            "agents": await services.status.agents_with_mail(),
            "inbox": _inbox_counts(http),
            "now_ms": services.context.now_ms(),
        }
    )


@routes.add("GET", "/held")
async def held(http: ConsoleRequest) -> Reply:
    request = requests.report(Report.TOPIC_HELD)
    return replies.of(results.document(await http.call_as_operator(request)))


@routes.add("GET", "/trace")
async def trace(http: ConsoleRequest, query: ById) -> Reply:
    request = Request(trace=Trace(id=parse_message_id(query.id)))
    return replies.of(results.document(await http.call_as_operator(request)))


@routes.add("GET", "/memories")
async def memories(http: ConsoleRequest, query: Search) -> Reply:
    """The memories that `recall` finds for the query, or the newest if the query is empty."""
    if query.q.strip():
        request = memory_requests.find(query.q, True, MEMORY_ROWS, namespace=query.namespace)
        page = memory_results.matches(await http.call_as_operator(request)).to_dict()
    else:
        request = memory_requests.page(MEMORY_ROWS, query.after, namespace=query.namespace)
        page = memory_results.memories(await http.call_as_operator(request)).to_dict()
    listed = [_preview(each, "content", _MEMORY_FIELDS) for each in page["memories"]]
    return replies.of({**page, "memories": listed})


@routes.add("GET", "/memory")
async def memory(http: ConsoleRequest, query: ById) -> Reply:
    response = await http.call_as_operator(memory_requests.get(query.id))
    return replies.of(memory_results.memory(response.memory_page.memories[0]).to_dict())


def _inbox_counts(http: ConsoleRequest) -> Document | None:
    if http.caller == OPERATOR:
        return None
    counts = http.state.services.mail.counts_of(http.caller)
    return {"agent_id": http.caller, "unread": counts.unread, "newest": counts.high_watermark}


class InboxQuery(Input):
    all: bool = False
    after: str | None = None


class NewMessage(inputs.Notify):
    dedupe_key: str


@routes.add("GET", "/inbox")
async def inbox(http: ConsoleRequest, query: InboxQuery) -> Reply:
    request = requests.inbox(query.all, MAIL_ROWS, query.after, newest=True, peek=True)
    return await _previews(http, request)


@routes.add("GET", "/conversation")
async def conversation(http: ConsoleRequest, query: ById) -> Reply:
    return await _previews(http, requests.threads(query.id, MAIL_ROWS, None))


@routes.add("GET", "/message")
async def message(http: ConsoleRequest, query: ById) -> Reply:
    return replies.of((await _read_message(http, query.id, peek=True)).to_dict())


@routes.add("POST", "/shown")
async def shown(http: ConsoleRequest, body: ById) -> Reply:
    """Marks a message as shown, once the page has displayed it. No other read does that."""
    await _read_message(http, body.id, peek=False)
    return replies.of({})


routes.add("POST", "/ack")(rest.ack)


@routes.add("POST", "/send")
async def send(http: ConsoleRequest, query: inputs.Waiting, body: NewMessage) -> Reply | None:
    return await rest.notify(http, query, body)


async def _read_message(http: ConsoleRequest, id_: str, *, peek: bool) -> Inbox:
    agent = http.agent()
    request = requests.inbox(True, MAIL_ROWS, id=id_, peek=peek)
    page = results.inbox(agent, await http.call(request))
    if not page.messages:
        raise NotFoundError(
            f"The inbox of {agent} has no such message. It may have expired, or been erased."
        )
    return page


async def _previews(http: ConsoleRequest, request: Request) -> Reply:
    agent = http.agent()
    page = results.inbox(agent, await http.call(request)).to_dict()
    listed = [_preview(each, "payload", _MAIL_FIELDS) for each in page["messages"]]
    return replies.of({**page, "messages": listed})


def _preview(document: Document, text_field: str, fields: tuple[str, ...]) -> Document:
    """The `fields` and the start of the text. The page fetches the rest when the item is opened."""
    text = document[text_field]
    start = text[:PREVIEW_CHARS] + ("…" if len(text) > PREVIEW_CHARS else "")
    return {**{name: document[name] for name in fields}, "preview": start}


BY_PATH = {(each.method, f"/console/data{each.path}"): each for each in routes}
