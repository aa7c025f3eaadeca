"""Checks a write's quorum options, and builds the receipt that its caller gets."""

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.replication.effects import Outcome
from meshnode.runtime.context import NodeContext
from meshnode.runtime.default_quorum import ONE_DISK, TWO_HOSTS, depends_on_one_peer
from meshnode.wire.v1.api_pb2 import Receipt, Refusal

DEFAULT_TIMEOUT_S = 2.0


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
    """Advice for a write that missed the default quorum as the only other replica is away."""
    if (outcome.acks, outcome.needed) != (1, 2) or outcome.refusals:
        return ""
    if not (depends_on_one_peer(context) and context.policy.members[context.me].current):
        return ""
    return (
        f". {TWO_HOSTS} If that is usual, this node's operator can run"
        f" `{context.home.command('quorum 1')}`. {ONE_DISK}"
    )
