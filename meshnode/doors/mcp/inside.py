"""The SDK's client inside the node. Its calls take the path of a REST request."""

from collections.abc import Callable

from meshnode.client import responses
from meshnode.client.aio.client import AsyncClient
from meshnode.doors.http.request import HttpRequest
from meshnode.model.errors import OutcomeUnknownError, UnavailableError
from meshnode.wire.v1.api_pb2 import Request, Response


class _StoppingError(Exception):
    """Passes the loop in which a client waits for its node to come back."""


class _ExchangeCalls:
    retry_s = 0.0
    interruptions = 0

    def __init__(self, http: HttpRequest) -> None:
        self._http = http
        self.agent_id = http.caller

    async def identify(self) -> None:
        self._http.agent()

    async def call(self, request: Request) -> Response:
        try:
            self._http.check_still_wanted()
            return await self._http.call(request)
        except OutcomeUnknownError as cause:
            raise responses.after_loss(request, cause) from None

    async def wait(self, request: Request) -> Response:
        self._http.release_slot()
        try:
            return await self.call(request)
        except UnavailableError as cause:
            raise _StoppingError(str(cause)) from None

    async def close(self) -> None:
        pass


class InsideClient(AsyncClient):
    def __init__(self, http: HttpRequest) -> None:
        self._transport = _ExchangeCalls(http)  # type: ignore[assignment]
        self._quorum = None

    async def _wait(
        self, request: Callable[[], Request], deadline: float, ends: Callable[[Response], bool]
    ) -> Response:
        try:
            return await super()._wait(request, deadline, ends)
        except _StoppingError as cause:
            raise UnavailableError(str(cause)) from None
