"""`memory` and `interest`."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.context import CommandContext, show_receipt
from meshnode.cli.options import (
    combined,
    command,
    duration,
    group,
    paging_options,
    quorum_options,
    text_or_stdin,
)
from meshnode.cli.output import Progress, echo, echo_err, format_item, warn
from meshnode.model.globs import split_list
from meshnode.model.limits import PAGE_ROWS
from meshnode.model.memories import DEFAULT_NAMESPACE, check_content_size, parse_metadata
from meshnode.model.text import counted
from meshnode.model.times import to_iso

if TYPE_CHECKING:
    from meshnode.client.memory_results import Matches, Memories, Memory


@group
def memory() -> None:
    """Store and find what agents share."""


def _ttl(text: str) -> float:
    return 0.0 if text.strip().lower() == "never" else duration(text)


_field_options = combined(
    click.option("--title"),
    click.option("--tags", metavar="A,B", multiple=True),
    click.option("--metadata", metavar="JSON", help="An object, up to 64 KiB."),
    click.option("--ttl", "ttl_s", type=_ttl, metavar="TIME|never", help="Expire it after that."),
    click.option("--tier", help="A label, such as short, mid or long. It expires nothing."),
    click.option("--priority", type=int, metavar="1-10"),
    click.option("--confidence", type=float, metavar="0-1"),
    click.option("--source", help="A label for where it came from."),
)
_filter_options = combined(
    click.option("--namespace", metavar="NS", help="A name, or a pattern such as team/**."),
    click.option("--tags", metavar="A,B", multiple=True, help="It has all of these."),
    click.option("--creator", metavar="ID"),
    click.option("--tier"),
)
_if_version = click.option(
    "--if-version", metavar="VERSION", help="Refuse if this node shows another."
)


@command(memory)
@click.option("--namespace", metavar="NS", default=DEFAULT_NAMESPACE, show_default=True)
@click.option("--content", required=True, metavar="TEXT|-", help="UTF-8, up to 1 MiB.")
@_field_options
@click.option("--dedupe-key", metavar="KEY", help="Stores with one key are one memory.")
@quorum_options()
def store(context: CommandContext, namespace: str, **options: Any) -> None:
    """Store a memory, and wait until a quorum of nodes has it on disk."""
    with context.client() as client:
        receipt = client.memory.store(namespace=namespace.strip(), **_as_fields(options))
    show_receipt(context, receipt, f"{receipt.id} in {receipt.namespace}", "memory")


@command(memory)
@click.argument("id")
def get(context: CommandContext, id: str) -> None:
    """Show a memory, and any concurrent edits that lost to it."""
    found = context.memory_reader().get(id)

    def text() -> None:
        _print_memory(found)
        for loser in found.conflicts:
            echo("A concurrent version, which lost:")
            _print_memory(loser)
        if found.conflicts:
            echo("The next `meshnode memory update` replaces them all.")

    document = found.to_dict()
    context.show({"memory": document, "conflicts": document["conflicts"]}, text)


@command(memory)
@click.argument("id")
@click.option("--content", metavar="TEXT|-")
@_field_options
@_if_version
@quorum_options()
def update(context: CommandContext, id: str, **options: Any) -> None:
    """Edit a memory. Fields that are left out are kept, and any conflict ends."""
    with context.client() as client:
        receipt = client.memory.update(id, **_as_fields(options))
    show_receipt(context, receipt, f"The edit of {receipt.id}", "edit")


@command(memory)
@click.argument("id")
@_if_version
@quorum_options()
def delete(context: CommandContext, id: str, **options: Any) -> None:
    """Delete a memory and all its versions, on every node, for good."""
    with context.client() as client:
        receipt = client.memory.delete(id, **options)
    show_receipt(context, receipt, f"The delete of {receipt.id}", "delete", deleted=True)


@command(memory, "list")
@_filter_options
@paging_options
def list_memories(context: CommandContext, **options: Any) -> None:
    """List memories, the newest first."""
    page = context.memory_reader().list(**_as_filters(options))
    context.show(page.to_dict(), lambda: _print_page(page, "memory", "memories"))


@command(memory)
@click.argument("id")
@paging_options
def history(context: CommandContext, id: str, **options: Any) -> None:
    """List a memory's versions, the newest first."""
    page = context.memory_reader().history(id, **options)
    context.show(page.to_dict(), lambda: _print_page(page, "version", "versions"))


@command(memory)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@_filter_options
@click.option("--limit", type=int, default=20, show_default=True)
def search(context: CommandContext, words: Sequence[str], **options: Any) -> None:
    """Find the memories that have all these words."""
    matches = context.memory_reader().search(" ".join(words), **_as_filters(options))
    _show_matches(context, matches)


@command(memory)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@_filter_options
@click.option("--limit", type=int, default=10, show_default=True)
@click.option("--budget-tokens", type=int, metavar="N", help="Return only as much as fits.")
def recall(context: CommandContext, words: Sequence[str], **options: Any) -> None:
    """Find memories related to a text, by its words and, if the node can, by its meaning."""
    matches = context.memory_reader().recall(" ".join(words), **_as_filters(options))
    _show_matches(context, matches)


