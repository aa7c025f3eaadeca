"""Blocking calls over HTTP."""

from dataclasses import replace

import httpx

from meshnode.client.remote import exchange
from meshnode.client.remote.endpoint import Endpoint
from meshnode.client.remote.exchange import Exchange, Greeting
from meshnode.wire.v1.api_pb2 import Request, Response


class HttpCalls:
    """One connection for each call under way, kept for the next. Threads can share it."""

    retry_s = exchange.RETRY_S

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: list[httpx.HTTPTransport] = []
        self._greeting: Greeting | None = None

    @property
    def agent_id(self) -> str:
        return self._endpoint.agent_id or self._greet().agent_id

    def as_operator(self) -> "HttpCalls":
        """With the same key, and naming no agent. The node decides whether that is enough."""
        return HttpCalls(replace(self._endpoint, agent_id=""))

    def call(self, request: Request) -> Response:
        self._greet()
        call = Exchange(self._endpoint, request)
        kept = self._take_idle()
        if kept and not call.takes_kept:
            kept.close()
            kept = None
        while True:
            try:
                answer = self._send(call.outgoing, kept)
            except exchange.FAULTS as fault:
                call.on_fault(fault, kept is not None)
                kept = None
            else:
                return call.on_answer(answer)

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _greet(self) -> Greeting:
        if self._greeting is None:
            self.close()
            try:
                answer = self._send(exchange.hello(self._endpoint), None)
            except exchange.FAULTS as fault:
                raise exchange.unreachable(self._endpoint, fault) from None
            self._greeting = exchange.greeting(self._endpoint, answer)
        return self._greeting

    def _send(self, outgoing: httpx.Request, kept: httpx.HTTPTransport | None) -> httpx.Response:
        connection = kept or httpx.HTTPTransport(**self._endpoint.transport_options())
        try:
            answer = connection.handle_request(outgoing)
            answer.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return answer

    def _take_idle(self) -> httpx.HTTPTransport | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
