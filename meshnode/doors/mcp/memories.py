"""Tools for shared memory and interests."""

from collections.abc import Iterable
from functools import partial

from meshnode.api import table
from meshnode.client.aio.client import AsyncClient
from meshnode.client.memory_requests import check_same_namespace
from meshnode.client.memory_results import Interest, Matches, Memory, MemoryReceipt
from meshnode.doors.mcp import arguments, outputs
from meshnode.doors.mcp.budget import ROWS, Budget, Row, first_page, note_on_cuts
from meshnode.doors.mcp.tools import Document, Tools, joined
from meshnode.model.errors import NotFoundError, excerpt

tools = Tools()


@tools.of(table.STORE_MEMORIES, outputs.WRITTEN)
async def memory_store(client: AsyncClient, given: arguments.Store) -> MemoryReceipt:
    """Store a memory that agents on every host can recall."""
    return await client.memory.store(**given.for_sdk())


@tools.of(table.RECALL, outputs.MATCHES)
async def memory_recall(client: AsyncClient, given: arguments.Recall) -> Document:
    """Find the memories that bear on a question or topic, best first."""
    matches = await client.memory.recall(given.query, **given.for_sdk("query", "max_bytes"))
    return _ranked(matches, given.max_bytes)


@tools.of(table.SEARCH, outputs.MATCHES)
async def memory_search(client: AsyncClient, given: arguments.Search) -> Document:
    """Find the memories that have all these words."""
    matches = await client.memory.search(given.query, **given.for_sdk("query", "max_bytes"))
    return _ranked(matches, given.max_bytes)


@tools.of(table.LIST_MEMORIES, outputs.LISTING)
async def memory_list(client: AsyncClient, given: arguments.ListMemories) -> Document:
    """List memories, newest first."""
    budget = Budget("content", given.max_bytes)
    read = partial(client.memory.list, **given.for_sdk("max_bytes"))
    page = await read()
    if (fitting := budget.count(_rows(page))) < len(page):
        page = await read(limit=fitting)  # for its cursor
    rows = budget.fit(_rows(page))
    paging = {"count": len(rows), "next_cursor": page.next_cursor, "has_more": page.has_more}
    return {"memories": rows, **paging, "note": note_on_cuts(rows, "memory_get")}


@tools.of(table.GET_MEMORY, outputs.FOUND)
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
    row = _row(memory, outputs.WHOLE_MEMORY)
    rows = Budget("content", given.max_bytes).fit([row], given.offset)
    return {"memory": rows[0], "note": note_on_cuts(rows, "memory_get")}


@tools.of(table.EDIT_MEMORY, outputs.WRITTEN)
async def memory_update(client: AsyncClient, given: arguments.Update) -> MemoryReceipt:
    """Replace the given fields of a memory, each as a whole. The others are kept."""
    if given.namespace:
        check_same_namespace(given.namespace, (await client.memory.get(given.id)).namespace)
    return await client.memory.update(**given.for_sdk("namespace"))


@tools.of(table.DELETE_MEMORY, outputs.DELETED)
async def memory_delete(client: AsyncClient, given: arguments.Delete) -> Document:
    """Delete a memory for good, on every host."""
    receipt = await client.memory.delete(**given.for_sdk())
    return {**receipt.to_dict(), "deleted": True}


@tools.of(table.ADD_INTEREST, outputs.INTEREST)
async def memory_interest_add(client: AsyncClient, given: arguments.AddInterest) -> Interest:
    """Get a message in your inbox whenever another agent stores a memory on this subject."""
    return await client.interests.add(**given.for_sdk())


@tools.of(table.LIST_INTERESTS, outputs.INTERESTS)
async def memory_interest_list(client: AsyncClient, given: arguments.ListInterests) -> Document:
    """List your interests."""
    listed = sorted(await client.interests.list(), key=lambda each: each.id)
    rows = [outputs.INTEREST.pick(each.to_dict()) for each in listed if each.id > given.after]
    budget = Budget("text", given.max_bytes)
    page = first_page("interests", rows, budget.count(rows[:ROWS]), "id")
    return {**page, "interests": budget.fit(page["interests"])}


@tools.of(table.REMOVE_INTEREST, outputs.INTEREST)
async def memory_interest_remove(client: AsyncClient, given: arguments.RemoveInterest) -> Interest:
    """Remove an interest."""
    return await client.interests.remove(given.id)


def _ranked(matches: Matches, max_bytes: int) -> Document:
    budget, found = Budget("content", max_bytes), _rows(matches)
    rows = budget.fit(found[: budget.count(found)])
    left_out = None
    if len(rows) < len(found):
        left_out = f"{len(found) - len(rows)} weaker matches did not fit. Raise max_bytes for them."
    note = joined(matches.warning, left_out, note_on_cuts(rows, "memory_get"))
    return {"memories": rows, "count": len(rows), "mode": matches.mode, "note": note}


def _rows(memories: Iterable[Memory]) -> list[Row]:
    return [_row(each, outputs.MEMORY) for each in memories]


def _row(memory: Memory, shape: outputs.Shape) -> Row:
    """Leaves out the content of conflicting versions. memory_get reads one, given its version."""
    document = memory.to_dict()
    document["conflicts"] = [
        {name: each[name] for name in ("version", "updated_by", "updated_at")}
        for each in document["conflicts"]
    ]
    return shape.pick(document)
