"""Routes about the node itself: its health and features, registering agents, and POST /call."""

from google.protobuf.message import DecodeError

from meshnode import __version__
from meshnode.api import table
from meshnode.api.operation import Door, Who
from meshnode.client import requests
from meshnode.doors.http import replies
from meshnode.doors.http.replies import GoneError, Reply, UnauthenticatedError
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs, outputs
from meshnode.ipc.server import to_failure
from meshnode.model import limits
from meshnode.model.errors import InvalidError, MeshnodeError
from meshnode.model.names import check_agent_id, fingerprint
from meshnode.wire.v1.api_pb2 import Request, Response

routes = Routes()

PROTOBUF = "application/x-protobuf"

_FEATURES = (
    *("mail", "long_poll", "memory", "bulk", "history", "search", "recall", "interests"),
    *("call", "metrics", "mcp"),
)


@routes.add("GET", "/health", answer=outputs.Health, public=True)
async def health() -> Reply:
    """Whether the node answers. It needs no key, and tells nothing else."""
    return replies.of({"status": "ok"})


@routes.add("GET", "/capabilities", answer=outputs.Capabilities)
async def capabilities(http: HttpRequest) -> Reply:
    """What this node is and can do, and who the caller is."""
    services = http.state.services
    context = services.context
    optional = {
        "stream": http.state.hub is not None,
        "semantic": services.memory.search.is_semantic,
        "a2a": http.state.a2a is not None,
    }
    described = {
        "version": __version__,
        "features": [*_FEATURES, *(name for name, present in optional.items() if present)],
        "name": context.policy.members[context.me].card.name,
        "hub_id": fingerprint(context.me),
        "agent_id": http.caller or None,
        "operator": not http.key.agent_id,
    }
    return replies.of(described)


@routes.of(table.REGISTER_AGENT, answer=outputs.Registered, statuses=(201,), checks_caller=False)
async def register_agent(http: HttpRequest, body: inputs.NewAgent) -> Reply:
    """Register an agent on this node. It needs an operator key, and is safe to repeat."""
    request = requests.register(check_agent_id(body.agent_id), body.agent_type, body.namespaces)
    registered = await http.ask(table.REGISTER_AGENT, request.change_agent)
    return replies.of({"registered": True, **registered}, 201)


@routes.add("POST", "/call", raw_body=bytes, media_type=PROTOBUF, checks_caller=False)
async def call(http: HttpRequest) -> Reply:
    """Send one `Request` of api.proto and get its `Response`. A refusal comes in that too."""
    http.door = Door.HTTP_CALL
    try:
        request = Request.FromString(await http.body(limits.REQUEST_BYTES))
    except DecodeError:
        raise InvalidError(
            "The body is not a protobuf Request. For JSON, see /api/v1/openapi.json."
        ) from None
    # No agent acts in an operator's call, so X-Agent-Id may name one that is yet to be registered.
    if (row := table.TABLE.find(request)) is None or row.who is not Who.OPERATOR:
        http.check_caller()
    try:
        response = await http.call(request)
    except (UnauthenticatedError, GoneError):
        raise
    except MeshnodeError as refusal:
        response = Response(failure=to_failure(refusal))
    response.id = request.id
    return Reply(200, [response.SerializeToString()], media_type=PROTOBUF)
