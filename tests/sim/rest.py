"""The promises that hold in the end: once faults have healed and the mesh has come to rest."""

from collections import defaultdict

from meshnode.features.registry import REGISTRY
from meshnode.model.entries import SALT_BYTES, content_digest
from meshnode.model.names import origin_of
from meshnode.record.repair.verify import view_faults
from meshnode.record.sqlite.database import LOW_BITS
from meshnode.replication.effects import Outcome
from meshnode.wire.v1.log_pb2 import KIND_MEMORY_DELETE, KIND_MESSAGE, Mail
from tests.sim.promises import BrokenPromiseError, require
from tests.sim.records import entries_on, forks_on, image_of, messages_on, views_on

SETTLE_S = 35.0
IDLE_S = 65.0
"""Longer than the longest backoff."""
IDLE_BYTES = 2000
IDLE_STATUS_BYTES = 800
"""For each node, since a relay passes on the status of others."""


def check(mesh, members):
    for node in members:
        damaged = node.disk.rows("SELECT part FROM damaged")
        require(not damaged, "durable", f"{node.name} has not mended its {damaged}")
        is_behind = node.process.catch_up.is_under_way
        require(not is_behind, "woken", f"{node.name} never ends its catch-up")
        faults = view_faults(node.disk.db, REGISTRY.tables)
        require(not faults, "convergent", f"verify finds on {node.name}: {faults}")
    revoked = {key for key, each in members[0].policy.members.items() if each.revoked}
    forks = _check_logs(members, revoked)
    stored = {node: entries_on(node.disk) for node in members}
    _check_views(mesh, stored, forks)
    _check_writes(mesh, stored, forks, revoked)
    for node in members:
        sql = f"""SELECT m.id FROM messages m JOIN inboxes i ON i.id = key >> {LOW_BITS}
                  JOIN agents USING (agent) WHERE stage = 0 AND origin = ?"""
        unread = {id_ for (id_,) in node.disk.rows(sql, (node.key,))}
        unwoken = unread & mesh.checker.histories[node.disk].owed
        require(not unwoken, "woken", f"{node.name} never woke for {_short(unwoken)}")


def check_quiet(mesh):
    """Once its backoffs have run out, an idle mesh sends signs of life and nothing else."""
    mesh.run(SETTLE_S)
    before = {pair: (len(path.frames), path.sent_bytes) for pair, path in mesh.paths.items()}
    mesh.run(IDLE_S)
    for (one, other), path in mesh.paths.items():
        frames, size = before.get((one, other), (0, 0))
        kinds = {frame.WhichOneof("type") for frame in path.frames[frames:]} - {"ping", "gossip"}
        require(not kinds, "quiet", f"{one.name} keeps sending {sorted(kinds)} to {other.name}")
        size, allowed = path.sent_bytes - size, IDLE_BYTES + IDLE_STATUS_BYTES * len(mesh.nodes)
        require(size <= allowed, "quiet", f"{one.name} sends {size} bytes to {other.name}")


def check_rebuilt(node):
    """Leaves the node stopped."""
    policy, live = node.policy, views_on(node.disk)
    node.crash()
    require(node.rebuild() == policy, "convergent", f"a rebuild changes {node.name}'s policy")
    for name, view in views_on(node.disk).items():
        differing = view ^ live[name]
        require(not differing, "convergent", f"a rebuild changes {node.name}'s {name}: {differing}")


def check_erased(mesh, node):
    """After a pass of retention, no row of the store holds the text of what has been erased."""
    mesh.checker.memory.check_expired(node)
    settled = node.disk.rows("SELECT 1 FROM messages WHERE stage >= 2 AND settled_at_ms <= ?", (
        node.process.clock.wall() * 1000 - 100,
    ))  # fmt: skip
    require(not settled, "deleted stays deleted", f"{node.name} keeps mail that is due")
    erased = {id_ for id_, _ in mesh.checker.histories[node.disk].erased}
    erased -= {id_ for (id_,) in node.disk.rows("SELECT id FROM messages")}
    forks = forks_on(node.disk)
    # A copy that policy holds is not this node's mail, and retention leaves it alone.
    held = [e.body for e in entries_on(node.disk) if e.held and e.body and e.log not in forks]
    image = image_of(node.disk)
    for receipt in mesh.checker.receipts:
        if receipt.header.kind == KIND_MESSAGE and receipt.id in erased:
            text = Mail.FromString(receipt.body[SALT_BYTES:]).payload.encode()
            gone = text not in image or any(text in body for body in held)
            gone = gone or not _was_erased(mesh, node, receipt)
            require(gone, "deleted stays deleted", f"{node.name} still has the text {text!r}")


def _was_erased(mesh, node, receipt):
    content = content_digest(receipt.body)
    return (receipt.id, content) in mesh.checker.histories[node.disk].erased


def _check_logs(members, revoked):
    """Every log has one head, or a fork that all know. Returns those forks."""

    def described(node):
        forks = forks_on(node.disk)
        logs = node.process.replica.state.logs.values()
        heads = {log: head for each in logs for log, head in each.items()}
        for log, at in forks.items():
            heads[log] = ("forked", at, heads[log].position >= at - 1 if log in heads else at == 1)
        return {(log, head) for log, head in heads.items() if origin_of(log) not in revoked}

    _require_same(members, described, "logs")
    return {log: at for node in members for log, at in forks_on(node.disk).items()}


