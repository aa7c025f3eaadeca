"""Checks of the mesh: each peer's link, the quorum, clocks, replication and admins."""

from meshnode.features.status.service import SKEW_ALERT_S
from meshnode.federation.channels import REFUSES_US
from meshnode.model.addresses import dialable
from meshnode.model.globs import matches_namespace
from meshnode.model.names import inbox_of
from meshnode.model.text import counted, listed
from meshnode.model.times import rough_duration
from meshnode.node.doctor.context import CheckContext, Reports, unique_name
from meshnode.node.doctor.findings import (
    Finding,
    Findings,
    count_entries,
    fail,
    ok,
    shell,
    skipped,
    warn,
)
from meshnode.runtime.context import Document
from meshnode.runtime.quorum import ONE_DISK, TWO_HOSTS
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey
from meshnode.trust.scope import EVERYTHING

BACKLOG = 1000
"""A lag of fewer entries than this is normal between busy nodes."""


def check_peers(context: CheckContext) -> Findings:
    reports = context.reports(live=True)
    for peer in reports.peers:
        yield _finding_for_peer(context, peer)
    if not reports.peers:
        yield ok("This node has no peers, so its disk holds the only copy of its mail.")
    if context.peer_access().strangers:
        enroll = "peer enroll peer.card --senders '*' --namespaces '**'"
        yield warn(
            "Something keeps dialling this node, and fails its TLS handshake: a node that trusts"
            " this one but is not enrolled here, a former peer, or another program.",
            "`meshnode doctor` on such a node says so. To enrol it, run `meshnode peer card >"
            " peer.card` there, copy that file here, and run this. It grants everything, unless you"
            " narrow it:",
            context.home.command(enroll),
        )


def check_quorum(context: CheckContext) -> Findings:
    reports = context.reports(live=True)
    quorum, linked = reports.status["quorum"], reports.linked
    needs = f"A write needs {counted(quorum, 'node')}, this one included,"
    full = [peer for peer in reports.peers if matches_namespace(peer["read"], inbox_of("*"))]
    replicas = [peer for peer in full if peer["connected"]]
    permanent = [peer["name"] for peer in full if not peer["ephemeral_s"]]
    is_pair, lower = quorum == 2 and len(permanent) == 1, context.home.command("quorum 1")
    is_refused = reports.is_excluded or any(REFUSES_US in (p["problem"] or "") for p in full)
    has_links = f"{needs} and it is linked with {counted(len(linked), 'peer')}."
    if quorum > 1 + len(reports.peers):
        yield fail(
            f"{needs} but this node has {counted(len(reports.peers), 'peer')}.",
            f"Lower it with `{context.home.command('quorum default')}`, or invite another host:",
            context.home.command("peer invite"),
        )
    elif is_pair and not replicas and not is_refused:
        level = warn if linked else fail  # a linked peer of narrow scope counts for some writes
        yield level(
            f"{has_links} {TWO_HOSTS} Writes are kept, and reach {permanent[0]} when it is back.",
            f"Bring {permanent[0]} back or, if it is often away, accept one copy. {ONE_DISK} Run"
            " this here, and later on the other host:",
            lower,
        )
    elif quorum > 1 + len(linked):
        away = listed(peer["name"] for peer in reports.peers if not peer["connected"])
        yield fail(
            f"{has_links} Writes are kept, but miss their quorum.",
            f"Link {quorum - 1 - len(linked)} more of {away}: see the peers findings. A relayed"
            " peer does not count.",
        )
    elif quorum > 1 + len(replicas):
        narrow = next(peer for peer in linked if peer not in replicas)
        read = ",".join([*narrow["read"], inbox_of("*")])
        yield warn(
            f"{needs} but only {len(replicas)} of its linked peers may read every inbox. Mail that"
            " too few may read misses its quorum.",
            f"Bring up a full replica, or let {narrow['name']} keep a copy of all mail:",
            context.home.command(shell("peer", "allow", narrow["name"], "--read", read)),
        )
    elif quorum == 1 and len(permanent) > 1:
        yield warn(
            f"The quorum was lowered to 1, so a receipt means one disk, though {listed(permanent)}"
            " keep a copy of all mail.",
            "With three full replicas, two copies can be had while one host is away. Run this here,"
            " and on each other host where it was lowered:",
            context.home.command("quorum default"),
        )
    elif quorum == 1 and reports.peers:
        yield ok(f"{has_links} The quorum was lowered to 1, so a receipt means one disk.")
    elif is_pair:
        yield ok(f"{has_links} {TWO_HOSTS} If one often is, see `meshnode quorum --help`.")
    else:
        yield ok(has_links)


