"""The operator's views. None of them changes anything, or shows the text of any mail."""

from meshnode.api.operation import OPERATOR
from meshnode.client import memory_requests, memory_results, requests, responses
from meshnode.doors.console.previews import preview
from meshnode.doors.console.visits import Visit
from meshnode.doors.http import replies
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs
from meshnode.model.mail import parse_message_id
from meshnode.runtime.context import Document
from meshnode.wire.v1.api_pb2 import Report, Request, Trace

routes = Routes()

MEMORY_ROWS = 30
_LISTED = ("id", "namespace", "title", "tags", "agent_id", "updated_at")


class Named(inputs.Input):
    id: str


class Search(inputs.Input):
    q: str = ""
    namespace: str | None = None
    after: str | None = None


@routes.add("POST", "/logout")
async def log_out(visit: Visit) -> Reply:
    visit.state.services.agents.console_logins.end(visit.session)
    return replies.of({})


@routes.add("GET", "/state")
async def state(visit: Visit) -> Reply:
    """All that the page keeps live."""
    services = visit.state.services
    async with visit.slot():
        return replies.of(
            {
                **await services.status.status(OPERATOR, Report()),
                "links": services.status.links_among_peers(),
                "agents": await services.status.agents_with_mail(),
                "inbox": _inbox_counts(visit),
                "now_ms": services.context.now_ms(),
            }
        )


@routes.add("GET", "/held")
async def held(visit: Visit) -> Reply:
    return replies.of(responses.document(await visit.look(requests.report(Report.TOPIC_HELD))))


@routes.add("GET", "/trace")
async def trace(visit: Visit, query: Named) -> Reply:
    request = Request(trace=Trace(id=parse_message_id(query.id)))
    return replies.of(responses.document(await visit.look(request)))


@routes.add("GET", "/memories")
async def memories(visit: Visit, query: Search) -> Reply:
    """What `recall` finds or, with no words, the newest."""
    filters = {"namespace": query.namespace}
    if query.q.strip():
        request = memory_requests.find(query.q, filters, MEMORY_ROWS, True, None)
        page = memory_results.matches(await visit.look(request)).to_dict()
    else:
        request = memory_requests.page(filters, MEMORY_ROWS, query.after)
        page = memory_results.memories(await visit.look(request)).to_dict()
    listed = [preview(each, "content", _LISTED) for each in page["memories"]]
    return replies.of({**page, "memories": listed})


@routes.add("GET", "/memory")
async def memory(visit: Visit, query: Named) -> Reply:
    response = await visit.look(memory_requests.get(query.id))
    return replies.of(memory_results.memory(response.memory_page.memories[0]).to_dict())


def _inbox_counts(visit: Visit) -> Document | None:
    if visit.caller == OPERATOR:
        return None
    counts = visit.state.services.agents.directory.counts_of(visit.caller)
    return {"agent_id": visit.caller, "unread": counts.unread, "newest": counts.high_watermark}