def _check_views(mesh, stored, forks):
    members, written = list(stored), mesh.checker.written()
    # Each node erases in its own time.
    ids, agents, lone = set(mesh.checker.erased), set(), defaultdict(set)
    for node, entries in stored.items():
        for entry in entries:
            if not entry.held and _is_own_choice(node, entry, forks, members):
                header = written[origin_of(entry.log), entry.header].header
                ids.update((header.object_id, *header.acked_ids))
                agents.add(header.sender)
                lone[node].add(entry.key)

    def mail(node):
        return {row for row in messages_on(node.disk) if row[0] not in ids}

    def registered(node):
        sql = "SELECT agent, origin, public_key FROM agents"
        return {row for row in node.disk.rows(sql) if row[0] not in agents}

    _require_same(members, mail, "mail")
    _require_same(members, registered, "agents")
    _check_memories(mesh.checker, stored, ids, lone)


def _check_memories(checker, stored, disputed, lone):
    """`lone` has the entries that each node may be alone in admitting, `disputed` their ids."""
    members, memory, written = list(stored), checker.memory, checker.written()
    deleted = set()
    for node, entries in stored.items():
        # A delete that the node still admits is not issued again.
        apart = (written[origin_of(e.log), e.header].header for e in entries if e.key in lone[node])
        deleted |= memory.deleted_on(node) - {
            header.object_id for header in apart if header.kind == KIND_MEMORY_DELETE
        }
    for node in members:
        kept = deleted - memory.deleted_on(node)
        require(not kept, "deleted stays deleted", f"{node.name} never deletes {_short(kept)}")
    passed = disputed | deleted

    def current(node):
        return {row for row in memory.current_on(node).items() if row[0] not in passed}

    def shown(node):
        listed = node.memories().items()
        return {(i, each) for i, each in listed if i not in passed and i not in memory.expired}

    _require_same(members, current, "current versions")
    _require_same(members, shown, "memories")


def _is_own_choice(node, entry, forks, members):
    """An entry that a node may show though its peers do not."""
    origin = origin_of(entry.log)
    if entry.position >= forks.get(entry.log, entry.position + 1):
        # Each operator's own cut names a branch, so the policies differ.
        return origin in node.disk.local.enrolments
    # A cut whose last entries were on lost disks alone: it takes nothing back, and proves nothing.
    terms = node.policy.members[origin].terms
    cuts = [term.cut[entry.log] for term in terms if term.cut and entry.log in term.cut]
    return node.policy.members[origin].revoked and any(
        entry.position <= cut.position
        and not any(
            each.disk.rows("SELECT 1 FROM seals WHERE hash = ?", (cut.hash,)) for each in members
        )
        for cut in cuts
    )


def _check_writes(mesh, stored, forks, revoked):
    """A write that was reported as stored is on every node, unless all its copies were lost."""
    by_key = {node.key: node for node in stored}
    shown = {
        node: {(e.header, e.body) for e in entries if not e.held}
        for node, entries in stored.items()
    }
    for receipt in mesh.checker.receipts:
        if not isinstance(receipt.outcome, Outcome) or receipt.node.key in revoked:
            continue
        raw, erased = receipt.header.SerializeToString(), mesh.checker.is_erased(receipt.header)
        holders = [
            node
            for node, disk in receipt.holders
            if node in stored
            and node.disk is disk
            and not any(injury.header == raw for injury in disk.injuries)
        ]
        if forks and holders and _is_past_fork(raw, holders, stored, forks):
            # Only its origin can append it again, from a body on its own disk or a linked peer's.
            origin = None if erased else by_key.get(receipt.node.key)
            holders = [
                n for n in holders if origin and (n is origin or n in mesh.neighbours(origin))
            ]
        bodies = [receipt.body or None, *[None] * erased]
        for node in stored if holders else ():
            require(
                any((raw, body) in shown[node] for body in bodies),
                "durable",
                f"{node.name} lacks {receipt.id.hex()[:6]}, which {receipt.node.name} wrote in"
                f" {receipt.header.namespace} and {holders[0].name} stored",
            )


def _is_past_fork(raw, holders, stored, forks):
    copies = [entry for node in holders for entry in stored[node] if entry.header == raw]
    return all(entry.position >= forks.get(entry.log, entry.position + 1) for entry in copies)


def _require_same(members, view_of, what):
    first, *others = members
    expected = view_of(first)
    for node in others:
        if (view := view_of(node)) != expected:
            ours, theirs = _short(expected - view), _short(view - expected)
            sides = f"Only {first.name}: {ours}. Only {node.name}: {theirs}."
            raise BrokenPromiseError("convergent", f"the {what} differ. {sides}")


def _short(value):
    if isinstance(value, bytes):
        return f"{value[:2].hex()}/{value[-2:].hex()}" if len(value) == 48 else value[:3].hex()
    if isinstance(value, set):
        return ", ".join(sorted(map(_short, value))[:5]) or "nothing"
    return f"({' '.join(map(_short, value))})" if isinstance(value, tuple) else str(value)
