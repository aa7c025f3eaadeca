"""The ASGI app. It checks each request's host, origin and API key before it reads the body."""

import fnmatch
import logging
import re
import socket
import time
from collections.abc import Iterable

from starlette.types import Message, Receive, Scope, Send

from meshnode.doors.http.metrics import Metrics
from meshnode.doors.http.replies import Headers, UnauthenticatedError
from meshnode.doors.http.request import DoorState, HttpRequest, Mount
from meshnode.doors.http.routes import Router
from meshnode.doors.http.settings import Settings
from meshnode.features.agents.api_keys import ApiKey
from meshnode.model.errors import (
    DeniedError,
    InvalidError,
    MeshnodeError,
    NotFoundError,
    StorageError,
    excerpt,
)

log = logging.getLogger(__name__)

A2A_CARD = "/.well-known/agent-card.json"
A2A_PREFIX = "/a2a/v1"

_SINGLE_VALUED = (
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

_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+?)\.?(?::[0-9]{0,5})?")
_ADDRESS = r"\[.*\]|[0-9]{1,3}(\.[0-9]{1,3}){3}"
_ONE_LABEL = r"[^.]+"
_LOCAL = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")

_PREFLIGHT: Headers = (
    (b"access-control-allow-methods", b"GET, POST, PUT, DELETE"),
    (b"access-control-allow-headers", b"authorization, *"),
    (b"access-control-max-age", b"600"),
)


class HostRules:
    """Checks the Host and Origin headers, to keep out foreign web pages and DNS rebinding.

    Rebinding needs a name in the public DNS, so IP addresses and undotted names are safe.
    """

    def __init__(self, settings: Settings, certificate_names: Iterable[str]) -> None:
        own = socket.gethostname()
        names = (
            *_LOCAL,
            own,
            f"{own}.local",
            settings.listen.host,
            *settings.hosts,
            *certificate_names,
        )
        patterns = [_ADDRESS, *(fnmatch.translate(name.lower()) for name in names)]
        if not settings.is_loopback:
            patterns.append(_ONE_LABEL)  # Containers and services have such names.
        self._names = re.compile("|".join(patterns))
        self._origins = frozenset(settings.origins)
        self._last_host: bytes | None = None

    def check_host(self, host: bytes | None) -> None:
        """A request without a Host passes, since browsers always send one."""
        if host is None or host == self._last_host:
            return
        text = host.decode("latin-1")
        match = _HOST.fullmatch(text.lower())
        if not (match and self._names.fullmatch(match[1])):
            raise DeniedError(
                f"This node does not answer to the host {excerpt(text)}. If that name is its own,"
                " add it to `allowed_hosts` under [http] in its config.toml."
            )
        self._last_host = host

    def check_origin(self, origin: bytes, host: bytes | None) -> Headers:
        """Returns the CORS headers that let the page read the response."""
        text = origin.decode("latin-1").lower()
        if text in self._origins:
            return (
                (b"access-control-allow-origin", origin),
                (b"access-control-expose-headers", b"etag, retry-after, a2a-version"),
                (b"vary", b"origin"),
            )
        if host and origin.lower() in (b"http://" + host.lower(), b"https://" + host.lower()):
            return ()
        raise DeniedError(
            f"Pages from {excerpt(text)} may not use this node. If they should, add that origin"
            " to `allowed_origins` under [http] in its config.toml."
        )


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
                await answer({"type": "http.response.start", "status": 204, "headers": _PREFLIGHT})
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
    """Refuses two values for a single-valued header: a proxy might use one, the node the other."""
    headers = dict(pairs)
    if len(headers) < len(pairs):
        for name, value in pairs:
            if name in _SINGLE_VALUED and headers[name] != value:
                raise InvalidError(f"The header {name.decode()} has two values. Send one.")
    return headers


def _as_error(fault: Exception) -> MeshnodeError:
    if isinstance(fault, MeshnodeError):
        return fault
    log.error("an HTTP request failed", exc_info=fault)
    return MeshnodeError("An internal error. See the node's log.")
