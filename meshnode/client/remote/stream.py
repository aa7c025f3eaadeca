"""Reads wakes as server-sent events, and resumes after the last one when it reconnects."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import fields

import httpx2

from meshnode.client.endpoint import Endpoint
from meshnode.client.remote import exchange
from meshnode.client.results import Wake
from meshnode.model import limits
from meshnode.model.errors import InvalidError, MeshnodeError, UnavailableError

STALL_S = 40.0
"""The node sends a heartbeat at least every 15 s, so a connection silent for this long is dead."""

_EVENT_BYTES = 64 * limits.KIB
_EVENT_STREAM = "text/event-stream"
_FIELDS = tuple(each.name for each in fields(Wake))


class NoStreamError(UnavailableError):
    """The node is reachable, but its hub is switched off or full."""


class WakeStream:
    def __init__(self, endpoint: Endpoint, namespaces: Iterable[str]) -> None:
        self._endpoint = endpoint
        self._query = {"poll_secs": "0"}
        if globs := ",".join(namespaces):
            self._query["namespace"] = globs
        self._pool = httpx2.AsyncHTTPTransport(**endpoint.pool_options())
        self._events: AsyncIterator[httpx2.ServerSentEvent] | None = None
        self._last_id = ""

    @property
    def is_open(self) -> bool:
        return self._events is not None

    async def read(self) -> Wake:
        """The first wake on each connection is a welcome. Any error closes the connection."""
        try:
            self._events = self._events or await self._open()
            async for event in self._events:
                if event.data:
                    return self._parse(event)
            raise ConnectionResetError
        except BaseException as fault:
            await self.close()
            if isinstance(fault, httpx2.SSEError):
                raise self._not_a_wake() from None
            if isinstance(fault, exchange.FAULTS):
                raise exchange.unreachable(self._endpoint, fault) from None
            raise

    async def close(self) -> None:
        self._events = None
        await self._pool.aclose()

    async def _open(self) -> AsyncIterator[httpx2.ServerSentEvent]:
        endpoint = self._endpoint
        resume = {"Last-Event-ID": self._last_id} if self._last_id else {}
        outgoing = endpoint.request(
            "/inbox/stream", STALL_S, headers={"Accept": _EVENT_STREAM, **resume}, query=self._query
        )
        answer = await self._pool.handle_async_request(outgoing)
        answer.request = outgoing
        if answer.status_code != httpx2.codes.OK or not exchange.is_of_type(answer, _EVENT_STREAM):
            await answer.aread()
            error = exchange.refusal(endpoint, answer)
            raise NoStreamError(str(error)) if isinstance(error, UnavailableError) else error
        return aiter(httpx2.EventSource(answer, _EVENT_BYTES))

    def _parse(self, event: httpx2.ServerSentEvent) -> Wake:
        try:
            line = event.json()
        except (ValueError, RecursionError):
            raise self._not_a_wake() from None
        if not (isinstance(line, dict) and "reason" in line):
            raise self._not_a_wake()
        self._last_id = event.id.strip().encode("ascii", "ignore").decode() or self._last_id
        return Wake(*map(line.get, _FIELDS))  # type: ignore[arg-type]

    def _not_a_wake(self) -> MeshnodeError:
        return InvalidError(
            f"{self._endpoint.url} streams something other than wakes. Check MESHNODE_URL."
        )
