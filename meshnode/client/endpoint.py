"""A remote node's URL, with the API key, TLS settings and proxy for it."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Any

import httpx2

from meshnode import __version__
from meshnode.model.errors import InvalidError

CONNECT_S = 10.0
KEEP_IDLE_S = 30.0
"""Below the 60 s after which proxies commonly drop an idle connection."""

_PREFIX = "/api/v1"


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    """Without /api/v1, and safe to print."""
    key: str = field(repr=False)
    agent_id: str
    """Empty to act as the key's owner."""
    tls: ssl.SSLContext = field(repr=False)
    proxy: str | None = field(repr=False)

    @classmethod
    def of(cls, url: str, api_key: str | None, agent_id: str) -> "Endpoint":
        parsed = _parsed(url)
        key = _setting("MESHNODE_API_KEY") if api_key is None else api_key.strip()
        base = str(parsed).rstrip("/").removesuffix(_PREFIX).rstrip("/")
        if not key:
            raise InvalidError(
                f"The node at {base} needs an API key. Make one on its host with `meshnode agents"
                " token --agent-id ID`, and set MESHNODE_API_KEY or give `api_key`."
            )
        if not re.fullmatch("[!-~]{1,1024}", key):
            raise InvalidError(
                "The API key has a space, a line break or another character that no key has. Set"
                " MESHNODE_API_KEY to exactly what `meshnode agents token` printed."
            )
        return cls(base, key, agent_id, _tls(parsed), _proxy(parsed))

    def pool_options(self) -> dict[str, Any]:
        """Arguments for an httpx2 transport. A full httpx2 client is avoided: it keeps cookies."""
        limits = httpx2.Limits(
            max_connections=None, max_keepalive_connections=None, keepalive_expiry=KEEP_IDLE_S
        )
        return {"verify": self.tls, "proxy": self.proxy, "limits": limits}

    def request(
        self,
        route: str,
        timeout_s: float,
        *,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        query: dict[str, str] | None = None,
    ) -> httpx2.Request:
        """`timeout_s` limits each read and write, not the whole response."""
        own = {
            "Authorization": f"Bearer {self.key}",
            "Accept-Encoding": "identity",
            "User-Agent": f"meshnode/{__version__}",
            **({"X-Agent-Id": self.agent_id} if self.agent_id else {}),
        }
        return httpx2.Request(
            "GET" if body is None else "POST",
            self.url + _PREFIX + route,
            params=query,
            headers={**own, **(headers or {})},
            content=body,
            extensions={"timeout": httpx2.Timeout(timeout_s, connect=CONNECT_S).as_dict()},
        )


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _parsed(text: str) -> httpx2.URL:
    """Parses a node's URL. The error does not quote the text, which may be a misplaced API key."""
    try:
        url = httpx2.URL(text.strip())
        host = url.raw_host.decode()
        host.encode("idna")
    except (httpx2.InvalidURL, ValueError):
        fault = "cannot be read as a URL"
    else:
        if url.scheme not in ("http", "https"):
            fault = "does not start with http:// or https://"
        elif not re.fullmatch(r"[\w.-]+|.*:.*", host) or not 0 < (url.port or 80) < 65536:
            fault = "has no valid host and port"
        elif url.userinfo or "?" in text or "#" in text:
            fault = "has a user name, a query or a fragment"
        else:
            return url
    raise InvalidError(
        f"The node's URL {fault}. Set MESHNODE_URL, or give `url`, in this form:"
        " https://node.example:9078"
    )


def _tls(url: httpx2.URL) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if url.scheme != "https":
        return context
    authority, certificate, key = (
        os.path.expanduser(_setting(f"MESHNODE_{name}"))  # noqa: PTH111
        for name in ("CA_FILE", "CLIENT_CERT", "CLIENT_KEY")
    )
    try:
        context.load_verify_locations(authority) if authority else context.load_default_certs()
    except OSError as fault:
        raise InvalidError(
            f"MESHNODE_CA_FILE, {authority}, cannot be used: {_why(fault)}. Name a PEM file with"
            " the certificate that signed the node's."
        ) from None
    if key and not certificate:
        raise InvalidError("MESHNODE_CLIENT_KEY is set alone. Set MESHNODE_CLIENT_CERT too.")
    try:
        if certificate:
            context.load_cert_chain(certificate, key or None, password=lambda: "")  # no prompt
    except OSError as fault:
        raise InvalidError(
            f"MESHNODE_CLIENT_CERT and MESHNODE_CLIENT_KEY cannot be used: {_why(fault)}. Name the"
            " PEM files of a certificate and of its key, which must have no passphrase."
        ) from None
    return context


def _why(fault: OSError) -> str:
    return "the content is wrong" if isinstance(fault, ssl.SSLError) else str(fault.strerror)


def _proxy(url: httpx2.URL) -> str | None:
    if _is_loopback(url.host):
        return None
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = (proxies.get(url.scheme) or proxies.get("all") or "").strip()
    if not proxy or any(map(urllib.request.proxy_bypass, (url.host, url.netloc.decode()))):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        if httpx2.URL(proxy).scheme in ("http", "https"):
            return proxy
    except httpx2.InvalidURL:
        pass
    raise InvalidError(
        f"The proxy in {url.scheme.upper()}_PROXY or ALL_PROXY is no http:// or https:// URL."
        f" Correct it, or add {url.host} to NO_PROXY."
    )


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bool(re.fullmatch(r"(.*\.)?localhost\.?|127(\.\d+){1,2}", host))
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
