"""Tools for interests."""

from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema as Unlisted

from meshnode.client.aio import AsyncClient
from meshnode.doors.mcp.arguments import Arguments, Pattern, Words
from meshnode.doors.mcp.shapes import COUNT, TEXT, Shape, many
from meshnode.doors.mcp.tools import Document, Tools

tools = Tools()

_INTEREST = Shape(
    {"id": TEXT, "text": TEXT, "namespace": TEXT},
    {"tags": many(TEXT), "threshold": {"type": "number"}, "note": TEXT},
)
_LISTING = Shape({"interests": many({"type": "object"}), "count": COUNT}, {"note": TEXT})


class Add(Arguments):
    text: Annotated[str, Field(description="One sentence")]
    namespace: Pattern | None = None
    tags: Words | None = None
    threshold: Unlisted[float | None] = None


class Remove(Arguments):
    id: str


@tools.add(Add, _INTEREST, "adds")
async def memory_interest_add(client: AsyncClient, given: Add) -> Document:
    """Get a pointer in your inbox whenever another agent stores a memory on this subject."""
    added = await client.interests.add(
        given.text, namespace=given.namespace, tags=given.tags or (), threshold=given.threshold
    )
    return added.to_dict()


@tools.add(Arguments, _LISTING, "reads")
async def memory_interest_list(client: AsyncClient, given: Arguments) -> Document:
    """List your interests."""
    listed = [_INTEREST.pick(each.to_dict()) for each in await client.interests.list()]
    return {"interests": listed, "count": len(listed)}


@tools.add(Remove, _INTEREST, "replaces")
async def memory_interest_remove(client: AsyncClient, given: Remove) -> Document:
    """Remove an interest."""
    return (await client.interests.remove(given.id)).to_dict()
