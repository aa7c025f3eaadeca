"""Tools for interests."""

from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema as Unlisted

from meshnode.client.aio.client import AsyncClient
from meshnode.doors.mcp.arguments import Arguments, Cursor, Pattern, Read, Words
from meshnode.doors.mcp.budget import ROWS, Budget
from meshnode.doors.mcp.shapes import PAGE, TEXT, Shape, many
from meshnode.doors.mcp.tools import Document, Tools

tools = Tools()

_INTEREST = Shape(
    {"id": TEXT, "text": TEXT, "namespace": TEXT},
    {"tags": many(TEXT), "threshold": {"type": "number"}, "note": TEXT},
)
_LISTING = Shape({"interests": many({"type": "object"}), **PAGE}, {"note": TEXT})


class Add(Arguments):
    text: Annotated[str, Field(description="One sentence")]
    namespace: Pattern | None = None
    tags: Words | None = None
    threshold: Unlisted[float | None] = None


class List(Read):
    after: Cursor = ""


class Remove(Arguments):
    id: str


@tools.add(Add, _INTEREST, "adds")
async def memory_interest_add(client: AsyncClient, given: Add) -> Document:
    """Get a pointer in your inbox whenever another agent stores a memory on this subject."""
    added = await client.interests.add(
        given.text, namespace=given.namespace, tags=given.tags or (), threshold=given.threshold
    )
    return added.to_dict()


@tools.add(List, _LISTING, "reads")
async def memory_interest_list(client: AsyncClient, given: List) -> Document:
    """List your interests."""
    by_id = {each.id: each for each in await client.interests.list()}
    rows = [_INTEREST.pick(by_id[id_].to_dict()) for id_ in sorted(by_id) if id_ > given.after]
    budget = Budget("text", given.max_bytes)
    page = budget.fit(rows[: budget.count(rows[:ROWS])])
    has_more = len(page) < len(rows)
    return {
        "interests": page,
        "count": len(page),
        "next_cursor": page[-1]["id"] if has_more else None,
        "has_more": has_more,
    }


@tools.add(Remove, _INTEREST, "replaces")
async def memory_interest_remove(client: AsyncClient, given: Remove) -> Document:
    """Remove an interest."""
    return (await client.interests.remove(given.id)).to_dict()
