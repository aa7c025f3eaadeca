"""uvicorn's HTTP/1.1 connection, with the bounds on size and time that it lacks."""

import math
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from meshnode.doors.http import http_limits, replies
from meshnode.doors.http.errors import GoneError, SlowError
from meshnode.doors.http.replies import Reply
from meshnode.model.errors import InvalidError, TooLargeError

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


class _StopParsingError(Exception):
    pass


class Connection(HttpToolsProtocol):
    """One request at a time.

    A client that pipelines gets its first answer and a close, and then asks again, as HTTP
    requires. uvicorn would queue without a bound, and would not tell the first request of a
    disconnect.
    """

    _outlet: "_Outlet"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.is_known = False
        """Whether it has ever shown an API key."""
        self._arriving = self._in_body = self._upgrading = self._deaf = False
        self._waits = self._half_closed = False
        self._unparsed = 0
        self.opened_at = time.monotonic()
        self._due = self.opened_at + http_limits.HEAD_S
        self._stalled: tuple[float, int] | None = None
        """Since when the client has taken nothing, and how much is waiting for it."""

    @property
    def is_idle(self) -> bool:
        return not self._arriving and not self._is_answering

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def check_time(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if not unsent:
            self._stalled = None
        elif self._stalled is None or self._stalled[1] > unsent:
            self._stalled = (now, unsent)
        else:
            self._stalled = (self._stalled[0], unsent)
        if self._stalled and now > self._stalled[0] + http_limits.UNREAD_S:
            self.transport.abort()
        elif now > self._due:
            if self._arriving:
                self.refuse(_SLOW)
            self.transport.close()

    def refuse(self, reply: Reply) -> None:
        """Close, with this answer unless the request has one."""
        if self._deaf or self.transport.is_closing():
            return
        if not (self._in_body and self.cycle.response_started):
            headers = (*reply.all_headers(), (b"connection", b"close"))
            lines = b"".join(b"%b: %b\r\n" % header for header in headers)
            self.transport.writelines((STATUS_LINE[reply.status], lines, b"\r\n", *reply.parts))
        if self._is_answering:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self.close_gently()

    def close_gently(self) -> None:
        """A close with bytes unread is a reset, which costs a client that still sends its answer.

        So the rest is thrown away, until the client closes or its time is up.
        """
        self._deaf = True
        if not self._arriving:
            self.transport.close()
        elif not self.transport.is_closing():
            self.flow.resume_reading()
            if self.transport.can_write_eof():
                self.transport.write_eof()

    def begin_wait(self) -> None:
        """For this request, a client that has closed its sending half has left."""
        self._waits = True
        if self._half_closed:
            raise GoneError("A client that closes its sending half cannot read mail. Keep it open.")

    def allow_caching(self) -> None:
        """This request's answer brings its own Cache-Control."""
        usual = self.cycle.default_headers
        self.cycle.default_headers = [each for each in usual if each[0] != b"cache-control"]

    def eof_received(self) -> bool:  # type: ignore[override]
        """Whether to stay open. netcat closes its half at once, and is still owed its receipt."""
        is_owed = self._is_answering and not (self._arriving or self._waits)
        if is_owed and self.transport.can_write_eof():  # TLS has no half-closed state here
            self._half_closed, self.cycle.keep_alive = True, False
        return self._half_closed

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            return
        self._unparsed += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._start_again() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                if self._is_answering and not self._in_body:
                    self._deaf, self.cycle.keep_alive = True, False
                else:
                    self.refuse(_MALFORMED)
                return
        if self._unparsed > http_limits.HEAD_BYTES:
            self.refuse(_LARGE_HEAD)

    def on_message_begin(self) -> None:
        if self._is_answering:
            raise _StopParsingError
        super().on_message_begin()
        self.scope["connection"] = self  # type: ignore[typeddict-unknown-key]
        self._waits = False
        self._arriving, self._due = True, time.monotonic() + http_limits.HEAD_S

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # a trailer must not pass for a header
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
        if size > http_limits.HEAD_BYTES or len(self.headers) > http_limits.HEADERS:
            self.refuse(_LARGE_HEAD)
            raise _StopParsingError
        if self.parser.get_method() == b"CONNECT":
            raise _StopParsingError
        self._upgrading = self.parser.should_upgrade()
        if self._upgrading:
            return
        super().on_headers_complete()
        if self.expect_100_continue:  # after a refusal, its body may or may not follow
            self.cycle.keep_alive = False
        self.cycle.transport = self._outlet = _Outlet(self)  # type: ignore[assignment]
        self._in_body, self._unparsed, self._due = True, 0, time.monotonic() + http_limits.BODY_S

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._upgrading:
            return
        super().on_message_complete()
        self._arriving, self._in_body, self._unparsed = False, False, 0
        self._due = math.inf if self._is_answering else time.monotonic() + http_limits.IDLE_S

    def on_response_complete(self) -> None:
        """Without uvicorn's timer for each request: `check_time` ends an idle connection."""
        self._outlet.flush()
        if not self._arriving:
            self._due = time.monotonic() + http_limits.IDLE_S
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _start_again(self) -> bytes:
        """The head without its offer to upgrade, past which the parser would read no body.

        Java's client and `curl --http2` offer HTTP/2 in this way.
        """
        version = self.parser.get_http_version().encode()
        start = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, version)
        lines = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return b"".join((start, *lines, b"\r\n"))


class _Outlet:
    """What uvicorn writes an answer to. Head and body leave together, in one system call."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._head = b""
        self._begun = False

    def write(self, data: bytes) -> None:
        if self._head:
            self.flush(data)
        elif not self._begun and self._connection.cycle.expected_content_length:
            self._head, self._begun = data, True
        else:
            self._connection.transport.write(data)

    def flush(self, body: bytes = b"") -> None:
        head, self._head = self._head, b""
        if head and not self.is_closing():
            self._connection.transport.write(head + body)

    def is_closing(self) -> bool:
        return self._connection.transport.is_closing()

    def close(self) -> None:
        self.flush()
        self._connection.close_gently()
