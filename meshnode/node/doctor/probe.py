"""A real send and wake: the node's probe agent mails itself, hears of it, reads it and acks it."""

from meshnode.client.health import Delivery, probe_hub, probe_mail
from meshnode.client.identity import Identity
from meshnode.model.errors import MeshnodeError
from meshnode.model.globs import matches_agent, matches_namespace
from meshnode.model.names import PROBE_TYPE, inbox_of, plain_probe_id
from meshnode.node.doctor import probe_ids
from meshnode.node.doctor.case import Case, Reports, highest, unmistakable
from meshnode.node.doctor.findings import (
    UncheckedError,
    Verdict,
    Verdicts,
    edit,
    fail,
    listed,
    ok,
    shell,
    skipped,
    warn,
)
from meshnode.runtime.default_quorum import TWO_HOSTS
from meshnode.trust.scope import Scope


def check_send(case: Case) -> Verdicts:
    reports = case.live()
    if reports.is_shut_out:
        raise UncheckedError("The mesh would hold whatever this node sends.", "alerts")
    me, noted = reports.status, case.reception().scopes
    scopes = {
        p["name"]: noted[p["fingerprint"]] for p in reports.peers if p["fingerprint"] in noted
    }
    agent = probe_ids.choose_id(me["fingerprint"], case.own_agents(), scopes.values())
    if agent is None:
        yield _not_allowed(reports, scopes)
        return
    try:
        case.delivery = delivery = probe_mail(
            Identity(case.home, agent), PROBE_TYPE, me["quorum"], listen=me["hub"]
        )
    except MeshnodeError as fault:
        advice = (
            f"Mend the disk, store and alerts findings. If there are none, see {case.home.log}."
        )
        yield fail(f"A message could not be sent, read back and acked: {fault}", advice)
    else:
        yield _sent(reports, agent, delivery)


def check_wake(case: Case) -> Verdicts:
    home, delivery = case.home, case.delivery
    if not case.live().status["hub"]:
        yield warn(
            "The hub is switched off, so listeners find their mail only by polling.",
            "Set `enabled = true` under [hub], and restart:",
            *(edit(home.config), *case.restart()),
        )
        return
    restart = (f"Look in {home.log}, and restart the node:", *case.restart())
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
                "Mend the send finding, and run doctor again.",
            )


def _sent(reports: Reports, agent: str, delivery: Delivery) -> Verdict:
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
        # With enough links, the peers' read scopes are the cause, and those may be meant.
        level = warn if 1 + len(reports.linked) >= receipt.needed else fail
        return level(detail, "Mend the quorum finding, and run doctor again.")
    advice = (
        f"A linked peer cannot write, or is slow. On {listed(p['name'] for p in readers)}, run:"
    )
    return fail(detail, advice, "meshnode doctor")


def _not_allowed(reports: Reports, scopes: dict[str, Scope]) -> Verdict:
    me = reports.status
    agent = plain_probe_id(me["fingerprint"])
    strict = {name: scope for name, scope in scopes.items() if not probe_ids.admits(scope, agent)}
    name = highest(peer for peer in reports.peers if peer["name"] in strict)["name"]
    scope = strict[name]
    words = ["meshnode", "peer", "allow", unmistakable(me)]
    for flag, globs in (("--senders", scope.senders), ("--mail-to", scope.mail_to)):
        if not matches_agent(globs, agent):
            words += (flag, ",".join([*globs, agent]))
    return skipped(
        f"Nothing was sent, because {listed(strict)} would hold mail of {agent} from this node.",
        f"To allow the probe, run on {name}:",
        shell(*words),
    )
