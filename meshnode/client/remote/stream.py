"""A listener's stream of server-sent events, and its place in them across reconnects."""

import json
from collections import deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import fields

import httpx

from meshnode.client.remote import exchange
from meshnode.client.remote.endpoint import Endpoint
from meshnode.client.results import Wake
from meshnode.model import limits
from meshnode.model.errors import InvalidError, MeshnodeError, UnavailableError

STALL_S = 40.0
"""The node beats at least every 15 s, so a connection that is silent for this long is dead."""

_LINE_BYTES = 64 * limits.KIB
_EVENT_STREAM = "text/event-stream"
_FIELDS = tuple(each.name for each in fields(Wake))


class NoStreamError(UnavailableError):
    """The node answers, and has no wakes to give: its hub is off, or full."""


class WakeStream:
    def __init__(self, endpoint: Endpoint, namespaces: Iterable[str]) -> None:
        self._endpoint = endpoint
        self._query = {"poll_secs": "0"}
        if globs := ",".join(namespaces):
            self._query["namespace"] = globs
        self._connection: httpx.AsyncHTTPTransport | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        self._lines: deque[bytes] = deque()
        self._unfinished = b""
        self._last_id = ""

    @property
    def is_open(self) -> bool:
        return self._chunks is not None

    async def read(self) -> Wake:
        """Connects if need be, and then a welcome comes first. Any error closes the connection."""
        try:
            if not self.is_open:
                await self._open()
            return await self._read_event()
        except BaseException as fault:
            await self.close()
            if isinstance(fault, exchange.FAULTS):
                raise exchange.unreachable(self._endpoint, fault) from None
            raise

    async def close(self) -> None:
        connection, self._connection, self._chunks = self._connection, None, None
        self._lines.clear()
        self._unfinished = b""
        if connection:
            await connection.aclose()

    async def _open(self) -> None:
        endpoint = self._endpoint
        resume = {"Last-Event-ID": self._last_id} if self._last_id else {}
        outgoing = endpoint.request(
            "/inbox/stream", STALL_S, headers={"Accept": _EVENT_STREAM, **resume}, query=self._query
        )
        self._connection = httpx.AsyncHTTPTransport(**endpoint.transport_options())
        answer = await self._connection.handle_async_request(outgoing)
        if answer.status_code != httpx.codes.OK or not exchange.is_of_type(answer, _EVENT_STREAM):
            await answer.aread()
            error = exchange.refusal(endpoint, answer)
            raise NoStreamError(str(error)) if isinstance(error, UnavailableError) else error
        self._chunks = answer.aiter_raw()

    async def _read_event(self) -> Wake:
        id_, data = self._last_id, b""
        while (line := await self._read_line()) or not data:
            name, _, value = line.partition(b":")
            if name == b"id":
                id_ = value.strip().decode("ascii", "ignore")
            elif name == b"data":
                data = (data + value)[:_LINE_BYTES]
        wake = self._wake(data)
        self._last_id = id_
        return wake

    async def _read_line(self) -> bytes:
        assert self._chunks is not None
        while not self._lines:
            chunk = await anext(self._chunks, None)
            if chunk is None:
                raise ConnectionResetError
            *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
            if len(self._unfinished) > _LINE_BYTES:
                raise self._no_wake()
            self._lines += lines
        return self._lines.popleft().removesuffix(b"\r")

    def _wake(self, data: bytes) -> Wake:
        try:
            line = json.loads(data)
        except (ValueError, RecursionError):
            raise self._no_wake() from None
        if not (isinstance(line, dict) and "reason" in line):
            raise self._no_wake()
        return Wake(*map(line.get, _FIELDS))  # type: ignore[arg-type]

    def _no_wake(self) -> MeshnodeError:
        return InvalidError(
            f"{self._endpoint.url} streams something other than wakes. Check MESHNODE_URL."
        )
