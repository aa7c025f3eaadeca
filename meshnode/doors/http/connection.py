"""One HTTP/1.1 connection: it runs the ASGI app for each request, within limits on size and time.

httptools parses the requests. The ASGI side is written here because uvicorn's public API cannot
limit headers, time out slow clients, refuse pipelining or keep a half-closed connection open.
"""

import asyncio
import logging
import math
import re
import time
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from itertools import chain
from typing import cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp, Message, Scope

from meshnode.doors.http import http_limits, replies
from meshnode.doors.http.replies import GoneError, Headers, Reply, SlowError
from meshnode.model.errors import InvalidError, MeshnodeError, TooLargeError
from meshnode.model.limits import KIB

log = logging.getLogger(__name__)

_BUFFER_BYTES = 64 * KIB
"""Reading pauses while more than this much of a body waits for the app."""

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_HEADER_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_ENDINGS = {
    (cacheable, keep_alive): b"x-content-type-options: nosniff\r\n"
    + (b"" if cacheable else b"cache-control: no-store\r\n")
    + (b"\r\n" if keep_alive else b"connection: close\r\n\r\n")
    for cacheable in (False, True)
    for keep_alive in (False, True)
}
"""The last lines of a response's head, by whether it is cacheable and keeps the connection."""

_MALFORMED = replies.of_error(
    InvalidError("That is not a well-formed HTTP/1.1 request. Use an HTTP client.")
)
_LARGE_HEAD = replies.of_error(
    TooLargeError(
        f"The URL and headers are past the limit of {http_limits.HEAD_BYTES // 1024} KiB or"
        f" {http_limits.HEADERS} headers. Shorten them."
    )
)._replace(status=431)
_SLOW = replies.of_error(SlowError("The request did not arrive in time. Send it again."))
_FAILED = replies.of_error(MeshnodeError("An internal error. See the node's log."))


@dataclass(slots=True)
class ServerState:
    """What the connections of one server share."""

    app: ASGIApp
    connections: "set[Connection]" = field(default_factory=set)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    """One for each request that the app is handling."""
    date: bytes = b""
    """The value of the Date header."""

    def check_timeouts(self) -> None:
        """Call this about once a second. It replaces a timer per request, which would cost more."""
        self.date, now = formatdate(usegmt=True).encode(), time.monotonic()
        for connection in list(self.connections):
            connection.check_timeouts(now)


class _StopParsingError(Exception):
    """Raised in a parser callback, so that `feed_data` fails."""


