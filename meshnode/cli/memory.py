"""`memory`."""

import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from meshnode.cli.arguments import F, duration, read_text
from meshnode.cli.invocation import Invocation, command, common_options, say, tell, warn
from meshnode.cli.receipts import quorum_options, show_receipt
from meshnode.model.globs import split_list
from meshnode.model.memories import DEFAULT_NAMESPACE, check_content_size, parse_metadata
from meshnode.model.text import counted, safe_line
from meshnode.model.times import to_iso

if TYPE_CHECKING:
    from meshnode.client.memory_results import Matches, Memories, Memory


@click.group()
@common_options
def memory() -> None:
    """Store and find what agents share."""


def _options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _ttl(text: str) -> float:
    return 0.0 if text.strip().lower() == "never" else duration(text)


_fields = _options(
    click.option("--title"),
    click.option("--tags", metavar="A,B", multiple=True),
    click.option("--metadata", metavar="JSON", help="An object, up to 64 KiB."),
    click.option("--ttl", "ttl_s", type=_ttl, metavar="TIME|never", help="Expire it after that."),
    click.option("--tier", help="A label, such as short, mid or long. It expires nothing."),
    click.option("--priority", type=int, metavar="1-10"),
    click.option("--confidence", type=float, metavar="0-1"),
    click.option("--source", help="A label for where it came from."),
)
_filters = _options(
    click.option("--namespace", metavar="NS", help="A name, or a pattern such as team/**."),
    click.option("--tags", metavar="A,B", multiple=True, help="It has all of these."),
    click.option("--creator", metavar="ID"),
    click.option("--tier"),
)
_paging = _options(
    click.option("--limit", type=int, default=50, show_default=True),
    click.option("--after", metavar="CURSOR", help="Go on from an earlier page."),
)
_if_version = click.option(
    "--if-version", metavar="VERSION", help="Refuse if this node shows another."
)


@command(memory)
@click.option("--namespace", metavar="NS", default=DEFAULT_NAMESPACE, show_default=True)
@click.option("--content", required=True, metavar="TEXT|-", help="UTF-8, up to 1 MiB.")
@_fields
@click.option("--dedupe-key", metavar="KEY", help="Stores with one key are one memory.")
@quorum_options()
def store(invocation: Invocation, namespace: str, **options: Any) -> None:
    """Store a memory, and wait until a quorum of nodes has it on disk."""
    with invocation.client() as client:
        receipt = client.memory.store(namespace=namespace.strip(), **_as_fields(options))
    show_receipt(invocation, receipt, f"{receipt.id} in {receipt.namespace}", "memory")


@command(memory)
@click.argument("id")
def get(invocation: Invocation, id: str) -> None:
    """Show a memory, and any concurrent edits that lost to it."""
    found = invocation.memory_reader().get(id)

    def text() -> None:
        _print(found)
        for loser in found.conflicts:
            say("A concurrent version, which lost:")
            _print(loser)
        if found.conflicts:
            say("The next `meshnode memory update` replaces them all.")

    document = found.to_dict()
    invocation.show({"memory": document, "conflicts": document["conflicts"]}, text)


@command(memory)
@click.argument("id")
@click.option("--content", metavar="TEXT|-")
@_fields
@_if_version
@quorum_options()
def update(invocation: Invocation, id: str, **options: Any) -> None:
    """Edit a memory. Fields that are left out are kept, and any conflict ends."""
    with invocation.client() as client:
        receipt = client.memory.update(id, **_as_fields(options))
    show_receipt(invocation, receipt, f"The edit of {receipt.id}", "edit")


@command(memory)
@click.argument("id")
@_if_version
@quorum_options()
def delete(invocation: Invocation, id: str, **options: Any) -> None:
    """Delete a memory and all its versions, on every node, for good."""
    with invocation.client() as client:
        receipt = client.memory.delete(id, **options)
    show_receipt(invocation, receipt, f"The delete of {receipt.id}", "delete", deleted=True)


@command(memory, "list")
@_filters
@_paging
def list_memories(invocation: Invocation, **options: Any) -> None:
    """List memories, the newest first."""
    page = invocation.memory_reader().list(**_as_filters(options))
    invocation.show(page.to_dict(), lambda: _print_page(page, "memory", "memories"))


