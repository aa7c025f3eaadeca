"""The `[a2a]` section of the configuration, and its checks."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from meshnode.doors.http.settings import Settings as HttpSettings
from meshnode.model.addresses import Address
from meshnode.model.errors import InvalidError, excerpt

_URL = re.compile(r"(https?)://([^/]+)((?:/[A-Za-z0-9_.~%:@-]+)*)/?", re.IGNORECASE)


def parse_public_url(text: str) -> str:
    """Checks the URL, and removes a trailing slash and `/a2a/v1`, which the door adds itself."""
    if not text.strip():
        return ""
    match = _URL.fullmatch(text.strip())
    if not match or "@" in match[2] or Address.parse(match[2]).is_wildcard:
        raise InvalidError(
            f"{excerpt(text)} is not a URL that clients can call. Give one such as"
            " https://node.example, with no user and no query."
        )
    return f"{match[1]}://{match[2]}".lower() + match[3].removesuffix("/a2a/v1")


def address_of(public_url: str) -> Address:
    return Address.parse(public_url.split("/")[2])


@dataclass(frozen=True, slots=True)
class Settings:
    public_url: str
    push_hosts: tuple[str, ...]
    http: HttpSettings | None

    def check(self, config: Path) -> None:
        if not self.public_url:
            raise InvalidError(
                f"A2A is enabled in {config}, but has no `public_url`, which its agent card must"
                " name. Under [a2a], set it to where clients reach this node's HTTP door, such as"
                ' "https://node.example" or "http://127.0.0.1:9078".'
            )
        address = address_of(self.public_url)
        is_loopback = address.ip.is_loopback if address.ip else address.host == "localhost"
        if not (is_loopback or self.public_url.startswith("https:")):
            raise InvalidError(
                f"`public_url` under [a2a] in {config} is {self.public_url}, so clients would send"
                " their API keys in clear. Use an https URL, or one on loopback."
            )
        if self.http is None:
            raise InvalidError(
                f"A2A is enabled in {config}, but HTTP, which serves it, is off. Set `listen` under"
                " [http] to an address, or `enabled = false` under [a2a]."
            )
        if not (find_spec("a2a") and find_spec("a2a.types")):
            raise InvalidError(
                f"A2A is enabled in {config}, but its SDK is not installed. Install the `a2a`"
                " extra, with `pip install '.[a2a]'` in meshnode's folder, or set"
                " `enabled = false` under [a2a]."
            )
