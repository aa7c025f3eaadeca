"""The blocking HTTP transport."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from meshnode.client.endpoint import Endpoint
from meshnode.client.remote.sync_session import HttpSession
from meshnode.wire.v1.api_pb2 import Request, Response


class HttpTransport(HttpSession):
    """Threads can share it, and `close` does not interrupt their calls."""

    interruptions = 0

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._lock = threading.Lock()
        self._users = 0

    @property
    def agent_id(self) -> str:
        with self._using_pool():
            return self._endpoint.agent_id or self._fetch_info().agent_id

    def identify(self) -> None:
        """Does nothing, because reading `agent_id` asks the node if need be."""

    def call(self, request: Request) -> Response:
        with self._using_pool():
            return self._call(request)

    wait = call

    def close(self) -> None:
        """Closes the pool, unless a call is using it: that call would hang until its timeout."""
        with self._lock:
            if not self._users:
                self._pool.close()

    @contextmanager
    def _using_pool(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
