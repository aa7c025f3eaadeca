"""HTTP responses, the errors that only HTTP has, and the status of every error."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from starlette.types import Send

from meshnode.client.results import Result
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError
from meshnode.runtime.context import Document
from meshnode.wire.v1.api_pb2 import Response

Headers = Sequence[tuple[bytes, bytes]]

JSON = "application/json"
EVENTS = "text/event-stream"
WHOLE = "meshnode.response"
"""The type of an ASGI message of our own, which has a response's head and all its body.

Its `headers` have lower-case names, and leave the length and the connection to the server.
"""
STEP_ROWS = 50
STEP_BYTES = 256 * limits.KIB
"""A page is encoded in steps of about this size. Between steps, the event loop does other work."""

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
STATUSES = {
    "invalid": 400,
    "gone": 400,
    "unauthenticated": 401,
    "denied": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "conflict": 409,
    "stale": 412,
    "too_large": 413,
    "unsupported_encoding": 415,
    "exhausted": 429,
    "failed": 500,
    "outcome_unknown": 500,
    "storage": 503,
    "unavailable": 503,
}
ERROR_HEADERS = {
    401: [(b"www-authenticate", b'Bearer realm="meshnode"')],
    503: [(b"retry-after", b"1")],
}


class UnauthenticatedError(MeshnodeError):
    code = "unauthenticated"


class MethodError(MeshnodeError):
    code = "method_not_allowed"


class SlowError(MeshnodeError):
    """The client took too long to send its request."""

    code = "timeout"


class EncodingError(MeshnodeError):
    code = "unsupported_encoding"


class GoneError(MeshnodeError):
    """The client has disconnected or cancelled its request, so nobody will read this error."""

    code = "gone"


class Reply(NamedTuple):
    status: int
    parts: Sequence[bytes]
    headers: Headers = ()
    media_type: str = JSON

    def all_headers(self) -> Headers:
        return [
            (b"content-type", self.media_type.encode()),
            (b"content-length", b"%d" % sum(map(len, self.parts))),
            *self.headers,
        ]

    async def send(self, send: Send) -> None:
        status, parts, headers, media_type = self
        if len(parts) == 1:
            head = {"type": WHOLE, "status": status, "headers": headers, "media_type": media_type}
            await send({**head, "body": parts[0]})
            return
        await send({"type": "http.response.start", "status": status, "headers": self.all_headers()})
        for part in parts[:-1]:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body", "body": parts[-1]})


def encoded(value: object) -> bytes:
    """JSON in UTF-8. A lone surrogate (an error may quote one) becomes a valid JSON escape."""
    return _encode(value).encode(errors="backslashreplace")


def of(document: Mapping[str, object], status: int = 200, headers: Headers = ()) -> Reply:
    return Reply(status, [encoded(document)], headers)


def of_write(document: Mapping[str, object], status: int, headers: Headers = ()) -> Reply:
    """Replies with `status`, or with 202 if the write is stored but missed its quorum."""
    return of(document, status if document["quorum_met"] else 202, headers)


def of_error(error: MeshnodeError, headers: Headers = ()) -> Reply:
    status = STATUSES[error.code]
    return of(described(error), status, [*headers, *ERROR_HEADERS.get(status, ())])


def described(error: MeshnodeError) -> Document:
    key = getattr(error, "dedupe_key", None)
    return {"error": str(error), "code": error.code, **({"dedupe_key": key} if key else {})}


async def of_page(
    response: Response, convert: Callable[[Response], Result], name: str | None = None
) -> Reply:
    """`convert(response).to_dict()`, encoded in steps. `name` renames the list of its rows."""
    field = "messages" if response.HasField("page") else "memories"

    def rows_of(each: Response) -> Any:
        return each.page.messages if field == "messages" else each.memory_page.memories

    parts: list[bytes] = []
    for step in _steps(rows_of(response)):
        if parts:
            await asyncio.sleep(0)
        piece = Response()
        rows_of(piece).extend(step)
        parts.append((b"," if parts else b"") + encoded(convert(piece).to_dict()[field])[1:-1])
    count = len(rows_of(response))
    del rows_of(response)[:]
    rest = {**convert(response).to_dict(), "count": count}
    del rest[field]
    parts = [b"{%b:[" % encoded(name or field), *parts, b"]," + encoded(rest)[1:]]
    return Reply(200, parts if len(parts) > 3 else [b"".join(parts)])


def _steps(rows: Sequence[Any]) -> Iterator[list[Any]]:
    step: list[Any] = []
    size = 0
    for row in rows:
        step.append(row)
        size += row.ByteSize()
        if len(step) >= STEP_ROWS or size >= STEP_BYTES:
            yield step
            step, size = [], 0
    if step:
        yield step
