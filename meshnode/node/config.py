"""`config.toml`: reading it strictly, and writing it with comments."""

import json
import os
import re
import socket
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from meshnode.doors.a2a import settings as a2a
from meshnode.doors.http.settings import Settings
from meshnode.model import limits
from meshnode.model.addresses import FEDERATION_PORT, Address, dialable
from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.globs import check_agent_glob, split_list
from meshnode.model.home import Home
from meshnode.model.names import check_node_name
from meshnode.model.routing import Budget
from meshnode.model.times import exact_duration, parse_duration
from meshnode.model.toml_files import (
    BOOLEAN_SETTING,
    Setting,
    did_you_mean,
    faults_explained,
    integer_setting,
    parse_settings,
    read_text,
    text_setting,
)

HTTP_PORT = 9078
HTTP_DEFAULT = Address("127.0.0.1", HTTP_PORT)
RECALL_MODEL = "Xenova/all-MiniLM-L6-v2"
LOG_LEVELS = ("debug", "info", "warning", "error")


def host_name() -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", socket.gethostname()).strip("_.-")[:63] or "node"


@dataclass(frozen=True, slots=True)
class Config:
    """Each field is a key of the file. `listen` under [http] is `http_listen`, and so on."""

    name: str = field(default_factory=host_name)
    listen: Address | None = field(default=Address("0.0.0.0", FEDERATION_PORT))
    advertise: tuple[Address, ...] = ()
    quorum: int | None = None
    discovery: bool = False
    retention: float | None = 30 * 86_400
    """In seconds. None keeps mail for ever."""
    log_level: str = "info"
    http_listen: Address | None = field(default=HTTP_DEFAULT)
    http_certificate: str = ""
    http_key: str = ""
    http_client_ca: str = ""
    http_allow_plain: bool = False
    http_allowed_hosts: tuple[str, ...] = ()
    http_allowed_origins: tuple[str, ...] = ()
    a2a_enabled: bool = False
    a2a_public_url: str = ""
    a2a_push_hosts: tuple[str, ...] = ()
    hub_enabled: bool = True
    recall_model: str | None = RECALL_MODEL
    guard_turns: int = 200
    guard_window: float = 3600.0
    guard_depth: int = 100
    guard_exempt: tuple[str, ...] = ()

    @classmethod
    def load(cls, path: Path) -> "Config":
        try:
            with faults_explained(path):
                if not (text := read_text(path)).strip():
                    # With the defaults, a file that a failed save has emptied would rename the
                    # node and open its port on every interface.
                    raise InvalidError(
                        "it is empty. Restore it, or delete it and run `meshnode init`."
                    )
                values = parse_settings(_dotted(tomllib.loads(text)), _SETTINGS, _key_hint)
                return cls(**{key.replace(".", "_"): value for key, value in values.items()})
        except FileNotFoundError:
            raise InvalidError(
                f"{path} is missing. Restore it, or run `meshnode init`, which keeps the key."
            ) from None

    @property
    def budget(self) -> Budget:
        return Budget(self.guard_turns, self.guard_window, self.guard_depth, self.guard_exempt)

    def http_settings(self, home: Home) -> Settings | None:
        if self.http_listen is None:
            return None
        certificate, key, client_ca = (
            home.path / os.path.expanduser(path) if path else None  # noqa: PTH111
            for path in (self.http_certificate, self.http_key, self.http_client_ca)
        )
        own = [each.host for each in (self.listen, *self.advertise) if each and not each.ip]
        if self.a2a_enabled and self.a2a_public_url:
            public = a2a.address_of(self.a2a_public_url)
            own += [] if public.ip else [public.host.removesuffix(".")]
        hosts, origins = (*own, *self.http_allowed_hosts), self.http_allowed_origins
        return Settings(
            self.http_listen, certificate, key, client_ca, hosts, origins, self.http_allow_plain
        )

    def a2a_settings(self, home: Home) -> a2a.Settings | None:
        if not self.a2a_enabled:
            return None
        return a2a.Settings(self.a2a_public_url, self.a2a_push_hosts, self.http_settings(home))

    def to_text(self) -> str:
        values = {each.name: getattr(self, each.name) for each in fields(self)} | {
            "listen": self.listen or "off",
            "retention": exact_duration(self.retention) if self.retention else "forever",
            "http_listen": self.http_listen or "off",
            "recall_model": self.recall_model or "off",
            "guard_window": exact_duration(self.guard_window),
        }
        has_a2a = self.a2a_enabled or self.a2a_public_url or self.a2a_push_hosts
        return _TEMPLATE.format(
            **{
                key: json.dumps(each, ensure_ascii=False, default=str)
                for key, each in values.items()
            },
            quorum_line=f"quorum = {self.quorum}" if self.quorum else "# quorum = 2",
            # An unused [a2a] is commented out, so that a user who appends one makes no duplicate.
            unset="" if has_a2a else "# ",
        )


