"""The quorum as callers see it: its options, a write's receipt, and changing the default."""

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
from meshnode.replication.effects import Outcome
from meshnode.runtime.context import Document, NodeContext
from meshnode.trust.policy import Policy
from meshnode.wire.v1.api_pb2 import Receipt, Refusal

DEFAULT_TIMEOUT_S = 2.0
TWO_HOSTS = "With two hosts, every write misses its quorum while one is asleep or away."
ONE_DISK = (
    "A receipt then means one disk: if that disk is lost before the other host is back, so is the"
    " write."
)
"""The warning that goes with advice to lower the quorum to 1."""

_SETTING = re.compile(r"""^([ \t]*["']?quorum["']?[ \t]*=[ \t]*)[\w+]+""", re.I | re.M)
_COMMENTED_OUT = re.compile(r"^# (quorum = )\d+", re.M)


def check_quorum(quorum: int, timeout_ms: int) -> None:
    if quorum > limits.QUORUM:
        raise InvalidError(f"A quorum is a number of nodes, from 1 to {limits.QUORUM}.")
    if timeout_ms > limits.QUORUM_TIMEOUT_S * 1000:
        raise InvalidError(f"A write can wait {limits.QUORUM_TIMEOUT_S} s for its quorum, at most.")


def timeout_of(timeout_ms: int) -> float:
    return timeout_ms / 1000 or DEFAULT_TIMEOUT_S


def receipt_of(context: NodeContext, id_: bytes, duplicate: bool, outcome: Outcome) -> Receipt:
    receipt = Receipt()
    receipt.id, receipt.duplicate = id_, duplicate
    receipt.acks, receipt.needed = outcome.acks, outcome.needed
    if outcome.met:
        receipt.quorum_met = True
    else:
        receipt.reason = outcome.reason + _advice_for_two_hosts(context, outcome)
    for peer, reason in outcome.refusals.items():
        receipt.refused_by.append(Refusal(node=context.policy.name_of(peer), reason=reason))
    return receipt


def _advice_for_two_hosts(context: NodeContext, outcome: Outcome) -> str:
    """Advice for a write that missed the default quorum because the only other replica is away."""
    if (outcome.acks, outcome.needed) != (1, 2) or outcome.refusals:
        return ""
    if not (depends_on_one_peer(context) and context.policy.members[context.me].current):
        return ""
    return (
        f". {TWO_HOSTS} If that is usual, this node's operator can run"
        f" `{context.home.command('quorum 1')}`. {ONE_DISK}"
    )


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
    """Sets the quorum, or unsets it for 0. The file changes first, so a restart keeps it."""
    home = context.home
    check_quorum(quorum, 0)
    try:
        _save_quorum(home, quorum)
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


def config_has_changed(home: Home) -> bool:
    """Whether config.toml changed since the node read it, which the API socket's mtime records."""
    with suppress(FileNotFoundError):
        return home.api_socket.stat().st_mtime < home.config.stat().st_mtime
    return False


def _save_quorum(home: Home, quorum: int) -> None:
    path, had_unread = home.config.resolve(), config_has_changed(home)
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
    others = _settings_in(text)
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
            if _settings_in(edited) == wanted:
                return edited
    raise InvalidError("its `quorum` line could not be changed. Write it as: quorum = 2")


def _settings_in(text: str) -> Document:
    return {key.lower(): value for key, value in tomllib.loads(text).items()}
