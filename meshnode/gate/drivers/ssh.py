"""Four nodes on hosts reached by ssh, listed in an inventory: TOML, or Terraform's JSON output."""

import ipaddress
import json
import os
import re
import shutil
import tomllib
from pathlib import Path
from typing import Any

from meshnode.gate.connection import HOST_SUBCOMMAND
from meshnode.gate.drivers.driver import NODES, Driver, Site
from meshnode.model import limits
from meshnode.model.addresses import FEDERATION_PORT, Address
from meshnode.model.errors import InvalidError, MeshnodeError, excerpt
from meshnode.model.toml_files import did_you_mean

_FILE_BYTES = limits.MIB
_TEXT_KEYS = ("name", "address", "ssh_host", "user", "command", "identity_file", "known_hosts_file")
_PORT_KEYS = ("port", "ssh_port")
_SAFE_NAME = re.compile(r"[\w.:@][\w.:@-]*")
"""A user or host name that ssh cannot take for an option."""
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "ForwardAgent=no")


class SshDriver(Driver):
    name = "ssh"
    advice = (
        "Check that `ssh HOST meshnode --version` works without a question: the host's key must be"
        " known, and meshnode on the PATH there, or named by `command` in the inventory."
    )

    def __init__(self, sites: list[Site]) -> None:
        if not shutil.which("ssh"):
            raise MeshnodeError("ssh is not installed. Install OpenSSH's client.")
        self._sites = sites

    async def open(self) -> list[Site]:
        return self._sites

    async def close(self) -> None:
        """There is nothing to free: each host cleans itself when its connection closes."""


def read_inventory(path: Path) -> list[Site]:
    """Returns the first four hosts. Relative paths in the file start at the file's folder."""
    try:
        with path.open("rb") as file:
            data = file.read(_FILE_BYTES + 1)
        if len(data) > _FILE_BYTES:
            raise InvalidError("it is larger than 1 MiB, so it cannot be an inventory.")
        return _sites(_host_tables(data.decode("utf-8-sig")), path.absolute().parent)
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as fault:
        raise InvalidError(
            f"{path} cannot be read: {fault}. Give TOML with a [[hosts]] table for each host, or"
            " what `terraform output -json` prints."
        ) from None
    except InvalidError as fault:
        raise InvalidError(f"{path}: {fault}") from None


def _host_tables(text: str) -> list[object]:
    found: Any = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    for wrapper in ("inventory", "value", "hosts"):
        if isinstance(found, dict):
            found = _lower_keys(found).get(wrapper, found)
    if not isinstance(found, list):
        raise InvalidError(
            "it lists no hosts. Give a [[hosts]] table for each, or Terraform's output after"
            " `terraform apply`."
        )
    if len(found) < NODES:
        raise InvalidError(f"the gate needs {NODES} hosts, and it lists {len(found)}. Add more.")
    return found[:NODES]


def _sites(listed: list[object], folder: Path) -> list[Site]:
    sites: list[Site] = []
    for number, entry in enumerate(listed, 1):
        try:
            site = _site(_settings(entry), folder)
            if any(site.address.host == other.address.host for other in sites):
                raise InvalidError("an earlier host has that address. Give each its own.")
        except InvalidError as fault:
            raise InvalidError(f"host {number}: {fault}") from None
        sites.append(site)
    return sites


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.strip().lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InvalidError("a key is set twice, in different letter case. Remove one.")
    return lowered


def _settings(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InvalidError('it should be a table with at least address = "IP".')
    settings = {key: value for key, value in _lower_keys(entry).items() if value is not None}
    for key, value in settings.items():
        if key in _TEXT_KEYS:
            if not isinstance(value, str) or not value.strip().isprintable():
                raise InvalidError(f"{key} should be one line of text in quotes.")
            settings[key] = value.strip()
        elif key not in _PORT_KEYS:
            keys = (*_TEXT_KEYS, *_PORT_KEYS)
            hint = did_you_mean(key, keys) or f"The keys are: {', '.join(keys)}."
            raise InvalidError(f"unknown key {excerpt(key)}. {hint}")
        elif type(value) is not int or not 0 < value < 65536:
            raise InvalidError(f"{key} should be a number from 1 to 65535, without quotes.")
    return settings


def _site(settings: dict[str, Any], folder: Path) -> Site:
    try:
        ip = str(ipaddress.ip_address(settings.get("address", "")))
    except ValueError:
        raise InvalidError(
            "address should be the IP address at which the other hosts reach it, with no port."
        ) from None
    for key in ("ssh_host", "user"):
        if settings.get(key) and not _SAFE_NAME.fullmatch(settings[key]):
            raise InvalidError(f"{key} {excerpt(settings[key])} is not a name. Correct it.")
    ssh_host = settings.get("ssh_host") or ip
    flags = (word for option in _ssh_options(settings, folder) for word in ("-o", option))
    program = settings.get("command") or "meshnode"
    command = ("ssh", "-T", *flags, "--", ssh_host, program, *HOST_SUBCOMMAND)
    address = Address(ip, settings.get("port", FEDERATION_PORT))
    return Site(settings.get("name") or ssh_host, command, address, address)


def _ssh_options(settings: dict[str, Any], folder: Path) -> list[str]:
    options = list(_SSH_OPTIONS)
    if user := settings.get("user"):
        options.append(f"User={user}")
    if port := settings.get("ssh_port"):
        options.append(f"Port={port}")
    if identity := settings.get("identity_file"):
        options += [f"IdentityFile={_quoted_path(folder, identity)}", "IdentitiesOnly=yes"]
    if known_hosts := settings.get("known_hosts_file"):
        options.append(f"UserKnownHostsFile={_quoted_path(folder, known_hosts)}")
    return options


def _quoted_path(folder: Path, given: str) -> str:
    """Quotes a path for an ssh option, where spaces would split it and % would be expanded."""
    path = str(folder / os.path.expanduser(given))  # noqa: PTH111
    escaped = path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
