"""The SDK's client inside the node. Its calls take the path of a REST request."""

from collections.abc import Callable

from meshnode.client import responses
from meshnode.client.aio.client import AsyncClient
from meshnode.doors.calls import MEMORY_READS
from meshnode.doors.http.exchange import Exchange
from meshnode.model.errors import OutcomeUnknownError, UnavailableError
from meshnode.wire.v1.api_pb2 import Request, Response


class _StoppingError(Exception):
    """Passes the loop in which a client waits for its node to come back."""


class _ExchangeCalls:
    retry_s = 0.0
    interruptions = 0

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.agent_id = exchange.caller

    async def identify(self) -> None:
        self._exchange.agent()

    async def call(self, request: Request) -> Response:
        if request.WhichOneof("call") not in ("report", *MEMORY_READS):
            self._exchange.agent()
        try:
            self._exchange.check_standing()
            return await self._exchange.call(request)
        except OutcomeUnknownError as cause:
            raise responses.after_loss(request, cause) from None

    async def wait(self, request: Request) -> Response:
        self._exchange.end_turn()
        try:
            return await self.call(request)
        except UnavailableError as cause:
            raise _StoppingError(str(cause)) from None

    async def close(self) -> None:
        pass


class InsideClient(AsyncClient):
    def __init__(self, exchange: Exchange) -> None:
        self._transport = _ExchangeCalls(exchange)  # type: ignore[assignment]
        self._quorum = None

    async def _wait(
        self, request: Callable[[], Request], deadline: float, ends: Callable[[Response], bool]
    ) -> Response:
        try:
            return await super()._wait(request, deadline, ends)
        except _StoppingError as cause:
            raise UnavailableError(str(cause)) from None
