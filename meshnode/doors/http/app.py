"""The ASGI app. It checks each request's host, origin and API key before it reads the body."""

import logging
import time

from starlette.types import Message, Receive, Scope, Send

from meshnode.doors.http.errors import UnauthenticatedError
from meshnode.doors.http.hosts import PREFLIGHT, HostRules
from meshnode.doors.http.metrics import Metrics
from meshnode.doors.http.replies import Headers
from meshnode.doors.http.request import DoorState, HttpRequest, Mount
from meshnode.doors.http.routes import Router
from meshnode.features.agents.api_keys import ApiKey
from meshnode.model.errors import InvalidError, MeshnodeError, NotFoundError, StorageError

log = logging.getLogger(__name__)

A2A_CARD = "/.well-known/agent-card.json"
A2A_PREFIX = "/a2a/v1"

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
"""These headers may have only one value."""


class App:
    def __init__(
        self, router: Router, console: Mount, state: DoorState, hosts: HostRules, metrics: Metrics
    ) -> None:
        self._router = router
        self._console = console
        self._state = state
        self._hosts = hosts
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), 0
        cors: Headers = ()
        path = scope["path"]
        mount = self._mount_of(path)

        async def answer(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                if added := (*cors, *mount.headers):
                    message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            headers = _by_name(scope["headers"])
            self._hosts.check_host(headers.get(b"host"))
            if (origin := headers.get(b"origin")) is not None:
                cors = self._hosts.check_origin(origin, headers.get(b"host"))
            if cors and scope["method"] == "OPTIONS":
                await answer({"type": "http.response.start", "status": 204, "headers": PREFLIGHT})
                await answer({"type": "http.response.body"})
            elif mount is self._router and _is_a2a(path):
                raise NotFoundError(
                    "This node does not serve A2A. Its operator can set `enabled = true` and a"
                    " `public_url` under [a2a] in config.toml, and restart it."
                )
            else:
                if not mount.is_public(path):
                    key = self._authenticate(headers)
                    scope["connection"].is_known = True
                    scope["http"] = HttpRequest(self._state, scope, receive, answer, headers, key)
                await mount(scope, receive, answer)
        except Exception as fault:
            if status:
                raise
            await mount.refusal(_as_error(fault)).send(answer)
        finally:
            if http := scope.pop("http", None):
                http.close()
            if status:
                self._metrics.on_request(scope.get("operation"), status, time.monotonic() - began)

    def _mount_of(self, path: str) -> Mount:
        if _is_a2a(path):
            return self._state.a2a or self._router
        return self._console if path == "/console" or path.startswith("/console/") else self._router

    def _authenticate(self, headers: dict[bytes, bytes]) -> ApiKey:
        keys = self._state.services.agents.api_keys
        if not (secret := headers.get(b"x-api-key")):
            scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secret:
                raise UnauthenticatedError(
                    "This needs an API key, in X-API-Key or as Authorization: Bearer. Make one on"
                    " the node's host with `meshnode agents token --agent-id ID`."
                )
        if key := keys.find(secret.strip()):
            return key
        if keys.damage:
            raise StorageError(
                "This node's file of API keys is damaged, so no key works. On its host,"
                " `meshnode status` gives the remedy."
            )
        raise UnauthenticatedError(
            "This API key is unknown on this node, or was revoked. A key works only on the node"
            " that made it. Make one there with `meshnode agents token --agent-id ID`."
        )


def _is_a2a(path: str) -> bool:
    return path.startswith("/a2a/") or path in (A2A_CARD, "/a2a")


def _by_name(pairs: Headers) -> dict[bytes, bytes]:
    """Refuses two values of a header, since a proxy might read the first and this the last."""
    headers = dict(pairs)
    if len(headers) < len(pairs):
        for name, value in pairs:
            if name in _SINGLE and headers[name] != value:
                raise InvalidError(f"The header {name.decode()} has two values. Send one.")
    return headers


def _as_error(fault: Exception) -> MeshnodeError:
    if isinstance(fault, MeshnodeError):
        return fault
    log.error("an HTTP request failed", exc_info=fault)
    return MeshnodeError("An internal error. See the node's log.")