@command(memory)
def namespaces(context: CommandContext) -> None:
    """List the namespaces that have memories."""
    counts = context.memory_reader().namespaces()
    listed = [{"namespace": name, "count": count} for name, count in counts.items()]
    rows = list(counts.items())
    context.show_table({"namespaces": listed}, ("namespace", "memories"), rows, "No memories.")


@command(memory, "import")
@click.argument("file", type=click.Path(allow_dash=True))
@click.option(
    "--namespace",
    metavar="NS",
    default=DEFAULT_NAMESPACE,
    show_default=True,
    help="For lines that name none.",
)
@quorum_options("10s")
def import_memories(context: CommandContext, file: str, namespace: str, **options: Any) -> None:
    """Store the memories of a JSON Lines file, or of -. Doing it twice makes no duplicates."""
    from meshnode.cli.commands.memory_import import import_file

    import_file(context, file, namespace.strip(), **options)


@command(memory)
@_filter_options
def export(context: CommandContext, **options: Any) -> None:
    """Print memories as JSON Lines, which `import` reads."""
    reader, filters = context.memory_reader(), _as_filters(options)
    progress, count, after = Progress(), 0, None
    while True:
        page = reader.list(limit=PAGE_ROWS, after=after, **filters)
        sys.stdout.writelines(json.dumps(each.to_dict()) + "\n" for each in page)
        sys.stdout.flush()
        count, after = count + page.count, page.next_cursor
        if not page.has_more:
            break
        progress.report(f"Exported {count:,} so far...")
    echo_err(f"Exported {counted(count, 'memory', 'memories')}.")


def _as_fields(options: dict[str, Any]) -> dict[str, Any]:
    content, tags, metadata = (options[name] for name in ("content", "tags", "metadata"))
    return {
        **options,
        "content": text_or_stdin(content, "content", check_content_size),
        "tags": split_list(tags) if tags else None,
        "metadata": None if metadata is None else parse_metadata(metadata),
    }


def _as_filters(options: dict[str, Any]) -> dict[str, Any]:
    filters = {**options, "tags": split_list(options["tags"])}
    filters["agent_id"] = filters.pop("creator")
    filters["namespace"] = (filters["namespace"] or "").strip()
    return filters


def _show_matches(context: CommandContext, matches: "Matches") -> None:
    def text() -> None:
        for each in matches:
            _print_memory(each)
        echo(f"{counted(matches.count, 'memory', 'memories')}; mode: {matches.mode}.")

    context.show(matches.to_dict(), text)
    if matches.warning:
        warn(matches.warning)


def _print_page(page: "Memories", one: str, many: str) -> None:
    for each in page:
        _print_memory(each)
    more = f" There is more: --after {page.next_cursor}" if page.has_more else ""
    echo(f"{counted(page.count, one, many)}.{more}")


def _print_memory(found: "Memory") -> None:
    edited = f", edited by {found.updated_by}" if found.updated_by != found.agent_id else ""
    metadata = {key: value for key, value in found.metadata.items() if key != "agent_id"}
    fields = {
        "title": found.title,
        "tags": ", ".join(found.tags),
        "metadata": metadata and json.dumps(metadata, ensure_ascii=False),
        "expires": found.expires_at and to_iso(found.expires_at),
        "version": f"{found.version} from {found.origin}",
        "conflicts": len(found.conflicts),
    }
    when = to_iso(found.updated_at)
    heading = f"{found.id}  in {found.namespace}  by {found.agent_id}{edited}  {when}"
    echo(format_item(heading, fields, found.content))


@group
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
    context: CommandContext,
    text: Sequence[str],
    namespace: str | None,
    tags: Sequence[str],
    threshold: float | None,
) -> None:
    """Say in a sentence what the agent wants to hear of. Safe to repeat."""
    with context.client() as client:
        added = client.interests.add(
            " ".join(text), namespace=namespace, tags=split_list(tags), threshold=threshold
        )
    context.show(
        added.to_dict(),
        f"{added.id} is an interest of {added.agent_id}. From now on, each memory that matches"
        " puts a pointer into its inbox.",
    )


@command(interest, "list")
def list_interests(context: CommandContext) -> None:
    """List the agent's interests on this node."""
    with context.client() as client:
        listed = client.interests.list()
    result = {"interests": [each.to_dict() for each in listed], "count": len(listed)}
    rows = [(i.id, i.namespace, ",".join(i.tags), i.threshold or "default", i.text) for i in listed]
    empty = "No interests yet. Add one with: meshnode interest add TEXT"
    context.show_table(result, ("id", "namespace", "tags", "threshold", "text"), rows, empty)


@command(interest)
@click.argument("id")
def remove(context: CommandContext, id: str) -> None:
    """Remove an interest. Pointers that it has made stay."""
    with context.client() as client:
        removed = client.interests.remove(id)
    context.show({**removed.to_dict(), "removed": True}, f"{removed.id} is removed.")
