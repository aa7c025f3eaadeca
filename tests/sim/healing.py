"""Ends every fault, does what an operator would, and waits for the mesh to come to rest."""

from meshnode.features.mail.catch_up import STALL_S
from meshnode.wire.v1.log_pb2 import Header
from tests.sim import rest
from tests.sim.disk import Disk
from tests.sim.promises import BrokenPromiseError, require
from tests.sim.records import entries_on, forks_on

_WAITS_S = (0.4, 0.4, 0.4, 1, 1, 2, 4, 8, 8, 16, 32, 64, 64, STALL_S, 2, 8)
"""Together, several times the longest backoff. The longest outlasts a claim of lost entries."""


def heal(shape, faults):
    """Returns the members. Only links that carried a lie are broken, so a stalled one shows."""
    mesh = shape.mesh
    for clone in faults.clones:
        faults.retire(clone)
    for pair in faults.lied_on:
        mesh.snap(*pair)
    mesh.heal()
    for node in mesh:
        node.skew_s = 0.0
        node.process.chores.expire()
        if node.disk.injuries:
            node.verify()
    mesh.run(0.02)
    shape.widen()
    failure = None
    for wait_s in _WAITS_S:
        mesh.run(wait_s)
        if wait_s == STALL_S:
            _remove_lost_peers(shape)
        members = shape.widen()
        if not members or any(_replace_if_beyond_repair(n, members, faults) for n in members):
            continue
        if any(node.process.writer.unsynced for node in members):
            mesh.run(0.06)
        try:
            rest.check(mesh, members)
        except BrokenPromiseError as broken:
            failure = broken
        else:
            return members
    raise failure or BrokenPromiseError("convergent", "the membership never settles")


def _replace_if_beyond_repair(node, members, faults):
    """Damage that no peer has a copy for must be kept as it is. The operator then starts afresh."""
    damaged = dict(node.disk.rows("SELECT entry, bytes FROM damaged"))
    for injury in node.disk.injuries:
        is_damaged = injury.key in damaged
        if (
            not _has_donor(node, injury, members)
            if is_damaged
            else _has_lost_body(node, injury, members)
        ):
            kept = not is_damaged or injury.part not in ("header", "body") or damaged[injury.key]
            require(kept, "durable", f"{node.name} threw away its only copy")
            node.mesh.world.effects["damage beyond repair"] += 1
            faults.replace_disk(node, Disk(node.disk.local))
            node.start()
            return True
    return False


def _has_lost_body(node, injury, members):
    """A lost row got its header back, and then the last copy of its body was lost too."""
    if injury.part != "entry row" or not injury.body:
        return False
    is_missing = node.disk.rows("SELECT 1 FROM missing WHERE entry = ?", (injury.key,))
    bodies = (entry.body for peer in members for entry in entries_on(peer.disk))
    return bool(is_missing) and injury.body not in bodies


def _remove_lost_peers(shape):
    """As the alert of a catch-up advises. `widen` then has their logs admitted again."""
    for node in shape.mesh:
        for peer in shape.everyone:
            if (
                peer.disk.retired
                and node.process.catch_up.is_under_way
                and peer.key in node.policy.peers
            ):
                shape.change_scope(node, peer, None)
    shape.mesh.run(2)


def _has_donor(node, injury, members):
    entry = next(entry for entry in entries_on(node.disk) if entry.key == injury.key)
    if injury.part == "body" and entry.held:
        return False  # a held body is not asked for
    # A log is relayed only as far as it counts, so past that only a linked peer can help.
    ended = entry.log in forks_on(node.disk) or not node.policy.members[entry.log[:32]].current
    # Nor does a body pass through a node that has erased it.
    ended |= injury.part == "body" and node.mesh.checker.is_erased(Header.FromString(injury.header))
    for peer in members:
        if peer is node or (ended and peer not in node.mesh.neighbours(node)):
            continue
        copy = [e for e in entries_on(peer.disk) if e.log == entry.log][entry.position - 1 :]
        if injury.part == "body":
            if copy and copy[0].body == injury.body and not copy[0].held:
                return True
        elif tuple(each.header for each in copy[: len(injury.run)]) == injury.run:
            return True
    return False
