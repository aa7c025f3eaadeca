"""Sends calls over a pool of HTTP connections. The HTTP transports extend this."""

from dataclasses import replace
from typing import Self

import httpx2

from meshnode.client.endpoint import Endpoint
from meshnode.client.remote import exchange
from meshnode.client.remote.exchange import Exchange, NodeInfo
from meshnode.wire.v1.api_pb2 import Request, Response


class AsyncHttpSession:
    retry_s = 0.25

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = httpx2.AsyncHTTPTransport(**endpoint.pool_options())
        self._cannot_connect = False
        """While set, bypass the pool, which would keep each proxy tunnel whose TLS has failed."""
        self._info: NodeInfo | None = None

    def as_operator(self) -> Self:
        """A session with the same API key and no agent id. The node checks the key's rights."""
        return type(self)(replace(self._endpoint, agent_id=""))

    async def _call(self, request: Request) -> Response:
        await self._fetch_info()
        call = Exchange(self._endpoint, request)
        while True:
            try:
                # A pooled connection may be dead, so the last attempt takes a new one.
                answer = await self._send(call.outgoing, pooled=call.may_repeat)
            except exchange.FAULTS as fault:
                call.on_fault(fault)
            else:
                return call.on_answer(answer)

    async def _fetch_info(self) -> NodeInfo:
        if self._info is None:
            try:
                answer = await self._send(exchange.info_request(self._endpoint), pooled=True)
            except exchange.FAULTS as fault:
                raise exchange.unreachable(self._endpoint, fault) from None
            self._info = exchange.parse_info(self._endpoint, answer)
        return self._info

    async def _send(self, outgoing: httpx2.Request, *, pooled: bool) -> httpx2.Response:
        pool = self._pool
        if not pooled or self._cannot_connect:
            pool = httpx2.AsyncHTTPTransport(**self._endpoint.pool_options())
        try:
            answer = await pool.handle_async_request(outgoing)
            self._cannot_connect = False
            try:
                await answer.aread()
            finally:
                await answer.aclose()
            return answer
        except exchange.NOT_SENT:
            self._cannot_connect = True
            raise
        finally:
            if pool is not self._pool:
                await pool.aclose()
