"""`interest`."""

from collections.abc import Sequence

import click

from meshnode.cli.invocation import Invocation, command, common_options, say
from meshnode.model.globs import split_list


@click.group()
@common_options
def interest() -> None:
    """Have memories that matter to an agent announced in its inbox."""


@command(interest)
@click.argument("text", nargs=-1, required=True)
@click.option("--namespace", metavar="GLOB", help="Only memories there, such as team/**.")
@click.option(
    "--tags", "--tag", metavar="TAGS", multiple=True, help="Only those with all of these."
)
@click.option(
    "--threshold", type=float, metavar="SCORE", help="From above 0 to 1. Higher is stricter."
)
def add(
    invocation: Invocation,
    text: Sequence[str],
    namespace: str | None,
    tags: Sequence[str],
    threshold: float | None,
) -> None:
    """Say in a sentence what the agent wants to hear of. Safe to repeat."""
    with invocation.client() as client:
        added = client.interests.add(
            " ".join(text), namespace=namespace, tags=split_list(tags), threshold=threshold
        )
    invocation.show(
        added.to_dict(),
        f"{added.id} is an interest of {added.agent_id}. From now on, each memory that matches"
        " puts a pointer into its inbox.",
    )


@command(interest, "list")
def list_interests(invocation: Invocation) -> None:
    """List the agent's interests on this node."""
    from meshnode.cli.tables import print_table

    with invocation.client() as client:
        listed = client.interests.list()

    def text() -> None:
        if not listed:
            say("No interests yet. Add one with: meshnode interest add TEXT")
            return
        print_table(
            ("id", "namespace", "tags", "threshold", "text"),
            (
                (i.id, i.namespace, ",".join(i.tags), i.threshold or "default", i.text)
                for i in listed
            ),
        )

    invocation.show({"interests": [each.to_dict() for each in listed], "count": len(listed)}, text)


@command(interest)
@click.argument("id")
def remove(invocation: Invocation, id: str) -> None:
    """Remove an interest. Pointers that it has made stay."""
    with invocation.client() as client:
        removed = client.interests.remove(id)
    invocation.show({**removed.to_dict(), "removed": True}, f"{removed.id} is removed.")