def parse_listen(text: str, default_port: int = FEDERATION_PORT) -> Address | None:
    return None if text.strip().lower() == "off" else Address.parse(text, default_port)


def check_quorum(quorum: int) -> int:
    if not 1 <= quorum <= limits.QUORUM:
        raise InvalidError(f"A quorum is a number of nodes, from 1 to {limits.QUORUM}.")
    return quorum


def _list_setting(parse: Callable[[tuple[str, ...]], object]) -> Setting:
    """A setting that is a list of strings, or one string with commas between the items."""

    def split_and_parse(value: str | list[object]) -> object:
        return parse(split_list([value] if isinstance(value, str) else map(str, value)))

    return Setting((list, str), "a list of texts in quotes", split_and_parse)


def _path(text: str) -> str:
    if "\0" in text:
        raise InvalidError("A path cannot hold NUL. Correct it.")
    return text.strip()


def _hosts(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Parses host names and patterns. A port is dropped, not refused: people often paste one."""
    hosts = []
    for text in texts:
        if not (match := re.fullmatch(r"([a-z0-9_*.-]+?)\.?(:[0-9]{1,5})?", text.lower())):
            raise InvalidError(
                f"{excerpt(text)} is not a host name. Give names such as node.example, or patterns"
                " such as *.example. Addresses are always allowed."
            )
        hosts.append(match[1])
    return tuple(hosts)


def _origins(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Web origins as a browser sends them: in lower case, with no slash and no default port."""
    origins = []
    for text in texts:
        origin = text.lower().removesuffix("/")
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
            raise InvalidError(
                f"{excerpt(text)} is not an origin. Give each in full and with no path, such as"
                " https://app.example."
            )
        origins.append(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin))
    return tuple(origins)


def _push_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    from meshnode.features.tasks.webhook_hosts import PushHosts  # slow: it imports asyncio

    PushHosts(entries)
    return entries


def _retention(text: str) -> float | None:
    if text.strip().lower() in ("forever", "off"):
        return None
    seconds = parse_duration(text)
    # A bare number could be meant as days, and erasing cannot be undone.
    if not text.strip()[-1].isalpha() or not 1 <= seconds <= limits.TTL_S:
        raise InvalidError('Give a time of 1s or more with its unit, such as "30d", or "forever".')
    return seconds


def _model(text: str) -> str | None:
    if not text.strip() or not text.isprintable():
        raise InvalidError('Give a model\'s name on the Hugging Face hub, a folder, or "off".')
    return None if text.strip().lower() == "off" else text.strip()


def _guard_limit(number: int) -> int:
    if not 1 <= number <= limits.BUDGET:
        raise InvalidError(
            f"Give a number from 1 to {limits.BUDGET:,}. To lift the limit, list the agent under"
            ' guard.exempt, or all of them as "*".'
        )
    return number


def _window(text: str) -> float:
    if not 1 <= (seconds := parse_duration(text)) <= limits.TTL_S:
        raise InvalidError('Give a time of 1s or more, such as "1h".')
    return seconds


def _agent_globs(globs: tuple[str, ...]) -> tuple[str, ...]:
    for glob in globs:
        check_agent_glob(glob)
    return globs


def _log_level(text: str) -> str:
    if text.strip().lower() not in LOG_LEVELS:
        raise InvalidError(f"{excerpt(text)} is no level. Use one of: {', '.join(LOG_LEVELS)}.")
    return text.strip().lower()


