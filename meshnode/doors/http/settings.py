"""The HTTP server's settings, from `[http]` in config.toml."""

from dataclasses import dataclass
from pathlib import Path

from meshnode.model.addresses import Address
from meshnode.model.errors import InvalidError


@dataclass(frozen=True, slots=True)
class Settings:
    listen: Address
    certificate: Path | None
    key: Path | None
    """The file with the TLS private key. None if that key is in the certificate's file."""
    client_ca: Path | None
    hosts: tuple[str, ...]
    """Names, or patterns for them, that requests may give as their Host."""
    origins: tuple[str, ...]
    allow_plain: bool

    @property
    def url(self) -> str:
        """A URL at which a client on this host reaches the server."""
        address = self.listen
        if address.is_wildcard:
            address = Address("::1" if ":" in address.host else "127.0.0.1", address.port)
        return f"{'https' if self.certificate else 'http'}://{address}"

    @property
    def is_loopback(self) -> bool:
        ip = self.listen.ip
        return ip.is_loopback if ip else self.listen.host == "localhost"

    def check(self, config: Path) -> None:
        if not self.certificate and (self.key or self.client_ca):
            raise InvalidError(
                f"[http] in {config} has a {'key' if self.key else 'client_ca'} but no"
                " certificate, and would serve plain HTTP. Set `certificate` too."
            )
        if not (self.certificate or self.is_loopback or self.allow_plain):
            raise InvalidError(
                f"Plain HTTP on {self.listen} would send API keys and mail over the network in"
                f" clear. Under [http] in {config}, set `certificate` and `key`; or, if the"
                " network is private or a proxy adds TLS, set `allow_plain = true`."
            )