class Connection(asyncio.Protocol):
    """Handles one request at a time. The app finds it in the ASGI scope, as `connection`.

    If a client pipelines, only its first request is answered, and the connection closes. HTTP
    requires the client to send the others again. So there is no queue of requests that could grow.
    """

    transport: asyncio.Transport

    def __init__(self, server: ServerState) -> None:
        self.is_known = False
        """Whether any of its requests had a valid API key. The app sets this."""
        self.opened_at = time.monotonic()
        self.server = server
        self._loop = asyncio.get_running_loop()
        self.writable = asyncio.Event()
        """It is cleared while the transport's write buffer is full."""
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._unparsed = 0
        """Bytes received since the last complete head or piece of a body."""
        self._request: _Request | None = None
        self._deadline = self.opened_at + http_limits.HEAD_S
        self._stalled: tuple[float, int] | None = None
        """Since when the client has read nothing, and how many bytes are waiting for it."""
        self._receiving = False  # a request has begun and is not complete
        self._in_body = False  # that request's head is complete, and its body is arriving
        self._discarding = False  # all further input is ignored
        self._half_closed = False  # the client has closed its sending half
        self._reading_paused = False

    # Called by the app

    def begin_wait(self) -> None:
        """For the rest of this request, treat a client that closes its sending half as gone."""
        if self._request:
            self._request.waits = True
        if self._half_closed:
            raise GoneError("A client that closes its sending half cannot read mail. Keep it open.")

    def allow_caching(self) -> None:
        """Leave `Cache-Control: no-store` out of this request's response."""
        if self._request:
            self._request.cacheable = True

    # Called by the server

    @property
    def is_idle(self) -> bool:
        return not self._receiving and not self._unanswered

    def check_timeouts(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if not unsent:
            self._stalled = None
        elif self._stalled is None or self._stalled[1] > unsent:
            self._stalled = (now, unsent)
        else:
            self._stalled = (self._stalled[0], unsent)
        if self._stalled and now > self._stalled[0] + http_limits.UNREAD_S:
            self.transport.abort()
        elif now > self._deadline:
            if self._receiving:
                self._refuse(_SLOW)
            self.transport.close()

    def shutdown(self) -> None:
        """Close once the current request, if there is one, has its response."""
        if request := self._unanswered:
            request.keep_alive = False
        else:
            self.transport.close()

    # Called by the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.writable.set()
        self.server.connections.add(self)
        self._scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": "https" if transport.get_extra_info("sslcontext") else "http",
            "server": (transport.get_extra_info("sockname") or ())[:2] or None,
            "client": (transport.get_extra_info("peername") or ())[:2] or None,
            "root_path": "",
        }

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self.writable.set()
        if self._request:
            self._request.disconnect()
        # These refer back to the connection, so they would keep it until a garbage collection.
        self._request = None
        del self._parser

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def eof_received(self) -> bool:
        """Whether to stay open. netcat closes its sending half at once, and expects a response."""
        request = self._unanswered
        # A TLS transport cannot stay half open.
        if request and not (self._receiving or request.waits) and self.transport.can_write_eof():
            self._half_closed, request.keep_alive = True, False
        return self._half_closed

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._unparsed += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._restart_without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                if (request := self._unanswered) and not self._in_body:  # the client pipelines
                    self._discarding, request.keep_alive = True, False
                else:
                    self._refuse(_MALFORMED)
                return
        if self._unparsed > http_limits.HEAD_BYTES:
            self._refuse(_LARGE_HEAD)

    # Called by the parser

    def on_message_begin(self) -> None:
        if self._unanswered:
            raise _StopParsingError
        self._url, self._headers = b"", []
        self._receiving, self._deadline = True, time.monotonic() + http_limits.HEAD_S

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # a trailer must not be taken for a header
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        size = len(self._url) + sum(map(len, chain.from_iterable(headers))) + 4 * len(headers)
        if size > http_limits.HEAD_BYTES or len(headers) > http_limits.HEADERS:
            self._refuse(_LARGE_HEAD)
            raise _StopParsingError
        if (method := parser.get_method()) == b"CONNECT":
            raise _StopParsingError
        if parser.should_upgrade():
            return
        url, version = httptools.parse_url(self._url), parser.get_http_version()
        scope = {
            **self._scope,
            "http_version": version,
            "method": method.decode("ascii"),
            "path": unquote(url.path.decode("ascii")),
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": headers,
            "connection": self,
        }
        keep_alive = version != "1.0" and parser.should_keep_alive()
        self._request = request = _Request(self, scope, keep_alive)
        self._in_body, self._unparsed = True, 0
        self._deadline = time.monotonic() + http_limits.BODY_S
        request.task = self._loop.create_task(request.run(scope))
        self.server.tasks.add(request.task)

    def on_body(self, part: bytes) -> None:
        self._unparsed = 0
        if (request := self._unanswered) and request.add_to_body(part) > _BUFFER_BYTES:
            self.pause_reading(True)

    def on_message_complete(self) -> None:
        if not self._in_body:  # the head offered an upgrade, and will be parsed again
            return
        self._receiving, self._in_body, self._unparsed = False, False, 0
        if request := self._unanswered:
            request.end_body()
        self._deadline = math.inf if request else time.monotonic() + http_limits.IDLE_S

    # Called by its requests

    def write(self, data: bytes) -> None:
        if data and not self.transport.is_closing():
            self.transport.write(data)

    def pause_reading(self, paused: bool) -> None:
        if paused != self._reading_paused and not self.transport.is_closing():
            self._reading_paused = paused
            self.transport.pause_reading() if paused else self.transport.resume_reading()

    def on_response_complete(self) -> None:
        if not self._receiving:
            self._deadline = time.monotonic() + http_limits.IDLE_S
        self.pause_reading(False)

    def close_after_input(self) -> None:
        """Discard the rest of the request, until the client closes or the deadline passes.

        Closing with unread input resets the connection, and the client would lose its response.
        """
        self._discarding = True
        if not self._receiving:
            self.transport.close()
        elif not self.transport.is_closing():
            self.pause_reading(False)
            if self.transport.can_write_eof():
                self.transport.write_eof()

    # Internal

    @property
    def _unanswered(self) -> "_Request | None":
        """The current request, unless its response is complete."""
        return self._request if self._request and not self._request.answered else None

    def _refuse(self, reply: Reply) -> None:
        """Send this reply, unless the app has begun its own, and close."""
        if self._discarding or self.transport.is_closing():
            return
        if not (self._in_body and self._request and self._request.started):
            self.write(_encode_last(reply))
        if request := self._unanswered:
            request.disconnect()
        self.close_after_input()

    def _restart_without_upgrade(self) -> bytes:
        """Make a new parser, and return the request's head for it, without the Upgrade header.

        The parser skips the body of a request with Upgrade, which Java and `curl --http2` send.
        """
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        lines = (b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade")
        self._parser = httptools.HttpRequestParser(self)
        return b"".join((b"%b %b HTTP/%b\r\n" % (method, self._url, version), *lines, b"\r\n"))


class _Request:
    """The ASGI `receive` and `send` of one request."""

    task: asyncio.Task[None]

    def __init__(self, connection: Connection, scope: Scope, keep_alive: bool) -> None:
        self._connection = connection
        self._is_head = scope["method"] == "HEAD"
        self._owes_continue = False
        for name, value in scope["headers"]:
            if name == b"expect" and value.lower() == b"100-continue":
                self._owes_continue = True
        # No keep-alive with Expect: after a refusal, the client may or may not send the body.
        self.keep_alive = keep_alive and not self._owes_continue
        self.waits = self.cacheable = False
        self.started = self.answered = self._disconnected = False
        self._body: list[bytes] = []
        self._body_bytes = 0
        self._more_body = True
        self._changed = asyncio.Event()
        self._unsent_head = b""
        self._bytes_left: int | None = None
        """What remains of the response's Content-Length. None if the response is chunked."""

    def add_to_body(self, part: bytes) -> int:
        """Returns how many bytes the app has not yet received."""
        self._body.append(part)
        self._body_bytes += len(part)
        self._changed.set()
        return self._body_bytes

    def end_body(self) -> None:
        self._more_body = False
        self._changed.set()

    def disconnect(self) -> None:
        self._disconnected = True
        self._changed.set()

    async def run(self, scope: Scope) -> None:
        try:
            await self._connection.server.app(scope, self._receive, self._send)
            if not (self.answered or self._disconnected):
                log.error("an HTTP request was left without a complete response")
        except Exception:
            log.exception("an HTTP request failed")
        finally:
            # A done callback would cost one more call from the event loop.
            self._connection.server.tasks.discard(self.task)
            del self.task
            if not (self.answered or self._disconnected):
                self.disconnect()
                self._connection.write(b"" if self.started else _encode_last(_FAILED))
                self._connection.close_after_input()

    async def _receive(self) -> Message:
        if self._owes_continue and not self._disconnected:
            self._owes_continue = False
            self._connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not (self._disconnected or self.answered):
            self._connection.pause_reading(False)
            await self._changed.wait()
            self._changed.clear()
        if self._disconnected or self.answered:
            return {"type": "http.disconnect"}
        body, self._body, self._body_bytes = b"".join(self._body), [], 0
        return {"type": "http.request", "body": body, "more_body": self._more_body}

    async def _send(self, message: Message) -> None:
        if not (self._disconnected or self._connection.writable.is_set()):
            await self._connection.writable.wait()
        if self._disconnected:
            return
        if message["type"] == replies.WHOLE and not self.started:
            self._send_whole(message)
            return
        expected = "http.response.body" if self.started else "http.response.start"
        if self.answered or message["type"] != expected:
            raise RuntimeError(f"The app sent {message['type']} out of order.")
        if self.started:
            self._send_body(message.get("body", b""), message.get("more_body", False))
        else:
            self._send_head(message["status"], message.get("headers", ()))

    def _send_whole(self, message: Message) -> None:
        status, body, connection = message["status"], message["body"], self._connection
        head = b"%b%d\r\n%bdate: %b\r\n%b" % (
            _encode_opening(status, message["media_type"]),
            len(body),
            _encode_headers(message["headers"]),
            connection.server.date,
            _ENDINGS[self.cacheable, self.keep_alive],
        )
        self.started, self._owes_continue = True, False
        connection.write(head if self._is_head or status in (204, 304) else head + body)
        self._finish()

    def _send_head(self, status: int, given: Headers) -> None:
        headers = [(name.lower(), value) for name, value in given]
        by_name = dict(headers)
        closes = b"close" in by_name.get(b"connection", b"").lower()
        ending = _ENDINGS[self.cacheable, self.keep_alive or closes]
        self.keep_alive &= not closes
        headers.append((b"date", self._connection.server.date))
        if self._is_head or status in (204, 304):
            self._bytes_left = 0
        elif b"content-length" in by_name:
            self._bytes_left = int(by_name[b"content-length"])
        elif b"transfer-encoding" not in by_name:
            headers.append((b"transfer-encoding", b"chunked"))
        head = _encode_status(status) + _encode_headers(headers) + ending
        self.started, self._owes_continue = True, False
        if self._bytes_left:
            self._unsent_head = head  # so that head and body take one system call
        else:
            self._connection.write(head)

    def _send_body(self, part: bytes, more: bool) -> None:
        if self._bytes_left is None:
            part = b"%x\r\n%b\r\n" % (len(part), part) if part else b""
            part += b"" if more else b"0\r\n\r\n"
        elif self._is_head:
            part = b""
        else:
            self._bytes_left -= len(part)
            if self._bytes_left < 0 or (self._bytes_left and not more):
                raise RuntimeError("The response's body does not match its Content-Length.")
        self._connection.write(self._unsent_head + part)
        self._unsent_head = b""
        if not more:
            self._finish()

    def _finish(self) -> None:
        self.answered = True
        self._changed.set()
        self._connection.on_response_complete()
        if not self.keep_alive:
            self._connection.close_after_input()


def _encode_last(reply: Reply) -> bytes:
    """A whole response, after which the connection closes."""
    headers = _encode_headers([*reply.all_headers(), (b"connection", b"close")])
    return b"".join((_encode_status(reply.status), headers, b"\r\n", *reply.parts))


def _encode_status(status: int) -> bytes:
    return b"HTTP/1.1 %d %b\r\n" % (status, _PHRASES.get(status, b""))


@lru_cache(maxsize=64)
def _encode_opening(status: int, media_type: str) -> bytes:
    """The start of a head, up to the value of its Content-Length."""
    content_type = _encode_headers([(b"content-type", media_type.encode())])
    return _encode_status(status) + content_type + b"content-length: "


def _encode_headers(headers: Headers) -> bytes:
    lines = b""
    for name, value in headers:
        # A line break here would let whoever chose the value add headers of their own.
        if not _HEADER_NAME.fullmatch(name) or _CONTROL_BYTE.search(value):
            raise RuntimeError(f"The response's header {name!r} is not valid.")
        lines += b"%b: %b\r\n" % (name, value)
    return lines