def check_clock(context: CheckContext) -> Findings:
    reports = context.reports(live=True)
    heard = [peer for peer in reports.peers if peer["clock_offset_ms"] is not None]
    offsets_s = {peer["name"]: peer["clock_offset_ms"] / 1000 for peer in heard}
    skewed = {name: each for name, each in offsets_s.items() if abs(each) > SKEW_ALERT_S}
    for name, offset_s in skewed.items():
        # If another peer agrees with this node, the fault is probably in this peer's clock.
        suspect = name if len(skewed) < len(offsets_s) else f"this host and on {name}"
        yield warn(
            f"The clock of {name} is {rough_duration(abs(offset_s))}"
            f" {'ahead of' if offset_s > 0 else 'behind'} this node's. Mail is delivered, but"
            " times and ttls are off.",
            f"Turn on time synchronisation on {suspect}. With systemd:",
            "sudo timedatectl set-ntp true",
        )
    if not offsets_s:
        yield skipped("No peer is linked, so there is no clock to compare.", "Link a peer.")
    elif not skewed:
        widest_s = max(map(abs, offsets_s.values()))
        yield ok(f"Every linked peer's clock is within {widest_s:.3f} s of this node's.")


def check_replication(context: CheckContext) -> Findings:
    """If the test message met its quorum, a few unreplicated writes are taken to be in flight."""
    reports = context.reports(live=True)
    status, watch = reports.status, context.home.command("status")
    unreplicated, to_catch_up = status["unreplicated"], status["to_catch_up"]
    findings = []
    quorum_met = context.delivery and context.delivery.receipt.quorum_met
    if unreplicated > (BACKLOG if quorum_met else 0):
        findings.append(_unreplicated(reports, watch))
    if status["quorum"] == 1 and reports.peers and not reports.linked:
        detail = "No peer is linked and the quorum is 1, so new writes are on this disk only."
        findings.append(warn(detail, "They are copied as soon as a peer is back. Watch:", watch))
    if to_catch_up > BACKLOG:
        detail = f"This node is {count_entries(to_catch_up)} behind its peers."
        findings.append(warn(detail, "If that does not fall, see the disk finding. Watch:", watch))
    for peer in reports.linked:
        if (peer["lag"] or 0) > BACKLOG:
            advice = f"If that does not fall, look at its disk and load. On {peer['name']}:"
            detail = f"{peer['name']} is {count_entries(peer['lag'])} behind."
            findings.append(warn(detail, advice, "meshnode doctor"))
    yield from findings or [ok("No write waits for its copies, and no linked peer is far behind.")]


def _unreplicated(reports: Reports, watch: str) -> Finding:
    count = count_entries(reports.status["unreplicated"])
    return warn(
        f"Unreplicated: {count} written here, which too few peers are known to have.",
        "Do not resend, and keep this node's store. They replicate by themselves once enough peers"
        " are linked and can write. Watch:",
        watch,
    )


def _finding_for_peer(context: CheckContext, peer: Document) -> Finding:
    name, problem = peer["name"], peer["problem"]
    if peer["connected"]:
        round_trip = peer["round_trip_ms"]
        return ok(f"{name} is linked" + (f", {round_trip:.1f} ms away." if round_trip else "."))
    if REFUSES_US in problem:
        return _refused_by(context, peer)
    if peer["via"] and not peer["addresses"] and not context.reports().status["addresses"]:
        return ok(
            f"{name} is relayed by {peer['via']}, as neither it nor this node listens. It does not"
            " count for the quorum."
        )
    if peer["via"]:
        return warn(
            f"{name} is only relayed, by {peer['via']}, so it does not count for the quorum."
            f" Direct: {problem}.",
            "Open the port of either node to the other, or correct `advertise` in its config.toml."
            f" To see the other direction, run on {name}:",
            "meshnode doctor",
        )
    seen = (
        f"It was last seen at {peer['last_seen']}." if peer["last_seen"] else "It was never seen."
    )
    unknown = "" if peer["addresses"] else " It may also not have enrolled this node."
    return warn(
        f"{name} is unreachable: {problem}. {seen}{unknown}",
        "If the host is gone for good, end its trust with `peer remove`. If it is up, and this"
        f" finds nothing, look at the network and its firewall. On {name}:",
        "meshnode doctor",
    )


