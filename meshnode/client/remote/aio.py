"""Calls over HTTP, for asyncio."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, TypeVar

import httpx

from meshnode.client import responses
from meshnode.client.pipeline import closed
from meshnode.client.remote import exchange
from meshnode.client.remote.endpoint import Endpoint
from meshnode.client.remote.exchange import Exchange, Greeting
from meshnode.model.errors import MeshnodeError
from meshnode.wire.v1.api_pb2 import Request, Response

T = TypeVar("T")

CALLS_AT_ONCE = 64
"""Each takes a connection. Further calls queue, but a wait never does."""


class AsyncHttpCalls:
    retry_s = exchange.RETRY_S

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._under_way: set[asyncio.Task[Any]] = set()
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)
        self._greeting: Greeting | None = None

    @property
    def agent_id(self) -> str:
        return self._greeting.agent_id if self._greeting else self._endpoint.agent_id

    def as_operator(self) -> "AsyncHttpCalls":
        return AsyncHttpCalls(replace(self._endpoint, agent_id=""))

    async def greet(self) -> Greeting:
        return self._greeting or await self._until_closed(self._greet(), closed())

    async def call(self, request: Request) -> Response:
        interrupted = responses.after_loss(request, closed())
        return await self._until_closed(self._call_in_turn(request), interrupted)

    async def wait(self, request: Request) -> Response:
        """Cancelling closes its connection, so that the node marks nothing shown."""
        return await self._until_closed(self._call(request), closed())

    async def close(self) -> None:
        if under_way := list(self._under_way):
            for task in under_way:
                task.cancel()
            await asyncio.wait(under_way)
        await self._drop_idle()

    async def _until_closed(self, work: Coroutine[Any, Any, T], interrupted: MeshnodeError) -> T:
        """In a task that `close` can cancel without cancelling the caller."""
        caller, task = asyncio.current_task(), asyncio.create_task(work)
        self._under_way.add(task)
        try:
            return await task
        except asyncio.CancelledError:
            if caller and caller.cancelling():
                raise
            raise interrupted from None
        finally:
            self._under_way.discard(task)

    async def _call_in_turn(self, request: Request) -> Response:
        async with self._turns:
            return await self._call(request)

    async def _call(self, request: Request) -> Response:
        await self._greet()
        call = Exchange(self._endpoint, request)
        kept = self._idle.pop() if self._idle else None
        if kept and not call.takes_kept:
            await kept.aclose()
            kept = None
        while True:
            try:
                answer = await self._send(call.outgoing, kept)
            except exchange.FAULTS as fault:
                call.on_fault(fault, kept is not None)
                kept = None
            else:
                return call.on_answer(answer)

    async def _greet(self) -> Greeting:
        if self._greeting is None:
            await self._drop_idle()
            try:
                answer = await self._send(exchange.hello(self._endpoint), None)
            except exchange.FAULTS as fault:
                raise exchange.unreachable(self._endpoint, fault) from None
            self._greeting = exchange.greeting(self._endpoint, answer)
        return self._greeting

    async def _send(
        self, outgoing: httpx.Request, kept: httpx.AsyncHTTPTransport | None
    ) -> httpx.Response:
        connection = kept or httpx.AsyncHTTPTransport(**self._endpoint.transport_options())
        try:
            answer = await connection.handle_async_request(outgoing)
            await answer.aread()
        except BaseException:
            await connection.aclose()
            raise
        self._idle.append(connection)
        return answer

    async def _drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()
