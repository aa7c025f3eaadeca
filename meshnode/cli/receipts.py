"""The options and the outcome of a write that waits for a quorum."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from meshnode.cli.arguments import F, duration
from meshnode.cli.invocation import Invocation, tell, warn
from meshnode.model.text import counted, safe_line

if TYPE_CHECKING:
    from meshnode.client.memory_results import MemoryReceipt
    from meshnode.client.results import Receipt

QUORUM_MISSED = 3


def quorum_options(timeout: str = "2s") -> Callable[[F], F]:
    quorum = click.option(
        "--quorum", type=int, metavar="W", help="[default: MESHNODE_QUORUM, or the node's]"
    )
    patience = click.option(
        "--timeout",
        "timeout_s",
        type=duration,
        default=timeout,
        show_default=True,
        metavar="TIME",
        help="How long to wait for the quorum.",
    )
    return lambda function: quorum(patience(function))


def show_receipt(
    invocation: Invocation,
    receipt: "Receipt | MemoryReceipt",
    subject: str,
    kind: str,
    **more: object,
) -> None:
    """Exits if the quorum was missed."""
    nodes = f"{receipt.acks} of the {receipt.needed} nodes needed"
    if receipt.quorum_met:
        nodes = counted(receipt.acks, "node")
    again = ", not for the first time" if receipt.duplicate else ""
    invocation.show({**receipt.to_dict(), **more}, f"{subject} is stored on {nodes}{again}.")
    if not receipt.quorum_met:
        tell(
            f"Quorum was not met: {safe_line(receipt.reason or '')}\n"
            f"The {kind} is stored here and goes on replicating. Do not resend it."
        )
        sys.exit(QUORUM_MISSED)
    for refusal in receipt.refused_by:
        warn(f"{refusal.node} holds it: {safe_line(refusal.reason)}")
