"""Tools for shared memory."""

from collections.abc import Iterable
from functools import partial

from meshnode.client.aio.client import AsyncClient
from meshnode.client.memory_requests import Fields, Filters
from meshnode.client.memory_results import Matches, Memory, MemoryReceipt
from meshnode.doors.mcp import arguments, notes, shapes
from meshnode.doors.mcp.budget import ROWS, Budget, Row
from meshnode.doors.mcp.tools import Document, Tools
from meshnode.model.errors import InvalidError, NotFoundError, excerpt

tools = Tools()


@tools.add(arguments.Store, shapes.WRITTEN, "adds")
async def memory_store(client: AsyncClient, given: arguments.Store) -> Document:
    """Store a memory that agents on every host can recall."""
    receipt = await client.memory.store(
        given.content,
        namespace=given.namespace,
        dedupe_key=given.dedupe_key or None,
        quorum=given.quorum,
        timeout_s=given.timeout_secs,
        **_fields(given),
    )
    return _written(receipt)


@tools.add(arguments.Recall, shapes.MATCHES, "reads")
async def memory_recall(client: AsyncClient, given: arguments.Recall) -> Document:
    """Find the memories that bear on a question or topic, best first."""
    matches = await client.memory.recall(
        given.query,
        limit=min(given.limit, ROWS),
        budget_tokens=given.budget_tokens,
        **_filters(given),
    )
    return _ranked(matches, given.max_bytes)


@tools.add(arguments.Search, shapes.MATCHES, "reads")
async def memory_search(client: AsyncClient, given: arguments.Search) -> Document:
    """Find the memories that have all these words."""
    limit = min(given.limit, ROWS)
    matches = await client.memory.search(given.query, limit=limit, **_filters(given))
    return _ranked(matches, given.max_bytes)


@tools.add(arguments.ListMemories, shapes.LISTING, "reads")
async def memory_list(client: AsyncClient, given: arguments.ListMemories) -> Document:
    """List memories, newest first."""
    budget = Budget("content", given.max_bytes)
    read = partial(client.memory.list, after=given.after, **_filters(given))
    page = await read(limit=min(given.limit, ROWS))
    if (fitting := budget.count(_rows(page))) < len(page):
        page = await read(limit=fitting)  # for its cursor
    rows = budget.fit(_rows(page))
    return {
        "memories": rows,
        "count": len(rows),
        "next_cursor": page.next_cursor,
        "has_more": page.has_more,
        "note": notes.on_cuts(rows, "memory_get"),
    }


@tools.add(arguments.Get, shapes.FOUND, "reads")
async def memory_get(client: AsyncClient, given: arguments.Get) -> Document:
    """Read one memory."""
    shown = await client.memory.get(given.id)
    wanted = given.version or shown.version
    memory = next((each for each in (shown, *shown.conflicts) if each.version == wanted), None)
    if memory is None:
        raise NotFoundError(
            f"{excerpt(wanted)} is neither this memory's version nor one of its conflicts. It may"
            " have been edited since. Read it without a version."
        )
    rows = Budget("content", given.max_bytes).fit([_row(memory, shapes.WHOLE_MEMORY)], given.offset)
    return {"memory": rows[0], "note": notes.on_cuts(rows, "memory_get")}


@tools.add(arguments.Update, shapes.WRITTEN, "replaces")
async def memory_update(client: AsyncClient, given: arguments.Update) -> Document:
    """Replace the given fields of a memory, each as a whole. The others are kept."""
    if given.namespace and given.namespace != (was := await client.memory.get(given.id)).namespace:
        raise InvalidError(
            f"This memory is in {was.namespace}, and a namespace cannot change. Nothing was"
            " written. Store it anew in the other one, and delete this."
        )
    receipt = await client.memory.update(
        given.id,
        given.content,
        if_version=given.if_version or None,
        quorum=given.quorum,
        timeout_s=given.timeout_secs,
        **_fields(given),
    )
    return _written(receipt)


@tools.add(arguments.Delete, shapes.DELETED, "replaces")
async def memory_delete(client: AsyncClient, given: arguments.Delete) -> Document:
    """Delete a memory for good, on every host."""
    receipt = await client.memory.delete(
        given.id,
        if_version=given.if_version or None,
        quorum=given.quorum,
        timeout_s=given.timeout_secs,
    )
    return {**_written(receipt), "deleted": True}


def _fields(given: arguments.Labels) -> Fields:
    return {
        "title": given.title,
        "tags": given.tags,
        "metadata": given.metadata,
        "tier": given.tier,
        "priority": given.priority,
        "confidence": given.confidence,
        "source": given.source,
        "ttl_s": given.ttl_secs,
    }


def _filters(given: arguments.Filters) -> Filters:
    return {
        "namespace": given.namespace,
        "tags": given.tags,
        "tier": given.tier,
        "agent_id": given.created_by,
    }


def _written(receipt: MemoryReceipt) -> Document:
    document = receipt.to_dict()
    return {**document, "note": notes.on_quorum(document)}


def _ranked(matches: Matches, max_bytes: int) -> Document:
    budget, found = Budget("content", max_bytes), _rows(matches)
    rows = budget.fit(found[: budget.count(found)])
    left_out = None
    if len(rows) < len(found):
        left_out = f"{len(found) - len(rows)} weaker matches did not fit. Raise max_bytes for them."
    note = notes.joined(matches.warning, left_out, notes.on_cuts(rows, "memory_get"))
    return {"memories": rows, "count": len(rows), "mode": matches.mode, "note": note}


def _rows(memories: Iterable[Memory]) -> list[Row]:
    return [_row(each, shapes.MEMORY) for each in memories]


def _row(memory: Memory, shape: shapes.Shape) -> Row:
    """A conflict is only named. memory_get reads it by its version."""
    document = memory.to_dict()
    document["conflicts"] = [
        {name: each[name] for name in ("version", "updated_by", "updated_at")}
        for each in document["conflicts"]
    ]
    return shape.pick(document)
