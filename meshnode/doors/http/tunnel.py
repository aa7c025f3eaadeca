"""The API socket's calls over HTTP, for the Python SDK and the command line."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from meshnode.client import responses
from meshnode.doors.calls import MEMORY_READS, MEMORY_WRITES
from meshnode.doors.http.about import register
from meshnode.doors.http.errors import GoneError, UnauthenticatedError
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.operations import Operations
from meshnode.doors.http.replies import Reply
from meshnode.ipc.server import to_failure
from meshnode.model import limits
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, NotFoundError
from meshnode.model.mail import parse_message_id
from meshnode.wire.v1.api_pb2 import ChangeAgent, Report, Request, Response

operations = Operations()

PROTOBUF = "application/x-protobuf"

_ALLOWED = (
    "notify",
    "inbox",
    "ack",
    "agent_state",
    "attend",
    "threads",
    "change_interest",
    "report",
    "trace",
    *MEMORY_READS,
    *MEMORY_WRITES,
)
"""Listed, so that a call which is added later is closed to HTTP until someone opens it."""
_TOPICS = (Report.TOPIC_STATUS, Report.TOPIC_AGENTS, Report.TOPIC_NAMESPACES)
"""Held entries, for one, name senders and namespaces that an agent may not read."""


@operations.add("POST", "/call", raw_body=(PROTOBUF, bytes), media_type=PROTOBUF, registers=True)
async def call(exchange: Exchange) -> Reply:
    """One `Request` of api.proto, and its `Response`, which also carries the call's refusal."""
    try:
        request = Request.FromString(await exchange.body(limits.REQUEST_BYTES))
    except DecodeError:
        raise InvalidError(
            "The body is not a protobuf Request. For JSON, see /api/v1/openapi.json."
        ) from None
    registering = request.change_agent.action == ChangeAgent.ACTION_REGISTER
    if not registering:
        exchange.check_caller()
    try:
        response = await (register if registering else _answer)(exchange, request)
    except (UnauthenticatedError, GoneError):
        raise
    except MeshnodeError as refusal:
        response = Response(failure=to_failure(refusal))
    response.id = request.id
    return Reply(200, [response.SerializeToString()], media_type=PROTOBUF)


async def _answer(exchange: Exchange, request: Request) -> Response:
    kind = request.WhichOneof("call")
    is_open = request.report.topic in _TOPICS if kind == "report" else kind in (None, *_ALLOWED)
    if not is_open:
        raise DeniedError("No API key can do that. Run the command on the node's host.")
    return await (_trace(exchange, request) if kind == "trace" else exchange.call(request))


async def _trace(exchange: Exchange, request: Request) -> Response:
    """To an agent's key, the mail of others is as unknown as none: an id can be computed."""
    id_ = parse_message_id(request.trace.id.hex())
    if not (agent := exchange.token.agent_id):
        return await exchange.call(request)
    with suppress(NotFoundError):
        response = await exchange.call(request)
        trace = responses.document(response)
        if agent in (trace["from"], trace["to"]):
            return response
    raise NotFoundError(
        f"No message {id_.hex()} from or to {agent} was found. Check the id, or trace it on the"
        " node's host."
    )
