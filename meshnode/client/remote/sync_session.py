# Generated from meshnode/client/remote/async_session.py by `make client`. Do not edit.
"""Sends calls over a pool of HTTP connections. The HTTP transports extend this."""

from dataclasses import replace
from typing import Self

import httpx2

from meshnode.client.endpoint import Endpoint
from meshnode.client.remote import exchange
from meshnode.client.remote.exchange import Exchange, NodeInfo
from meshnode.wire.v1.api_pb2 import Request, Response


class HttpSession:
    retry_s = exchange.RETRY_S

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = httpx2.HTTPTransport(**endpoint.pool_options())
        self._info: NodeInfo | None = None

    def as_operator(self) -> Self:
        """It has the same key and names no agent. The node decides whether that is enough."""
        return type(self)(replace(self._endpoint, agent_id=""))

    def _call(self, request: Request) -> Response:
        self._fetch_info()
        call = Exchange(self._endpoint, request)
        while True:
            try:
                if call.may_repeat:
                    answer = _send(self._pool, call.outgoing)
                else:  # A pooled connection may be dead, so the last attempt takes a new one.
                    with httpx2.HTTPTransport(**self._endpoint.pool_options()) as new:
                        answer = _send(new, call.outgoing)
            except exchange.FAULTS as fault:
                call.on_fault(fault)
            else:
                return call.on_answer(answer)

    def _fetch_info(self) -> NodeInfo:
        if self._info is None:
            try:
                answer = _send(self._pool, exchange.info_request(self._endpoint))
            except exchange.FAULTS as fault:
                raise exchange.unreachable(self._endpoint, fault) from None
            self._info = exchange.parse_info(self._endpoint, answer)
        return self._info


def _send(pool: httpx2.HTTPTransport, outgoing: httpx2.Request) -> httpx2.Response:
    answer = pool.handle_request(outgoing)
    try:
        answer.read()
    finally:
        answer.close()
    return answer
