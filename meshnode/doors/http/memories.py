"""Routes for memories."""

import asyncio
import time
from typing import Annotated, Any

from pydantic import Field

from meshnode.client import memory_requests, memory_results, requests, responses
from meshnode.client.memory_results import Memory, MemoryReceipt
from meshnode.doors.http import bounds, documents, inputs, outputs, replies
from meshnode.doors.http.errors import STATUSES
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.operations import Operations
from meshnode.doors.http.replies import JSON, Headers, Reply
from meshnode.model import limits
from meshnode.model.errors import (
    InvalidError,
    MeshnodeError,
    NotFoundError,
    OutcomeUnknownError,
    StaleError,
    TooLargeError,
    excerpt,
)
from meshnode.model.memories import is_hex_name
from meshnode.runtime.context import Document
from meshnode.wire.v1.api_pb2 import Report
from meshnode.wire.v1.memory_pb2 import NewMemory

operations = Operations()

STEP_S = 0.002
"""Of a bulk. Then the event loop is free for others."""

_QUORUM_FIELDS = ("quorum_met", "acks", "needed", "reason", "refused_by")
_NOTHING_WRITTEN = dict(zip(_QUORUM_FIELDS, (False, 0, 0, None, ()), strict=True))
_IF_MATCH = {"If-Match": "Refuse with 412 unless the memory has this version, its ETag."}
_Bulk = Annotated[list[inputs.NewMemory], Field(max_length=limits.BULK_MEMORIES)]


@operations.add(
    "POST",
    "/memories",
    query=inputs.Waiting,
    body=inputs.NewMemory,
    answer=MemoryReceipt,
    statuses=(201, 202),
)
async def store_memory(exchange: Exchange, query: inputs.Waiting, body: inputs.NewMemory) -> Reply:
    """Store a memory."""
    exchange.agent()
    request = memory_requests.store([new_of(body)], *inputs.waiting(query, body))
    receipt = memory_results.receipt(request, await exchange.call(request))
    return replies.of_write(receipt.to_dict(), 201, _tagged(receipt.version))


@operations.add(
    "POST",
    "/memories/bulk",
    query=inputs.Waiting,
    raw_body=(JSON, _Bulk),
    answer=outputs.Stored,
    statuses=(200, 201, 202),
)
async def store_memories(exchange: Exchange, query: inputs.Waiting) -> Reply:
    """Store many memories, each by itself. If all are refused, the status is that of the first."""
    exchange.agent()
    items = await exchange.document()
    _check_bulk(items)
    errors: dict[int, MeshnodeError] = {}
    taken: dict[int, NewMemory] = {}
    waits = [query]
    step_ends = time.monotonic() + STEP_S
    for index, item in enumerate(items):
        if time.monotonic() > step_ends:
            await asyncio.sleep(0)
            step_ends = time.monotonic() + STEP_S
        try:
            body = inputs.from_body(inputs.NewMemory, item)
            exchange.check_named(item.get("agent_id"))
            taken[index] = new_of(body)
            waits.append(body)
        except MeshnodeError as refusal:
            errors[index] = refusal
    exchange.check_caller()
    request = memory_requests.store(taken.values(), *inputs.waiting(*waits))
    results = memory_results.receipts(request, await exchange.call(request))
    errors |= {i: r for i, r in zip(taken, results, strict=True) if isinstance(r, MeshnodeError)}
    return _of_bulk([each for each in results if isinstance(each, MemoryReceipt)], errors)


@operations.add("GET", "/memories", query=inputs.ListMemories, answer=outputs.Listing)
async def list_memories(exchange: Exchange, query: inputs.ListMemories) -> Reply:
    """List memories, newest first."""
    request = memory_requests.page(filters_of(query, query.agent_id), query.limit, query.after)
    return await replies.of_page(await exchange.call(request), memory_results.memories)


