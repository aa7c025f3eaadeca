"""What a row of the table of operations holds, and how a service method is tied to its row."""

import json
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, asdict, dataclass, field
from enum import Enum, Flag, auto
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

from google.protobuf.message import Message

from meshnode.model import limits
from meshnode.model.errors import InvalidError, MeshnodeError, TooLargeError
from meshnode.wire.v1.api_pb2 import JsonCall, Request, Response

Q = TypeVar("Q")
A = TypeVar("A")
S = TypeVar("S")
R = TypeVar("R")

OPERATOR = ""
"""The caller's name when no agent acts."""

_ENVELOPE_BYTES = 64
_CALL_FIELDS = {each.message_type: each.name for each in Request.DESCRIPTOR.fields}
_RESULT_FIELDS = {each.message_type: each.name for each in Response.DESCRIPTOR.fields}


class Who(Flag):
    AGENT = auto()
    OPERATOR = auto()
    """Whoever holds the node's key, or an operator's API key."""
    BOTH = AGENT | OPERATOR


class Effect(Enum):
    """What an operation does to the node. MCP clients use this to decide whether to ask first."""

    READS = auto()
    """The socket cancels a read if its client leaves. Other calls run to their end."""
    ADDS = auto()
    REPLACES = auto()
    """It may overwrite or remove something."""


class Repeat(Enum):
    """What a client may do with a request that it sent and that was never answered."""

    SAFE = auto()
    """Sending it again does no harm, so the client reports only that the node is unavailable."""
    WITH_KEY = auto()
    """The outcome is unknown, and the request's `dedupe_key` makes sending it again safe."""
    UNSAFE = auto()
    """The outcome is unknown, and the client never sends it again by itself."""


class Door(Flag):
    SOCKET = auto()
    HTTP_CALL = auto()
    """POST /call, through which the SDK and the command line reach a remote node."""
    CONSOLE = auto()
    A2A = auto()
    METRICS = auto()
    REST = auto()
    MCP = auto()


