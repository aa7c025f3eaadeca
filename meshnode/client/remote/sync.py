"""The blocking HTTP transport."""

from meshnode.client.endpoint import Endpoint
from meshnode.client.remote.sync_session import HttpSession
from meshnode.wire.v1.api_pb2 import Request, Response


class HttpTransport(HttpSession):
    """Threads can share it, and `close` does not interrupt their calls."""

    interruptions = 0

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._in_progress: list[None] = []
        """One item for each call. Unlike a counter, a list needs no lock."""

    @property
    def agent_id(self) -> str:
        return self._endpoint.agent_id or self._fetch_info().agent_id

    def identify(self) -> None:
        """`agent_id` asks the node by itself when it is read."""

    def call(self, request: Request) -> Response:
        self._in_progress.append(None)
        try:
            return self._call(request)
        finally:
            self._in_progress.pop()

    wait = call

    def close(self) -> None:
        if not self._in_progress:
            self._pool.close()