_SETTINGS = {
    "name": text_setting(lambda text: check_node_name(text.strip())),
    "listen": text_setting(parse_listen),
    "advertise": _list_setting(dialable),
    "quorum": integer_setting(check_quorum),
    "discovery": BOOLEAN_SETTING,
    "retention": text_setting(_retention),
    "log_level": text_setting(_log_level),
    "http.listen": text_setting(lambda text: parse_listen(text, HTTP_PORT)),
    "http.certificate": text_setting(_path),
    "http.key": text_setting(_path),
    "http.client_ca": text_setting(_path),
    "http.allow_plain": BOOLEAN_SETTING,
    "http.allowed_hosts": _list_setting(_hosts),
    "http.allowed_origins": _list_setting(_origins),
    "a2a.enabled": BOOLEAN_SETTING,
    "a2a.public_url": text_setting(a2a.parse_public_url),
    "a2a.push_hosts": _list_setting(_push_hosts),
    "hub.enabled": BOOLEAN_SETTING,
    "recall.model": text_setting(_model),
    "guard.turns": integer_setting(_guard_limit),
    "guard.window": text_setting(_window),
    "guard.depth": integer_setting(_guard_limit),
    "guard.exempt": _list_setting(_agent_globs),
}
_TABLES = {key.partition(".")[0] for key in _SETTINGS if "." in key}


def _dotted(document: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Each value with its full key, such as `http.listen`."""
    for key, value in document.items():
        if isinstance(value, dict) and (value or key.lower() in _TABLES):
            yield from ((f"{key}.{inner}".lower(), each) for inner, each in value.items())
        else:
            yield key.lower(), value


def _key_hint(key: str, _: object) -> str:
    table, _, last = key.rpartition(".")
    if table and last in _SETTINGS:
        return f"{last} belongs at the top of the file, above the first [table]."
    return did_you_mean(key, _SETTINGS) or did_you_mean(last, _SETTINGS)


_TEMPLATE = """\
# The settings of this meshnode. They are read when it starts.

# What people call this node. Its identity is its key, in node.key.
name = {name}

# Where peers connect, always over mutual TLS. With "off" this node only dials out.
listen = {listen}

# Where peers should dial, if not there: a host name, or a port that a router forwards.
advertise = {advertise}

# How many nodes, this one included, must have a message on disk before it counts as sent.
# Unless set, 2, or 1 while this node has no peer.
{quorum_line}

# Announce this node on the LAN by mDNS, and look there for peers that have moved.
discovery = {discovery}

# The text of mail is erased this long after it was acked, or expired. Or "forever".
retention = {retention}

# debug, info, warning or error. The log is node.log, in this folder.
log_level = {log_level}

[http]
# Where the REST API is served, or "off". Its keys come from `meshnode agents token`.
listen = {http_listen}

# PEM files, for HTTPS. A relative path starts in this folder.
certificate = {http_certificate}
key = {http_key}

# If set, every client must also show a certificate that this authority signed.
client_ca = {http_client_ca}

# Serve without a certificate even off loopback: on a private network, or behind a TLS proxy.
allow_plain = {http_allow_plain}

# Further names that clients reach this node by, such as "node.example" or "*.example".
allowed_hosts = {http_allowed_hosts}

# Web pages that may call it, such as "https://app.example".
allowed_origins = {http_allowed_origins}

[hub]
# Without the hub, listeners get no wakes and find their mail by polling.
enabled = {hub_enabled}

[recall]
# With the `semantic` extra, recall also finds memories by their meaning. This is the ONNX model
# that it uses: a name on the Hugging Face hub, which is downloaded once, a folder, or "off".
model = {recall_model}

[guard]
# Past either budget, mail is stored and readable but starts no turn. `meshnode status` says so.
# The turns that mail may start for one agent within the window.
turns = {guard_turns}
window = {guard_window}

# How many replies may follow each other in one conversation.
depth = {guard_depth}

# Agents without a budget, such as "ci:*".
exempt = {guard_exempt}

{unset}[a2a]
# The Agent2Agent protocol, on the HTTP door. It needs the `a2a` extra.
{unset}enabled = {a2a_enabled}

# Where clients reach that door, for the agent cards: https, or http on loopback.
{unset}public_url = {a2a_public_url}

# Where pushes may go, such as "hooks.example", "*.example", "127.0.0.1:8080" or "10.1.0.0/16".
{unset}push_hosts = {a2a_push_hosts}
"""