@operations.add("GET", "/memories/{id}", answer=outputs.Found)
async def get_memory(exchange: Exchange) -> Reply:
    """Read a memory, and the concurrent versions that lost to it. The ETag is its version."""
    memory = (await _current(exchange)).to_dict()
    document = {"memory": memory, "conflicts": memory["conflicts"]}
    return replies.of(document, headers=_tagged(memory["version"]))


@operations.add(
    "PUT",
    "/memories/{id}",
    query=inputs.Waiting,
    body=inputs.MemoryEdit,
    headers=_IF_MATCH,
    answer=outputs.Edited,
    statuses=(200, 202),
)
async def edit_memory(exchange: Exchange, query: inputs.Waiting, body: inputs.MemoryEdit) -> Reply:
    """Change a memory. That also ends its conflicts."""
    exchange.agent()
    request = memory_requests.edit(
        _id(exchange),
        body.content,
        _fields(body),
        _if_match(exchange),
        *inputs.waiting(query, body),
    )
    if body.namespace is not None and body.namespace != (was := await _current(exchange)).namespace:
        raise InvalidError(
            f"This memory is in {was.namespace}, and a namespace cannot change. Nothing was"
            " written. Store it anew in the other one, and delete this."
        )
    response = await exchange.call(request)
    receipt = memory_results.receipt(request, response)
    memory = memory_results.memory(response.memory_receipts.receipts[0].memory)
    return replies.of_write({**memory.to_dict(), **_quorum(receipt)}, 200, _tagged(memory.version))


@operations.add(
    "DELETE",
    "/memories/{id}",
    query=inputs.Waiting,
    headers=_IF_MATCH,
    answer=outputs.Deleted,
    statuses=(200, 202),
)
async def delete_memory(exchange: Exchange, query: inputs.Waiting) -> Reply:
    """Delete a memory, for good and on every node."""
    exchange.agent()
    waiting = inputs.waiting(query, await _optional_body(exchange))
    request = memory_requests.delete(_id(exchange), _if_match(exchange), *waiting)
    receipt = memory_results.receipt(request, await exchange.call(request))
    return replies.of_write({"deleted": True, **receipt.to_dict()}, 200)


@operations.add("GET", "/memories/{id}/history", query=inputs.Page, answer=outputs.Listing)
async def memory_history(exchange: Exchange, query: inputs.Page) -> Reply:
    """List a memory's versions, newest first."""
    request = memory_requests.history(_id(exchange), query.limit, query.after)
    return await replies.of_page(await exchange.call(request), memory_results.memories)


@operations.add("GET", "/search", query=inputs.Search, answer=outputs.Searched)
async def search(exchange: Exchange, query: inputs.Search) -> Reply:
    """Find memories by their words."""
    filters = filters_of(query, query.created_by)
    request = memory_requests.find(query.q, filters, query.limit, False, None)
    return await replies.of_page(await exchange.call(request), memory_results.matches, "results")


@operations.add("GET", "/recall", query=inputs.Recall, answer=outputs.Recalled)
async def recall(exchange: Exchange, query: inputs.Recall) -> Reply:
    """Find memories by their words and, if the node has the feature `semantic`, their meaning."""
    if query.context is None and query.q is None:
        raise InvalidError("Say what to recall, in the parameter context or q.")
    if query.context and query.q and query.context != query.q:
        raise InvalidError("context and q mean the same, and differ here. Give one.")
    text, filters = query.context or query.q or "", filters_of(query, query.created_by)
    request = memory_requests.find(text, filters, query.limit, True, query.budget_tokens)
    return await replies.of_page(await exchange.call(request), memory_results.matches)


@operations.add("GET", "/namespaces", answer=outputs.Namespaces)
async def list_namespaces(exchange: Exchange) -> Reply:
    """Count the memories in each namespace that the caller may read."""
    response = await exchange.call(requests.report(Report.TOPIC_NAMESPACES))
    return replies.of(responses.document(response))


def _id(exchange: Exchange) -> str:
    text: str = exchange.scope["path_params"]["id"]
    if not is_hex_name(text):
        raise NotFoundError(f"There is no memory {excerpt(text)}. An id has 40 hex digits.")
    return text