@command(memory)
@click.argument("id")
@_paging
def history(invocation: Invocation, id: str, **options: Any) -> None:
    """List a memory's versions, the newest first."""
    page = invocation.memory_reader().history(id, **options)
    invocation.show(page.to_dict(), lambda: _print_page(page, "version", "versions"))


@command(memory)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@_filters
@click.option("--limit", type=int, default=20, show_default=True)
def search(invocation: Invocation, words: Sequence[str], **options: Any) -> None:
    """Find the memories that have all these words."""
    _show_matches(
        invocation, invocation.memory_reader().search(" ".join(words), **_as_filters(options))
    )


@command(memory)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@_filters
@click.option("--limit", type=int, default=10, show_default=True)
@click.option("--budget-tokens", type=int, metavar="N", help="Return only as much as fits.")
def recall(invocation: Invocation, words: Sequence[str], **options: Any) -> None:
    """Find what bears on a text: by its words and, if the node can, by its meaning."""
    _show_matches(
        invocation, invocation.memory_reader().recall(" ".join(words), **_as_filters(options))
    )


@command(memory)
def namespaces(invocation: Invocation) -> None:
    """List the namespaces that have memories."""
    from meshnode.cli.tables import print_table

    counts = invocation.memory_reader().namespaces()
    listed = [{"namespace": name, "count": count} for name, count in counts.items()]
    invocation.show(
        {"namespaces": listed},
        (lambda: print_table(("namespace", "memories"), counts.items()))
        if counts
        else "No memories.",
    )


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
def import_memories(invocation: Invocation, file: str, namespace: str, **options: Any) -> None:
    """Store the memories of a JSON Lines file, or of -. Doing it twice makes no duplicates."""
    from meshnode.cli.importing import import_file

    import_file(invocation, file, namespace.strip(), **options)


@command(memory)
@_filters
def export(invocation: Invocation, **options: Any) -> None:
    """Print memories as JSON Lines, which `import` reads."""
    from meshnode.cli.progress import Progress
    from meshnode.model.limits import PAGE_ROWS

    reader, filters = invocation.memory_reader(), _as_filters(options)
    progress, count, after = Progress(), 0, None
    while True:
        page = reader.list(limit=PAGE_ROWS, after=after, **filters)
        sys.stdout.writelines(json.dumps(each.to_dict()) + "\n" for each in page)
        sys.stdout.flush()
        count, after = count + page.count, page.next_cursor
        if not page.has_more:
            break
        progress.tell(f"Exported {count:,} so far...")
    tell(f"Exported {counted(count, 'memory', 'memories')}.")


def _as_fields(options: dict[str, Any]) -> dict[str, Any]:
    content, tags, metadata = (options[name] for name in ("content", "tags", "metadata"))
    return {
        **options,
        "content": read_text("content", check_content_size) if content == "-" else content,
        "tags": split_list(tags) if tags else None,
        "metadata": None if metadata is None else parse_metadata(metadata),
    }


def _as_filters(options: dict[str, Any]) -> dict[str, Any]:
    filters = {**options, "tags": split_list(options["tags"])}
    filters["agent_id"] = filters.pop("creator")
    filters["namespace"] = (filters["namespace"] or "").strip()
    return filters


def _show_matches(invocation: Invocation, matches: "Matches") -> None:
    def text() -> None:
        _print_all(matches)
        say(f"{counted(matches.count, 'memory', 'memories')}; mode: {matches.mode}.")

    invocation.show(matches.to_dict(), text)
    if matches.warning:
        warn(matches.warning)


def _print_page(page: "Memories", one: str, many: str) -> None:
    _print_all(page)
    more = f" There is more: --after {page.next_cursor}" if page.has_more else ""
    say(f"{counted(page.count, one, many)}.{more}")


def _print_all(memories: Iterable["Memory"]) -> None:
    for each in memories:
        _print(each)


def _print(found: "Memory") -> None:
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
    head = [
        f"{found.id}  in {found.namespace}  by {found.agent_id}{edited}  {when}",
        *(f"  {name}: {value}" for name, value in fields.items() if value),
    ]
    # Indented, so that no content can pass for the head of another memory.
    content = textwrap.indent(found.content.replace("\r\n", "\n").rstrip("\n"), "    ")
    say("\n".join((*map(safe_line, head), content, "")))
