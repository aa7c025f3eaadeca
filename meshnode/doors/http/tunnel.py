"""The API socket's calls over HTTP, for the Python SDK and the command line."""

from google.protobuf.message import DecodeError

from meshnode.doors.calls import MEMORY_READS, MEMORY_WRITES
from meshnode.doors.http.about import register
from meshnode.doors.http.errors import GoneError, UnauthenticatedError
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.operations import Operations
from meshnode.doors.http.replies import Reply
from meshnode.ipc.server import to_failure
from meshnode.model import limits
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError
from meshnode.wire.v1.api_pb2 import ChangeAgent, Request, Response

operations = Operations()

PROTOBUF = "application/x-protobuf"

_ALLOWED = (
    "notify",
    "inbox",
    "ack",
    "agent_state",
    "report",
    "trace",
    *MEMORY_READS,
    *MEMORY_WRITES,
)
"""Listed, so that a call which is added later is closed to HTTP until someone opens it."""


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
    if kind is not None and kind not in _ALLOWED:
        raise DeniedError("No API key can do that. Run the command on the node's host.")
    return await exchange.call(request)
