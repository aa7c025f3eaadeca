"""Checks the Host and Origin headers, to keep out foreign web pages and DNS rebinding."""

import fnmatch
import re
import socket
from collections.abc import Iterable

from meshnode.doors.http.replies import Headers
from meshnode.doors.http.settings import Settings
from meshnode.model.errors import DeniedError, excerpt

_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+?)\.?(?::[0-9]{0,5})?")
_ADDRESS = r"\[.*\]|[0-9]{1,3}(\.[0-9]{1,3}){3}"
_ONE_LABEL = r"[^.]+"
_LOCAL = ("localhost", "*.localhost", "host.docker.internal", "host.containers.internal")

PREFLIGHT: Headers = (
    (b"access-control-allow-methods", b"GET, POST, PUT, DELETE"),
    (b"access-control-allow-headers", b"authorization, *"),
    (b"access-control-max-age", b"600"),
)


class HostRules:
    """Rebinding needs a name in the public DNS, so IP addresses and undotted names are safe."""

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
