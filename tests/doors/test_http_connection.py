"""The ASGI side of an HTTP connection, with small apps in place of the node's."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import uvloop

from meshnode.doors.http.connection import Connection, ServerState
from meshnode.doors.http.replies import Reply
from meshnode.model.concurrency import until

PATIENCE_S = 30
GET = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"


@asynccontextmanager
async def connected(app):
    """Gives the client's reader and writer, and the server's end."""
    server, (near, far) = ServerState(app), socket.socketpair()
    server.check_timeouts()
    loop = asyncio.get_running_loop()
    transport, connection = await loop.connect_accepted_socket(lambda: Connection(server), far)
    reader, writer = await asyncio.open_connection(sock=near)
    try:
        async with asyncio.timeout(PATIENCE_S):
            yield reader, writer, connection
    finally:
        writer.transport.abort()
        transport.abort()
        await asyncio.wait_for(asyncio.gather(*server.tasks), PATIENCE_S)


def exchange(app, request=GET):
    """All that the server sends until it closes: the first head, and what follows it."""

    async def main():
        async with connected(app) as (reader, writer, _):
            writer.write(request)
            return await reader.read()

    head, _, rest = uvloop.run(main()).partition(b"\r\n\r\n")
    return head.decode().split("\r\n"), rest


def responding(*parts, status=200, headers=(), complete=True):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for part in parts:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        if complete:
            await send({"type": "http.response.body"})

    return app


def length(number):
    return [(b"Content-Length", b"%d" % number)]


@pytest.mark.parametrize("method", [b"GET", b"HEAD"])
def test_a_reply_in_one_part_is_sent_as_one_in_two(method):
    def sent(*parts):
        reply = Reply(201, parts, [(b"etag", b'"1"')])
        head, body = exchange(lambda _, __, send: reply.send(send), GET.replace(b"GET", method))
        return [line[:5] if line.startswith("date:") else line for line in head], body

    assert sent(b"{}") == sent(b"{", b"}")


def test_a_reply_in_one_part_cannot_have_a_line_break_in_a_header():
    reply = Reply(200, [b"{}"], [(b"etag", b"1\r\nx-added: 1")])
    head, _ = exchange(lambda _, __, send: reply.send(send))
    assert head[0].startswith("HTTP/1.1 500") and "x-added: 1" not in head


def test_the_scope_describes_the_request():
    seen = {}

    async def app(scope, receive, send):
        seen.update(scope, body=(await receive())["body"])
        await responding()(scope, receive, send)

    request = b"PUT /a%20b?c=%20 HTTP/1.0\r\nX-Name: Value \r\nContent-Length: 2\r\n\r\nhi"
    head, _ = exchange(app, request)
    assert [seen[key] for key in ("method", "path", "raw_path", "query_string", "body")] == [
        *("PUT", "/a b", b"/a%20b", b"c=%20", b"hi")
    ]
    assert (seen["http_version"], seen["headers"][0]) == ("1.0", (b"x-name", b"Value"))
    assert {"connection: close", "cache-control: no-store", "x-content-type-options: nosniff"} < {
        *head
    }


@pytest.mark.parametrize(
    ("app", "method", "body"),
    [
        (responding(b"ab", b"", b"c", headers=length(3)), b"GET", b"abc"),
        (
            responding(b"a" * 16, b"", b"c"),
            b"GET",
            b"10\r\n%b\r\n1\r\nc\r\n0\r\n\r\n" % (b"a" * 16),
        ),
        (responding(b"abc", headers=length(3)), b"HEAD", b""),
        (responding(b"abc"), b"HEAD", b""),
        (responding(status=204), b"GET", b""),
        (responding(status=304, headers=length(3)), b"GET", b""),
    ],
)
def test_a_body_is_framed_by_its_length_or_in_chunks(app, method, body, caplog):
    head, rest = exchange(app, GET.replace(b"GET", method))
    assert (rest, "transfer-encoding: chunked" in head) == (body, body.endswith(b"0\r\n\r\n"))
    assert not caplog.text


async def failing(scope, receive, send):
    raise ValueError


async def silent(scope, receive, send):
    pass


@pytest.mark.parametrize(
    "app",
    [
        failing,
        silent,
        responding(headers=[(b"etag", b"a\r\nset-cookie: b")]),
        responding(headers=[(b"set-cookie: b\r\netag", b"a")]),
    ],
)
def test_an_app_that_starts_no_valid_response_gives_a_500(app, caplog):
    head, body = exchange(app, b"GET / HTTP/1.1\r\n\r\n")
    assert head[0] == "HTTP/1.1 500 Internal Server Error"
    assert b'"code":"failed"' in body and "cookie" not in str(head)
    assert "an HTTP request" in caplog.text


@pytest.mark.parametrize(
    ("app", "body"),
    [
        (responding(b"a", b"bcd", headers=length(3)), b"a"),
        (responding(b"a", headers=length(3)), b"a"),
        (responding(b"a", complete=False), b"1\r\na\r\n"),
    ],
)
def test_a_broken_response_closes_the_connection(app, body, caplog):
    assert exchange(app, b"GET / HTTP/1.1\r\n\r\n")[1] == body
    assert "an HTTP request" in caplog.text


def test_a_body_is_read_no_faster_than_the_app_takes_it():
    size, sizes, go = 8 * 2**20, [], asyncio.Event()

    async def app(scope, receive, send):
        await go.wait()
        while sum(sizes) < size:
            sizes.append(len((await receive())["body"]))
        await responding()(scope, receive, send)

    async def main():
        async with connected(app) as (reader, writer, connection):
            writer.write(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size + bytes(size))
            await until(lambda: not connection.transport.is_reading(), PATIENCE_S)
            go.set()
            return await reader.readline()

    assert uvloop.run(main()) == b"HTTP/1.1 200 OK\r\n"
    assert max(sizes) < 2**20


def test_a_response_is_written_no_faster_than_the_client_takes_it():
    async def main():
        app = responding(*[bytes(2**18)] * 32, headers=length(2**23))
        async with connected(app) as (reader, writer, connection):
            writer.write(GET)
            await until(connection.transport.get_write_buffer_size, PATIENCE_S)
            assert connection.transport.get_write_buffer_size() < 2**20
            assert len(await reader.read()) > 2**23

    uvloop.run(main())


def test_the_app_hears_that_its_client_has_left():
    messages = []

    async def app(scope, receive, send):
        scope["connection"].begin_wait()
        for _ in range(2):
            messages.append((await receive())["type"])

    async def main():
        async with connected(app) as (_, writer, _):
            writer.write(GET)
            await until(lambda: messages, PATIENCE_S)
            writer.write_eof()
            await until(lambda: len(messages) == 2, PATIENCE_S)

    uvloop.run(main())
    assert messages == ["http.request", "http.disconnect"]
