"""What every request passes before anything is routed, and before its body is read."""

import asyncio
import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meshnode.doors.console.mount import ConsoleMount, is_console
from meshnode.doors.http import replies
from meshnode.doors.http.annex import Annex, Closed, is_annexed
from meshnode.doors.http.errors import UnauthenticatedError
from meshnode.doors.http.exchange import Exchange, Shared
from meshnode.doors.http.metrics import Metrics
from meshnode.doors.http.replies import Headers
from meshnode.doors.http.visitors import PREFLIGHT, Visitors
from meshnode.features.agents.api_keys import ApiKey
from meshnode.model.errors import InvalidError, MeshnodeError, StorageError

log = logging.getLogger(__name__)

_SINGLE = (
    b"host",
    b"origin",
    b"x-api-key",
    b"authorization",
    b"x-agent-id",
    b"if-match",
    b"content-encoding",
    b"last-event-id",
    b"a2a-version",
    b"mcp-session-id",
    b"mcp-protocol-version",
)
"""The headers of which a door reads one value."""


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        public: frozenset[str],
        shared: Shared,
        visitors: Visitors,
        metrics: Metrics,
    ) -> None:
        """Paths in `public` need no key, and get no exchange."""
        self._app = app
        self._public = public
        self._shared = shared
        self._visitors = visitors
        self._metrics = metrics
        self._a2a = shared.a2a or Closed()
        self._console = ConsoleMount(shared)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), 0
        cors: Headers = ()
        path = scope["path"]
        annex = self._annex_of(path)

        async def answer(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                if added := (*cors, *annex.headers) if annex else cors:
                    message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            headers = _by_name(scope["headers"])
            self._visitors.check_host(headers.get(b"host"))
            if (origin := headers.get(b"origin")) is not None:
                cors = self._visitors.check_origin(origin, headers.get(b"host"))
            if cors and scope["method"] == "OPTIONS":
                await answer({"type": "http.response.start", "status": 204, "headers": PREFLIGHT})
                await answer({"type": "http.response.body"})
            else:
                if not (annex.is_public(path) if annex else path in self._public):
                    token = self._authenticate(headers)
                    scope["connection"].is_known = True
                    scope["exchange"] = Exchange(
                        self._shared, scope, receive, answer, headers, token
                    )
                await (annex or self._app)(scope, receive, answer)
        except asyncio.CancelledError:
            if not self._shared.stopping:  # uvicorn would log it as a fault
                raise
        except Exception as fault:
            if status:
                raise
            await (annex.refusal if annex else replies.of_error)(_explained(fault)).send(answer)
        finally:
            if exchange := scope.pop("exchange", None):
                exchange.close()
            if status:
                self._metrics.on_request(scope.get("operation"), status, time.monotonic() - began)

    def _annex_of(self, path: str) -> Annex | None:
        if is_annexed(path):
            return self._a2a
        return self._console if is_console(path) else None

    def _authenticate(self, headers: dict[bytes, bytes]) -> ApiKey:
        tokens = self._shared.services.agents.api_keys
        if not (secret := headers.get(b"x-api-key")):
            scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secret:
                raise UnauthenticatedError(
                    "This needs an API key, in X-API-Key or as Authorization: Bearer. Make one on"
                    " the node's host with `meshnode agents token --agent-id ID`."
                )
        if token := tokens.find(secret.strip()):
            return token
        if tokens.damage:
            raise StorageError(
                "This node's file of API keys is damaged, so no key works. On its host,"
                " `meshnode status` gives the remedy."
            )
        raise UnauthenticatedError(
            "This API key is unknown on this node, or was revoked. A key works only on the node"
            " that made it. Make one there with `meshnode agents token --agent-id ID`."
        )


def _by_name(pairs: Headers) -> dict[bytes, bytes]:
    """A proxy might read the first of two values where this reads the last."""
    headers = dict(pairs)
    if len(headers) < len(pairs):
        for name, value in pairs:
            if name in _SINGLE and headers[name] != value:
                raise InvalidError(f"The header {name.decode()} has two values. Send one.")
    return headers


def _explained(fault: Exception) -> MeshnodeError:
    if isinstance(fault, MeshnodeError):
        return fault
    log.error("an HTTP request failed", exc_info=fault)
    return MeshnodeError("An internal error. See the node's log.")