class Private(NamedTuple, Generic[Q, A]):
    """Limits an answer to the operator and the agents that it concerns."""

    agents: Callable[[A], Collection[str]]
    not_found: Callable[[Q, str], str]
    """Makes the error text for other agents. It is the same whether or not the thing exists."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[Q, A]):
    """One row of the table. It allows only the callers and the doors that it names."""

    name: str
    request: type[Q]
    """A frozen dataclass, which travels as JSON, or a message that `Request` has a field for."""
    answer: type[A]
    """A TypedDict, which travels as JSON, or a message that `Response` has a field for."""
    who: Who
    effect: Effect
    repeat: Repeat
    doors: Door
    """Setting `rest` or `mcp` adds Door.REST or Door.MCP to these."""
    _: KW_ONLY
    rest: str = ""
    """A method and a path under /api/v1. A `{name}` in the path is a field of the request."""
    mcp: str = ""
    """The name of its tool."""
    about: str = ""
    """The description of its route and its tool, unless those are written by hand."""
    large: bool = False
    """Its answer can be large or slow to make, so a caller may have only a few in progress."""
    waits: bool = False
    """It can wait for long, so HTTP ends it when the client leaves or its key is revoked.

    If the request is JSON and has a field `timeout_secs`, a client waits that much longer.
    """
    private: Private[Q, A] | None = None
    when: Mapping[str, object] = field(default_factory=dict)
    """If rows share a request message: the values of its fields that select this row."""
    proto: str = field(init=False)
    """The field of `Request` that carries its message. It is empty if the request is JSON.

    For a row with a protobuf request, no MCP tool can be generated. A REST route can be, but only
    if the request needs no fields besides those in `when`.
    """

    def __post_init__(self) -> None:
        doors = self.doors
        if self.rest:
            doors |= Door.REST
        if self.mcp:
            doors |= Door.MCP
        descriptor: Any = getattr(self.request, "DESCRIPTOR", None)
        vars(self).update(doors=doors, proto=_CALL_FIELDS[descriptor] if descriptor else "")

    def encode(self, request: Q) -> Request:
        if self.proto:
            message = Request(**{self.proto: cast(Any, request)})
            for name, value in self.when.items():
                setattr(getattr(message, self.proto), name, value)
            return message
        try:
            fields = json.dumps(asdict(cast(Any, request)), ensure_ascii=False, allow_nan=False)
            call = JsonCall(name=self.name, json=fields)
        except (TypeError, ValueError) as fault:
            raise InvalidError(f"The request cannot be sent as JSON: {fault}.") from None
        if call.ByteSize() > limits.REQUEST_BYTES - _ENVELOPE_BYTES:
            most = limits.REQUEST_BYTES // limits.MIB
            raise TooLargeError(f"The request is larger than {most} MiB. Send less at a time.")
        return Request(json_call=call)

    def respond(self, answer: A, id_: int = 0) -> Response:
        response = Response()  # setting the fields is quicker than passing them as arguments
        response.id = id_
        if isinstance(answer, Message):
            getattr(response, _RESULT_FIELDS[answer.DESCRIPTOR]).CopyFrom(answer)
        else:
            response.document = json.dumps(answer)
        return response

    def decode(self, response: Response) -> A:
        if issubclass(self.answer, Message):
            return cast(A, getattr(response, response.WhichOneof("result") or ""))
        return cast(A, json.loads(response.document))


class Table:
    def __init__(self, rows: Collection[object]) -> None:
        """It skips whatever is not a row, so it can be given the globals of a module."""
        self.rows: dict[str, Operation[Any, Any]] = {}
        self._by_proto: dict[str | None, list[Operation[Any, Any]]] = {}
        for row in rows:
            if isinstance(row, Operation):
                self.add(row)

    def add(self, row: Operation[Q, A]) -> Operation[Q, A]:
        """Doors make their routes and tools when they start, so add a row before that."""
        for other in self.rows.values():
            for part in ("name", "rest", "mcp"):
                if (value := getattr(row, part)) and value == getattr(other, part):
                    raise ValueError(f"{row.name} and {other.name} both have the {part} {value}")
        self.rows[row.name] = row
        if row.proto:
            sharing = self._by_proto.setdefault(row.proto, [])
            sharing.insert(0 if row.when else len(sharing), row)
        return row

    def find(self, request: Request) -> Operation[Any, Any] | None:
        """The row for this request. Of rows that share a message, one without `when` comes last."""
        kind = request.WhichOneof("call")
        if kind == "json_call":
            named = self.rows.get(request.json_call.name)
            return None if named is None or named.proto else named
        for row in self._by_proto.get(kind, ()):
            if not row.when:
                return row
            call = getattr(request, row.proto)
            if all(getattr(call, name) == value for name, value in row.when.items()):
                return row
        return None


# Service methods. The first argument of each is the acting agent, or OPERATOR.

Slot = Callable[[], AbstractAsyncContextManager[object]]
"""Limits how many large answers one caller has in progress. Enter it to make one."""

Done = Callable[[A | MeshnodeError], None]
"""The callback that takes a method's answer or its error."""

_Plain = Callable[[S, str, Q], Coroutine[Any, Any, A]]
_WithSlot = Callable[[S, str, Q, Slot], Coroutine[Any, Any, A]]
_WithCallback = Callable[[S, str, Q, Done[A]], None]
Style = Literal["plain", "with_slot", "with_callback"]
"""Which decorator of `serves` marked a method, and so how it is called."""


class serves(Generic[Q, A]):  # noqa: N801 (it is used as a decorator)
    """Marks a method as the one that answers these rows. mypy checks it against their types."""

    def __init__(self, *rows: Operation[Q, A]) -> None:
        self._rows = rows

    def __call__(self, method: _Plain[S, Q, A]) -> _Plain[S, Q, A]:
        return self._mark(method, "plain")

    def with_slot(self, method: _WithSlot[S, Q, A]) -> _WithSlot[S, Q, A]:
        """For a method that is given the `Slot` and enters it when it chooses, as after a wait."""
        return self._mark(method, "with_slot")

    def with_callback(self, method: _WithCallback[S, Q, A]) -> _WithCallback[S, Q, A]:
        """For a hot path, to save an asyncio task. The method raises, or calls `Done` once."""
        return self._mark(method, "with_callback")

    def _mark(self, method: R, style: Style) -> R:
        vars(method)["serves"] = [(row, style) for row in self._rows]
        return method