def _refused_by(context: CheckContext, peer: Document) -> Finding:
    status, name = context.reports().status, peer["name"]
    detail = f"Trust is one way: {name} answers, but has not enrolled this node, or has removed it."
    if peer["trusted_by"] == "grant":
        return fail(
            detail,
            f"If {name} has just returned, it learns of this node from any member that it knows. If"
            f" this node was removed, it needs a new invite. On {name}, look for"
            f" {unique_name(status)} in:",
            "meshnode peer list",
        )
    key = SigningKey.load(context.home.node_key)
    card = Card.issue(key, status["name"], dialable(status["addresses"])).to_text()
    namespaces = ",".join(peer["namespaces"])
    return fail(
        detail,
        f"On {name}, run this. Unless you narrow it, this node may then act as any agent there,"
        " and read every inbox:",
        shell("meshnode", "peer", "enroll", card, "--senders", "*", "--namespaces", namespaces),
    )


def check_admins(context: CheckContext) -> Findings:
    """Checks that the mesh could still invite and revoke after losing one host."""
    reports = context.reports()
    me, peers = reports.status, reports.peers
    admins = [node for node in (me, *peers) if node["role"] in ("admin", "root")]
    roots = [node for node in admins if node["role"] == "root"]
    if me in roots and not any(peer["trusted_by"] == "grant" for peer in peers):
        yield ok("No peer came by an invite, so this node depends on no other's authority.")
        return
    permanent = (peer for peer in peers if not peer["ephemeral_s"])
    # The order is the same on every host, so that they all suggest the same candidate.
    members = sorted((me, *permanent), key=lambda node: (_is_unreachable(node), node["name"]))
    candidate = next(filter(_could_be_admin, members), None)
    if not roots:
        candidate = min(
            members, key=lambda n: (not n["addresses"], _is_unreachable(n), n["role"] != "admin")
        )
        yield warn(
            "The mesh has no root, so nobody can make or revoke an admin"
            + ("." if admins else ", and nobody can invite or revoke a member."),
            f"Choose one, such as {candidate['name']}. It can then grant anything, and cannot be"
            " revoked. Run this on every host, that one included:",
            shell("meshnode", "peer", "allow", unique_name(candidate), "--admin", "--local"),
        )
    elif len(admins) == 1:
        lone = roots[0]["name"]
        detail = f"{lone} is the only admin. If it is lost, nobody can invite or revoke a member."
        if candidate is None:
            invite = context.home.command("peer invite --admin")
            yield warn(
                detail, "Invite a lasting host that listens, and that you trust as much:", invite
            )
            return
        words = shell("peer", "allow", unique_name(candidate), "--admin")
        yield warn(
            detail,
            f"Make a second one, of a host that you trust as much, such as {candidate['name']}."
            + (" Run:" if me in roots else f" On {lone}, run:"),
            context.home.command(words) if me in roots else f"meshnode {words}",
        )
    else:
        inviting = listed(node["name"] for node in admins if node["addresses"]) or "none"
        rest = listed(node["name"] for node in admins if not node["addresses"])
        also = f" These can only revoke, as they do not listen: {rest}." if rest else ""
        yield ok(f"These can invite and revoke: {inviting}.{also}")


def _could_be_admin(node: Document) -> bool:
    """Whether to suggest this node as an admin. It must listen, to be able to invite.

    An enrolled peer is left out because `--admin` would make it a root. A peer with a narrow scope
    is left out because, as an admin, it could grant rights beyond that scope.
    """
    if node["role"] != "member" or not node["addresses"]:
        return False
    if "trusted_by" not in node:  # this node, whose operator is asking
        return True
    everything = EVERYTHING.lists().items()
    return node["trusted_by"] == "grant" and all(glob in node[key] for key, (glob,) in everything)


def _is_unreachable(node: Document) -> bool:
    return not node.get("connected", True) and not node["via"]
