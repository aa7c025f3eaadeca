"""One attempt at one push, to an address that has just been checked."""

import asyncio
import re
import ssl

import httpx

from meshnode import __version__
from meshnode.features.tasks.tables.pushes import Receiver
from meshnode.features.tasks.webhook_hosts import PushHosts
from meshnode.model.errors import InvalidError, UnavailableError

ATTEMPT_S = 15.0
CONNECT_S = 5.0
URL_CHARS = 2048
SECRET_CHARS = 8192

_SCHEME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{0,64}")
_SECRET = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_PORTS = {"http": 80, "https": 443}


def origin_of(url: str) -> str:
    """All of a receiver's URL that may be logged: its path and query can be secrets."""
    parsed = httpx.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


class WebhookClient:
    def __init__(self, hosts: PushHosts) -> None:
        self._hosts = hosts
        self._tls = ssl.create_default_context()

    async def check(self, receiver: Receiver) -> None:
        """No error quotes a secret."""
        for name, secret in (("token", receiver.token), ("credentials", receiver.credentials)):
            if len(secret) > SECRET_CHARS or not _SECRET.fullmatch(secret):
                raise InvalidError(
                    f"The push config's {name} cannot be sent in a header. Use up to"
                    f" {SECRET_CHARS:,} printable ASCII characters, with no space at either end."
                )
        if not _SCHEME.fullmatch(receiver.scheme):
            raise InvalidError("The push config's scheme should be one word, such as Bearer.")
        await self._addresses(_parse(receiver.url))

    async def post(self, receiver: Receiver, body: bytes) -> None:
        """Raises unless the receiver has answered 2xx."""
        url = _parse(receiver.url)
        try:
            async with asyncio.timeout(ATTEMPT_S):
                status = await self._send(url, _headers(url, receiver), body)
        except (TimeoutError, httpx.TimeoutException):
            raise UnavailableError("It did not answer in time.") from None
        except httpx.ConnectError as fault:
            raise UnavailableError(f"It cannot be reached: {str(fault)[:200]}.") from None
        except (httpx.TransportError, OSError):  # its text could quote what was sent
            raise UnavailableError("It gave no well-formed HTTP answer.") from None
        if not 200 <= status < 300:
            redirect = ", and redirects are not followed" if 300 <= status < 400 else ""
            raise UnavailableError(f"It answered with status {status}{redirect}.")

    async def _addresses(self, url: httpx.URL) -> list[str]:
        port = url.port or _PORTS[url.scheme]
        return await self._hosts.addresses(url.raw_host.decode(), port, url.scheme == "https")

    async def _send(self, url: httpx.URL, headers: dict[str, str], body: bytes) -> int:
        """A bare transport knows no redirect, proxy or cookie. The answer's body is never read."""
        name = url.raw_host.decode().removesuffix(".")
        extensions = {"sni_hostname": name, "timeout": {"connect": CONNECT_S}}
        addresses = await self._addresses(url)
        async with httpx.AsyncHTTPTransport(verify=self._tls, trust_env=False) as transport:
            while True:
                pinned = url.copy_with(host=addresses.pop(0))
                request = httpx.Request(
                    "POST", pinned, headers=headers, content=body, extensions=extensions
                )
                try:
                    return (await transport.handle_async_request(request)).status_code
                except (httpx.ConnectError, httpx.ConnectTimeout):
                    if not addresses:
                        raise


def _parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        is_sound = url.scheme in _PORTS and url.host and not url.userinfo
        if is_sound and len(text) <= URL_CHARS and (url.port is None or 0 < url.port < 2**16):
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise InvalidError(
        f"The push config's url should be an https or http URL of up to {URL_CHARS:,} characters."
        " A user and a password go in `authentication`, not in it."
    )


def _headers(url: httpx.URL, receiver: Receiver) -> dict[str, str]:
    headers = {
        "Host": url.netloc.decode(),
        "Content-Type": "application/a2a+json",
        "A2A-Version": "1.0",
        "User-Agent": f"meshnode/{__version__}",
        "Connection": "close",
    }
    if receiver.token:
        headers["X-A2A-Notification-Token"] = receiver.token
    if receiver.scheme:
        headers["Authorization"] = f"{receiver.scheme} {receiver.credentials}".strip()
    return headers
