"""Each peer's link, and what follows from the links: quorum, clocks and replication."""

from meshnode.features.status.service import SKEW_ALERT_S
from meshnode.federation.channels import REFUSES_US
from meshnode.model.addresses import dialable
from meshnode.model.globs import matches_namespace
from meshnode.model.names import inbox_of
from meshnode.model.text import counted
from meshnode.model.times import rough_duration
from meshnode.node.doctor.case import Case, Reports, unmistakable
from meshnode.node.doctor.findings import (
    Verdict,
    Verdicts,
    fail,
    listed,
    ok,
    shell,
    skipped,
    warn,
)
from meshnode.runtime.context import Document
from meshnode.runtime.default_quorum import ONE_DISK, TWO_HOSTS
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey

BACKLOG = 1000
"""Entries. Fewer can be on their way between any two busy nodes."""


def check_peers(case: Case) -> Verdicts:
    reports = case.live()
    for peer in reports.peers:
        yield _peer(case, peer)
    if not reports.peers:
        yield ok("This node has no peers, so its disk holds the only copy of its mail.")
    if case.reception().strangers:
        enroll = "peer enroll peer.card --senders '*' --namespaces '**'"
        yield warn(
            "Something keeps dialling this node, and fails its TLS handshake: a node that trusts"
            " this one but is not enrolled here, a former peer, or another program.",
            "`meshnode doctor` on such a node says so. To enrol it, run `meshnode peer card >"
            " peer.card` there, copy that file here, and run this. It grants everything, unless you"
            " narrow it:",
            case.home.command(enroll),
        )


def check_quorum(case: Case) -> Verdicts:
    reports = case.live()
    quorum, linked = reports.status["quorum"], reports.linked
    needs = f"A write needs {counted(quorum, 'node')}, this one included,"
    full = [peer for peer in reports.peers if matches_namespace(peer["read"], inbox_of("*"))]
    replicas = [peer for peer in full if peer["connected"]]
    lasting = [peer["name"] for peer in full if not peer["ephemeral_s"]]
    is_pair, lower = quorum == 2 and len(lasting) == 1, case.home.command("quorum 1")
    is_refused = reports.is_shut_out or any(REFUSES_US in (p["problem"] or "") for p in full)
    has_links = f"{needs} and it is linked with {counted(len(linked), 'peer')}."
    if quorum > 1 + len(reports.peers):
        yield fail(
            f"{needs} but this node has {counted(len(reports.peers), 'peer')}.",
            f"Lower it with `{case.home.command('quorum default')}`, or invite another host:",
            case.home.command("peer invite"),
        )
    elif is_pair and not replicas and not is_refused:
        level = warn if linked else fail  # a linked peer of narrow scope counts for some writes
        yield level(
            f"{has_links} {TWO_HOSTS} Writes are kept, and reach {lasting[0]} when it is back.",
            f"Bring {lasting[0]} back or, if it is often away, accept one copy. {ONE_DISK} Run this"
            " here, and later on the other host:",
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
            case.home.command(shell("peer", "allow", narrow["name"], "--read", read)),
        )
    elif quorum == 1 and len(lasting) > 1:
        yield warn(
            f"The quorum was lowered to 1, so a receipt means one disk, though {listed(lasting)}"
            " keep a copy of all mail.",
            "With three full replicas, two copies can be had while one host is away. Run this here,"
            " and on each other host where it was lowered:",
            case.home.command("quorum default"),
        )
    elif quorum == 1 and reports.peers:
        yield ok(f"{has_links} The quorum was lowered to 1, so a receipt means one disk.")
    elif is_pair:
        yield ok(f"{has_links} {TWO_HOSTS} If one often is, see `meshnode quorum --help`.")
    else:
        yield ok(has_links)


def check_clock(case: Case) -> Verdicts:
    reports = case.live()
    heard = [peer for peer in reports.peers if peer["clock_offset_ms"] is not None]
    offsets_s = {peer["name"]: peer["clock_offset_ms"] / 1000 for peer in heard}
    skewed = {name: each for name, each in offsets_s.items() if abs(each) > SKEW_ALERT_S}
    for name, offset_s in skewed.items():
        # A peer that agrees with this node is a witness against the other.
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


def check_replication(case: Case) -> Verdicts:
    """A probe that has met its quorum shows that the writes before it were only on their way."""
    reports = case.live()
    status, watch = reports.status, case.home.command("status")
    unreplicated, to_catch_up = status["unreplicated"], status["to_catch_up"]
    verdicts = []
    quorum_met = case.delivery and case.delivery.receipt.quorum_met
    if unreplicated > (BACKLOG if quorum_met else 0):
        verdicts.append(_unreplicated(reports, watch))
    if status["quorum"] == 1 and reports.peers and not reports.linked:
        detail = "No peer is linked and the quorum is 1, so new writes are on this disk only."
        verdicts.append(warn(detail, "They are copied as soon as a peer is back. Watch:", watch))
    if to_catch_up > BACKLOG:
        detail = f"This node is {_entries(to_catch_up)} behind its peers."
        verdicts.append(warn(detail, "If that does not fall, see the disk finding. Watch:", watch))
    for peer in reports.linked:
        if (peer["lag"] or 0) > BACKLOG:
            advice = f"If that does not fall, look at its disk and load. On {peer['name']}:"
            detail = f"{peer['name']} is {_entries(peer['lag'])} behind."
            verdicts.append(warn(detail, advice, "meshnode doctor"))
    yield from verdicts or [ok("No write waits for its copies, and no linked peer is far behind.")]


def _unreplicated(reports: Reports, watch: str) -> Verdict:
    count = _entries(reports.status["unreplicated"])
    return warn(
        f"Unreplicated: {count} written here, which too few peers are known to have.",
        "Do not resend, and keep this node's store. They replicate by themselves once enough peers"
        " are linked and can write. Watch:",
        watch,
    )


def _peer(case: Case, peer: Document) -> Verdict:
    name, problem = peer["name"], peer["problem"]
    if peer["connected"]:
        round_trip = peer["round_trip_ms"]
        return ok(f"{name} is linked" + (f", {round_trip:.1f} ms away." if round_trip else "."))
    if REFUSES_US in problem:
        return _refusing(case, peer)
    if peer["via"] and not peer["addresses"] and not case.live().status["addresses"]:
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


def _refusing(case: Case, peer: Document) -> Verdict:
    status, name = case.live().status, peer["name"]
    detail = f"Trust is one way: {name} answers, but has not enrolled this node, or has removed it."
    if peer["trusted_by"] == "grant":
        return fail(
            detail,
            f"If {name} has just returned, it learns of this node from any member that it knows. If"
            f" this node was removed, it needs a new invite. On {name}, look for"
            f" {unmistakable(status)} in:",
            "meshnode peer list",
        )
    key = SigningKey.load(case.home.node_key)
    card = Card.issue(key, status["name"], dialable(status["addresses"])).to_text()
    namespaces = ",".join(peer["namespaces"])
    return fail(
        detail,
        f"On {name}, run this. Unless you narrow it, this node may then act as any agent there,"
        " and read every inbox:",
        shell("meshnode", "peer", "enroll", card, "--senders", "*", "--namespaces", namespaces),
    )


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")
