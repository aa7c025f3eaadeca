"""What every write with a quorum asks for, and is told."""

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.replication.effects import Outcome
from meshnode.trust.policy import Policy
from meshnode.wire.v1.api_pb2 import Receipt, Refusal

DEFAULT_TIMEOUT_S = 2.0


def check_quorum(quorum: int, timeout_ms: int) -> None:
    if quorum > limits.QUORUM:
        raise InvalidError(f"A quorum is a number of nodes, from 1 to {limits.QUORUM}.")
    if timeout_ms > limits.QUORUM_TIMEOUT_S * 1000:
        raise InvalidError(f"A write can wait {limits.QUORUM_TIMEOUT_S} s for its quorum, at most.")


def timeout_of(timeout_ms: int) -> float:
    return timeout_ms / 1000 or DEFAULT_TIMEOUT_S


def receipt_of(policy: Policy, id_: bytes, duplicate: bool, outcome: Outcome) -> Receipt:
    receipt = Receipt()
    receipt.id, receipt.duplicate = id_, duplicate
    receipt.acks, receipt.needed = outcome.acks, outcome.needed
    if outcome.met:
        receipt.quorum_met = True
    else:
        receipt.reason = outcome.reason
    for peer, reason in outcome.refusals.items():
        receipt.refused_by.append(Refusal(node=policy.name_of(peer), reason=reason))
    return receipt
