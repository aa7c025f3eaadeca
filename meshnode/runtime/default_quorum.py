"""Changing the default quorum, and the advice on it for a mesh of two hosts."""

import os
import re
import tomllib
from contextlib import suppress

from meshnode.api.mesh import QuorumSet
from meshnode.model import limits
from meshnode.model.errors import InvalidError, StorageError
from meshnode.model.globs import matches_namespace
from meshnode.model.home import Home, write_private
from meshnode.model.names import NodeKey, inbox_of
from meshnode.model.text import counted
from meshnode.model.toml_files import faults_explained, read_text
from meshnode.runtime.context import Document, NodeContext
from meshnode.trust.policy import Policy

TWO_HOSTS = "With two hosts, every write misses its quorum while one is asleep or away."
ONE_DISK = (
    "A receipt then means one disk: if that disk is lost before the other host is back, so is the"
    " write."
)
"""The warning that goes with advice to lower the quorum to 1."""

_SETTING = re.compile(r"""^([ \t]*["']?quorum["']?[ \t]*=[ \t]*)[\w+]+""", re.I | re.M)
_COMMENTED_OUT = re.compile(r"^# (quorum = )\d+", re.M)


def permanent_replicas(policy: Policy) -> list[NodeKey]:
    """The peers that are not ephemeral, and keep a copy of all mail."""
    return [
        peer
        for peer, term in policy.peers.items()
        if matches_namespace(term.scope.read, inbox_of("*"))
        and not policy.members[peer].ephemeral_s
    ]


def depends_on_one_peer(context: NodeContext) -> bool:
    """Whether writes miss the default quorum whenever the mesh's only other replica is away."""
    return context.default_quorum == 2 and len(permanent_replicas(context.policy)) == 1


def set_default_quorum(context: NodeContext, quorum: int) -> QuorumSet:
    """0 removes the setting. The file changes first, so that a restart cannot undo the change."""
    home = context.home
    if quorum > limits.QUORUM:
        raise InvalidError(f"A quorum is a number of nodes, from 1 to {limits.QUORUM}.")
    try:
        _save(home, quorum)
    except OSError as fault:
        raise StorageError(
            f"The quorum was not changed, because {home.config} could not be: {fault}. Check that"
            " it is there, its permissions and the disk's space."
        ) from None
    context.quorum = quorum or None
    warnings, peers = [], len(context.policy.peers)
    if quorum > 1 + peers:
        warnings.append(f"This node has {counted(peers, 'peer')}, so every write will miss it.")
    return {"quorum": context.default_quorum, "warnings": warnings}


def has_unread_settings(home: Home) -> bool:
    """Whether config.toml changed after the node read it. The API socket's mtime has that time."""
    with suppress(FileNotFoundError):
        return home.api_socket.stat().st_mtime < home.config.stat().st_mtime
    return False


def _save(home: Home, quorum: int) -> None:
    path, had_unread = home.config.resolve(), has_unread_settings(home)
    with faults_explained(home.config):
        edited = _with_quorum(read_text(path), quorum)
    original, mode = path.read_bytes(), path.stat().st_mode & 0o777
    if b"\r\n" in original:
        edited = edited.replace("\n", "\r\n")
    write_private(path, edited.encode(), replace=True)
    path.chmod(mode)
    if not had_unread:
        with suppress(FileNotFoundError):
            os.utime(home.api_socket)


def _with_quorum(text: str, quorum: int) -> str:
    """Changes one line, or adds one at the top, and keeps every comment."""
    others = _lowered(text)
    others.pop("quorum", None)
    if quorum:
        value = rf"\g<1>{quorum}"
        wanted = {**others, "quorum": quorum}
        edits = [_SETTING.sub(value, text, 1), _COMMENTED_OUT.sub(value, text, 1)]
        edits.append(f"quorum = {quorum}\n{text}")
    else:
        wanted, edits = others, [_SETTING.sub("# quorum = 2", text, 1)]
    for edited in edits:
        with suppress(tomllib.TOMLDecodeError):
            if _lowered(edited) == wanted:
                return edited
    raise InvalidError("its `quorum` line could not be changed. Write it as: quorum = 2")


def _lowered(text: str) -> Document:
    return {key.lower(): value for key, value in tomllib.loads(text).items()}
