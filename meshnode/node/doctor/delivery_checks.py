"""Checks a real send and wake.

Each node has a probe agent for this, which mails itself, hears the wake, reads and acks.
"""

from collections.abc import Collection, Sequence

from meshnode.client.health import Delivery, probe_hub, probe_mail
from meshnode.client.identity import Identity
from meshnode.model.errors import MeshnodeError
from meshnode.model.globs import matches_agent, matches_namespace
from meshnode.model.names import PROBE_TYPE, inbox_of, is_agent_id, is_probe, plain_probe_id
from meshnode.model.text import listed
from meshnode.node.doctor.context import CheckContext, Reports, most_privileged, unique_name
from meshnode.node.doctor.findings import (
    CheckSkippedError,
    Finding,
    Findings,
    edit,
    fail,
    ok,
    shell,
    skipped,
    warn,
)
from meshnode.runtime.quorum import TWO_HOSTS
from meshnode.trust.scope import Scope


def check_send(context: CheckContext) -> Findings:
    reports = context.reports(live=True)
    if reports.is_excluded:
        raise CheckSkippedError("Nothing was sent: this node was removed or revoked.", "alerts")
    me, noted = reports.status, context.peer_access().scopes
    scopes = {
        p["name"]: noted[p["fingerprint"]] for p in reports.peers if p["fingerprint"] in noted
    }
    agent = _choose_probe_id(me["fingerprint"], context.own_agents(), scopes.values())
    if agent is None:
        yield _finding_for_refused_probe(reports, scopes)
        return
    try:
        context.delivery = delivery = probe_mail(
            Identity(context.home, agent), PROBE_TYPE, me["quorum"], listen=me["hub"]
        )
    except MeshnodeError as fault:
        advice = (
            f"Fix the disk, store and alerts findings. If there are none, see {context.home.log}."
        )
        yield fail(f"A message could not be sent, read back and acked: {fault}", advice)
    else:
        yield _finding_for_delivery(reports, agent, delivery)


def check_wake(context: CheckContext) -> Findings:
    home, delivery = context.home, context.delivery
    if not context.reports(live=True).status["hub"]:
        yield warn(
            "The hub is switched off, so listeners find their mail only by polling.",
            "Set `enabled = true` under [hub], and restart:",
            *(edit(home.config), *context.restart_commands()),
        )
        return
    restart = (f"Look in {home.log}, and restart the node:", *context.restart_commands())
    if delivery and delivery.woken_s is not None:
        yield ok(f"That message woke its listener after {delivery.woken_s * 1000:.1f} ms.")
    elif delivery:
        yield fail(f"That message woke no listener: {delivery.not_woken}", *restart)
    else:
        try:
            probe_hub(home)
        except MeshnodeError as fault:
            yield fail(f"The hub does not work: {fault}", *restart)
        else:
            yield skipped(
                "The hub admits a listener and signals it, but there was no message to wake for.",
                "Fix the send finding, and run doctor again.",
            )


def _finding_for_delivery(reports: Reports, agent: str, delivery: Delivery) -> Finding:
    receipt = delivery.receipt
    stored = f"Message {receipt.id} was stored on {receipt.acks} of the {receipt.needed} nodes"
    if receipt.quorum_met:
        took_ms = delivery.sent_s * 1000
        return ok(f"{stored} needed in {took_ms:.1f} ms, then read back and acked.")
    # The quorum finding already has the advice for two hosts.
    reason = (receipt.reason or "").partition(f". {TWO_HOSTS}")[0]
    detail = f"{stored} needed, so it missed its quorum: {reason}."
    readers = [
        peer
        for peer in reports.linked
        if matches_namespace(peer["read"], inbox_of(agent)) or matches_agent(peer["senders"], agent)
    ]
    if 1 + len(readers) < receipt.needed:
        # With enough links, the cause is the peers' read scopes, which may be intended.
        level = warn if 1 + len(reports.linked) >= receipt.needed else fail
        return level(detail, "Fix the quorum finding, and run doctor again.")
    advice = (
        f"A linked peer cannot write, or is slow. On {listed(p['name'] for p in readers)}, run:"
    )
    return fail(detail, advice, "meshnode doctor")


def _finding_for_refused_probe(reports: Reports, scopes: dict[str, Scope]) -> Finding:
    me = reports.status
    agent = plain_probe_id(me["fingerprint"])
    strict = {name: scope for name, scope in scopes.items() if not _allows_probe(scope, agent)}
    name = most_privileged(peer for peer in reports.peers if peer["name"] in strict)["name"]
    scope = strict[name]
    words = ["meshnode", "peer", "allow", unique_name(me)]
    for flag, globs in (("--senders", scope.senders), ("--mail-to", scope.mail_to)):
        if not matches_agent(globs, agent):
            words += (flag, ",".join([*globs, agent]))
    return skipped(
        f"Nothing was sent, because {listed(strict)} would hold mail of {agent} from this node.",
        f"To allow the probe, run on {name}:",
        shell(*words),
    )


def _allows_probe(scope: Scope, agent: str) -> bool:
    """Whether this scope lets the agent register, mail itself and ack."""
    return matches_agent(scope.senders, agent) and matches_agent(scope.mail_to, agent)


def _choose_probe_id(
    node_fingerprint: str, registered: Sequence[str], scopes: Collection[Scope]
) -> str | None:
    """An id for the probe agent that all these scopes allow, preferably a registered one, or None.

    For example, under the pattern `ci:*`, `doctor:1f2e3d4c` becomes `ci:doctor:1f2e3d4c`.
    """
    plain = plain_probe_id(node_fingerprint)
    globs = {glob for scope in scopes for glob in (*scope.senders, *scope.mail_to) if "*" in glob}
    candidates = (
        *(agent for agent in registered if is_probe(agent, node_fingerprint)),
        plain,
        *sorted(glob.replace("*", plain, 1).replace("*", "") for glob in globs),
    )
    fitting = (a for a in candidates if is_agent_id(a) and all(_allows_probe(s, a) for s in scopes))
    return next(fitting, None)