async def _current(exchange: Exchange) -> Memory:
    response = await exchange.call(memory_requests.get(_id(exchange)))
    return memory_results.memory(response.memory_page.memories[0])


async def _optional_body(exchange: Exchange) -> inputs.Waiting:
    body = await exchange.body(bounds.JSON_BYTES)
    document = await documents.parse(body) if body.strip() else None
    exchange.check_caller()
    if document is None:
        return inputs.from_query(inputs.Waiting, {})
    waiting = inputs.from_body(inputs.Waiting, document)
    exchange.check_named(document.get("agent_id"))
    return waiting


def _if_match(exchange: Exchange) -> str | None:
    """A proxy that compresses makes an ETag weak, and it still names the version."""
    if b"if-match" not in exchange.headers or (given := exchange.header(b"if-match")) == "*":
        return None
    if not is_hex_name(version := given.removeprefix("W/").strip('"')):
        raise StaleError(
            f"If-Match is {excerpt(given)}, which is no version of this memory. Nothing was"
            " written. Give the one ETag that a read of it returned."
        )
    return version


def _tagged(version: str | None) -> Headers:
    return [(b"etag", f'"{version}"'.encode())]


def new_of(body: inputs.NewMemory) -> NewMemory:
    return memory_requests.new_memory(body.content, body.namespace, body.dedupe_key, _fields(body))


def _fields(body: inputs.MemoryEdit) -> memory_requests.Fields:
    if body.metadata:
        _check_value_count(body.metadata)
    return {
        "title": body.title,
        "tags": body.tags,
        "metadata": body.metadata,
        "tier": body.tier,
        "priority": body.priority,
        "confidence": body.confidence,
        "source": body.source,
        "ttl_s": body.ttl_secs,
    }


def _check_value_count(metadata: dict[str, Any]) -> None:
    """Each value takes two bytes or more. Encoding far too many would stall the event loop."""
    room = limits.METADATA_BYTES // 2
    unseen: list[Any] = [metadata]
    while unseen:
        if isinstance(each := unseen.pop(), dict | list):
            if (room := room - len(each)) < 0:
                raise TooLargeError(
                    f"The metadata has too many values to fit {limits.METADATA_BYTES // 1024} KiB."
                    " Move the rest into the content."
                )
            unseen += each.values() if isinstance(each, dict) else each


def filters_of(query: inputs.Filters, creator: str | None) -> memory_requests.Filters:
    return {
        "namespace": query.namespace,
        "tags": query.tags,
        "tier": query.tier,
        "agent_id": creator,
    }


def _quorum(receipt: MemoryReceipt) -> Document:
    document = receipt.to_dict()
    return {name: document[name] for name in _QUORUM_FIELDS}


def _check_bulk(items: Any) -> None:
    if not isinstance(items, list):
        raise InvalidError("The body should be a bare JSON array of memories.")
    if len(items) > limits.BULK_MEMORIES:
        raise TooLargeError(
            f"A bulk can have {limits.BULK_MEMORIES:,} memories, and this one has {len(items):,}."
            " Nothing was stored. Send them in several requests."
        )


def _of_bulk(receipts: list[MemoryReceipt], errors: dict[int, MeshnodeError]) -> Reply:
    document = {
        "created": len(receipts),
        "duplicates": sum(each.duplicate for each in receipts),
        "ids": [each.id for each in receipts],
        "errors": [{"index": i, **replies.described(errors[i])} for i in sorted(errors)],
    }
    if receipts:
        worst = min(receipts, key=lambda each: each.acks)
        return replies.of_write({**document, **_quorum(worst)}, 201)
    if not errors:
        return replies.of({**document, **_NOTHING_WRITTEN, "quorum_met": True})
    unknown = [index for index, each in errors.items() if isinstance(each, OutcomeUnknownError)]
    first = errors[min(unknown or errors)]
    return replies.of(
        {**replies.described(first), **document, **_NOTHING_WRITTEN}, STATUSES[first.code]
    )
