"""`quorum`."""

import click

from meshnode.cli.invocation import Invocation, command
from meshnode.model import limits
from meshnode.model.errors import excerpt
from meshnode.model.text import counted


@command()
@click.argument("nodes", metavar="W|default")
def quorum(invocation: Invocation, nodes: str) -> None:
    """Set how many nodes must store this node's writes, at once and in config.toml.

    With two hosts of which one sleeps, run `meshnode quorum 1` on both. A receipt then means one
    disk. `default` is 2, or 1 while the node has no peer.
    """
    from meshnode.wire.v1.api_pb2 import Request, SetQuorum

    choices = {"default": 0} | {str(number): number for number in range(1, limits.QUORUM + 1)}
    if (chosen := choices.get(nodes.strip().lower())) is None:
        raise click.UsageError(
            f"{excerpt(nodes)} is not a quorum. Give a number of nodes from 1 to {limits.QUORUM},"
            " or default."
        )
    result = invocation.call_running_or_not(Request(set_quorum=SetQuorum(quorum=chosen)))
    text = f"A write on this node now needs {counted(result['quorum'], 'node')}, this one included."
    if chosen == 1:
        undo = invocation.home.command("quorum default")
        text += (
            "\nA receipt means one disk. Peers still get every write as soon as they are linked,"
            " but if this disk is lost before that, so is the write."
            f"\nThis holds for this host only. To go back: {undo}"
        )
    invocation.show(result, text)
