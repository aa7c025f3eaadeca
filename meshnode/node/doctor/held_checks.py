"""Checks for held entries: stored but hidden, because a scope or another rule refuses them.

It reports those held on this node, and this node's agents whose writes a peer would hold.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from meshnode.model.globs import matches_agent, matches_namespace
from meshnode.model.names import is_probe, owner_of
from meshnode.model.text import listed
from meshnode.node.doctor.context import CheckContext, Reports, most_privileged, unique_name
from meshnode.node.doctor.findings import Finding, Findings, count_entries, ok, shell, warn
from meshnode.runtime.context import Document

_OUT_OF_SCOPE = "meshnode peer allow"
"""The reason for holding an entry has this text exactly when its origin's scope is too narrow."""


def check_held(context: CheckContext) -> Findings:
    reports = context.reports()
    findings = [*_held_here(context, reports), *_held_by_peers(context, reports)]
    if findings:
        yield from findings
    elif count := reports.held["count"]:
        yield ok(
            f"Held as intended: {count_entries(count)} from former peers, or from the probes of"
            " `doctor` on other hosts."
        )
    else:
        yield ok("Nothing is held.")


def _held_here(context: CheckContext, reports: Reports) -> Findings:
    peers = {peer["name"]: peer for peer in reports.peers}
    former = {node["name"] for node in reports.former}
    entries, listing = reports.held["held"], context.home.command("peer held")
    out_of_scope: dict[str, list[Document]] = defaultdict(list)
    others: dict[tuple[str, str], int] = defaultdict(int)
    for entry in entries:
        origin = entry["origin"]
        if origin in peers and _OUT_OF_SCOPE in entry["reason"]:
            if not is_probe(entry["sender"], peers[origin]["fingerprint"]):
                out_of_scope[origin].append(entry)
        elif origin not in former:
            others[origin, entry["reason"]] += 1
    for origin, theirs in out_of_scope.items():
        yield _out_of_scope(context, peers[origin], theirs)
    for (origin, reason), count in others.items():
        detail = f"Held: {count_entries(count)} from {origin}, because {reason}"
        advice = "Upgrade this node." if "a newer meshnode" in reason else "They block nothing."
        yield warn(detail, f"{advice} To list them:", listing)
    if unlisted := reports.held["count"] - len(entries):
        detail = (
            f"Held: {count_entries(unlisted)} beyond the first {len(entries):,}, not looked at."
        )
        yield warn(detail, "Release those that you can, and run doctor again. See:", listing)


def _out_of_scope(context: CheckContext, peer: Document, entries: Sequence[Document]) -> Finding:
    """Advises a single `peer allow` for all the entries: a second would overwrite its lists."""
    inboxes = (owner_of(each["namespace"]) or "" for each in entries if each["kind"] == "message")
    spaces = (each["namespace"] for each in entries if each["kind"].startswith("memory"))
    lacking = {
        "senders": _unmatched(peer["senders"], (each["sender"] for each in entries)),
        "mail_to": _unmatched(peer["mail_to"], inboxes),
        "namespaces": sorted({n for n in spaces if not matches_namespace(peer["namespaces"], n)}),
    }
    words, causes = ["peer", "allow", peer["name"]], []
    for key, names in lacking.items():
        if names:
            words += (f"--{key.replace('_', '-')}", ",".join([*peer[key], *names]))
            causes.append(f"{key.replace('_', '-')}: {listed(names)}")
    risk = " It could then act as those senders, and read their inboxes."
    reads = risk if lacking["senders"] else ""
    return warn(
        f"Held: {count_entries(len(entries))} from {peer['name']}, whose scope lacks"
        f" {'; '.join(causes)}.",
        f"The peer chose these names, so read the command first.{reads} If it should have those"
        " rights, this releases the entries, and nothing needs to be sent again:",
        context.home.command(shell(*words)),
    )


def _held_by_peers(context: CheckContext, reports: Reports) -> Findings:
    me, scopes = reports.status, context.peer_access().scopes
    agents = [agent for agent in context.own_agents() if not is_probe(agent, me["fingerprint"])]
    alike: dict[tuple[str, ...], list[Document]] = defaultdict(list)
    for peer in reports.linked:
        if scope := scopes.get(peer["fingerprint"]):
            alike[scope.senders].append(peer)
    for allowed, peers in alike.items():
        if barred := _unmatched(allowed, agents):
            senders = ",".join([*allowed, *barred])
            yield warn(
                f"Whatever this node writes as {listed(barred)} is held by"
                f" {listed(peer['name'] for peer in peers)}.",
                f"If it should not be, run on {most_privileged(peers)['name']}:",
                shell("meshnode", "peer", "allow", unique_name(me), "--senders", senders),
            )


def _unmatched(globs: Sequence[str], agents: Iterable[str]) -> list[str]:
    return sorted({agent for agent in agents if agent and not matches_agent(globs, agent)})
