"""Routes for memories and interests."""

import asyncio
import math
import time
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json

from meshnode.api import table
from meshnode.client import memory_requests, memory_results, results
from meshnode.client.memory_results import Memory, MemoryReceipt
from meshnode.client.outcomes import outcome_unknown
from meshnode.client.requests import set_quorum
from meshnode.doors import schemas
from meshnode.doors.http import replies
from meshnode.doors.http.replies import STATUSES, Headers, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.doors.rest import inputs, outputs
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
from meshnode.model.mail import mint_dedupe_key
from meshnode.model.memories import encode_metadata, is_hex_name, version_of
from meshnode.runtime.context import Document
from meshnode.wire.v1.memory_pb2 import NewMemory, StoreMemories

routes = Routes()

STEP_S = 0.002
"""A bulk request is checked in steps this long. Between steps, the event loop does other work."""

_NOTHING_WRITTEN = dict(zip(outputs.QUORUM, (False, 0, 0, None, ()), strict=True))
_PLAIN_FIELDS = {"title", "content", "tier", "priority", "confidence", "source"}
_IF_MATCH = {"If-Match": "Refuse with 412 unless the memory has this version, its ETag."}
_Bulk = Annotated[list[inputs.NewMemory], Field(max_length=limits.BULK_MEMORIES)]


@routes.of(table.STORE_MEMORIES, answer=MemoryReceipt, statuses=(201, 202))
async def store_memory(http: HttpRequest, query: inputs.Waiting, body: inputs.NewMemory) -> Reply:
    """Store a memory."""
    call = StoreMemories()
    set_quorum(call, *inputs.waiting(query, body))
    key = mint_dedupe_key() if body.dedupe_key is None else body.dedupe_key
    try:
        _add_unchecked(call, body, key)
        await http.join_other_writes()
        header, receipt = await http.state.services.memory.store_one(
            http.caller, call, may_be_retry=body.dedupe_key is not None
        )
    except OutcomeUnknownError as cause:
        raise outcome_unknown(key, cause) from None
    except (MeshnodeError, ValueError):
        to_proto(body)  # A fault in the memory comes first, in the same words as on other doors.
        raise
    version = version_of(header).hex()
    # This is the SDK's `MemoryReceipt.to_dict()`, which takes several times as long to build.
    document = {
        "id": header.object_id.hex(),
        "namespace": header.namespace,
        "title": body.title or "",
        "agent_id": header.creator,
        "version": version,
        "quorum_met": receipt.quorum_met,
        "acks": receipt.acks,
        "needed": receipt.needed,
        "duplicate": receipt.duplicate,
        "reason": receipt.reason or None,
        "refused_by": [{"node": each.node, "reason": each.reason} for each in receipt.refused_by],
    }
    return Reply(201 if receipt.quorum_met else 202, [to_json(document)], _etag(version))


@routes.add(
    "POST",
    "/memories/bulk",
    row=table.STORE_MEMORIES,
    raw_body=_Bulk,
    answer=outputs.Stored,
    statuses=(200, 201, 202),
)
async def store_memories(http: HttpRequest, query: inputs.Waiting) -> Reply:
    """Store many memories independently. If all are refused, the first error sets the status."""
    items = await http.document()
    if not isinstance(items, list):
        raise InvalidError("The body should be a bare JSON array of memories.")
    if len(items) > limits.BULK_MEMORIES:
        raise TooLargeError(
            f"A bulk can have {limits.BULK_MEMORIES:,} memories, and this one has {len(items):,}."
            " Nothing was stored. Send them in several requests."
        )
    errors: dict[int, MeshnodeError] = {}
    taken: dict[int, NewMemory] = {}
    waits = [query]
    step_ends = time.monotonic() + STEP_S
    for index, item in enumerate(items):
        if time.monotonic() > step_ends:
            await asyncio.sleep(0)
            step_ends = time.monotonic() + STEP_S
        try:
            body = schemas.from_body(inputs.NewMemory, item)
            http.check_named(item.get("agent_id"))
            taken[index] = to_proto(body)
            waits.append(body)
        except MeshnodeError as refusal:
            errors[index] = refusal
    http.check_caller()
    request = memory_requests.store(taken.values(), *inputs.waiting(*waits))
    outcomes = memory_results.receipts(request, await http.call(request))
    errors |= {i: r for i, r in zip(taken, outcomes, strict=True) if isinstance(r, MeshnodeError)}
    return _of_bulk([each for each in outcomes if isinstance(each, MemoryReceipt)], errors)


@routes.of(table.LIST_MEMORIES, answer=outputs.Listing)
async def list_memories(http: HttpRequest, query: inputs.ListMemories) -> Reply:
    """List memories, newest first."""
    request = memory_requests.page(**query.for_sdk())
    return await replies.of_page(await http.call(request), memory_results.memories)


@routes.of(table.GET_MEMORY, answer=outputs.Found)
async def get_memory(http: HttpRequest) -> Reply:
    """Read a memory, and the concurrent versions that lost to it. The ETag is its version."""
    memory = (await _current(http)).to_dict()
    document = {"memory": memory, "conflicts": memory["conflicts"]}
    return replies.of(document, headers=_etag(memory["version"]))


@routes.of(table.EDIT_MEMORY, headers=_IF_MATCH, answer=outputs.Edited, statuses=(200, 202))
async def edit_memory(http: HttpRequest, query: inputs.Waiting, body: inputs.MemoryEdit) -> Reply:
    """Change a memory. That also ends its conflicts."""
    waiting = inputs.waiting(query, body)
    request = memory_requests.edit(
        _id(http), body.content, _fields(body), _if_match(http), *waiting
    )
    if body.namespace is not None:
        memory_requests.check_same_namespace(body.namespace, (await _current(http)).namespace)
    response = await http.call(request)
    receipt = memory_results.receipt(request, response)
    memory = memory_results.memory(response.memory_receipts.receipts[0].memory)
    return replies.of_write({**memory.to_dict(), **_quorum(receipt)}, 200, _etag(memory.version))


@routes.of(table.DELETE_MEMORY, headers=_IF_MATCH, answer=outputs.Deleted, statuses=(200, 202))
async def delete_memory(http: HttpRequest, query: inputs.Waiting) -> Reply:
    """Delete a memory, for good and on every node."""
    fields = await http.optional_fields()
    waiting = inputs.waiting(query, schemas.from_body(inputs.Waiting, fields))
    http.check_named(fields.get("agent_id"))
    request = memory_requests.delete(_id(http), _if_match(http), *waiting)
    receipt = memory_results.receipt(request, await http.call(request))
    return replies.of_write({"deleted": True, **receipt.to_dict()}, 200)


@routes.of(table.MEMORY_HISTORY, answer=outputs.Listing)
async def memory_history(http: HttpRequest, query: inputs.Page) -> Reply:
    """List a memory's versions, newest first."""
    request = memory_requests.history(_id(http), query.limit, query.after)
    return await replies.of_page(await http.call(request), memory_results.memories)


@routes.of(table.SEARCH, answer=outputs.Searched)
async def search(http: HttpRequest, query: inputs.Search) -> Reply:
    """Find memories by their words."""
    request = memory_requests.find(query.q, False, **query.for_sdk("q"))
    return await replies.of_page(await http.call(request), memory_results.matches, "results")


@routes.of(table.RECALL, answer=outputs.Recalled)
async def recall(http: HttpRequest, query: inputs.Recall) -> Reply:
    """Find memories by their words and, if the node has the feature `semantic`, their meaning."""
    if query.context is None and query.q is None:
        raise InvalidError("Say what to recall, in the parameter context or q.")
    if query.context and query.q and query.context != query.q:
        raise InvalidError("context and q mean the same, and differ here. Give one.")
    text = query.context or query.q or ""
    request = memory_requests.find(text, True, **query.for_sdk("context", "q"))
    return await replies.of_page(await http.call(request), memory_results.matches)


@routes.of(table.ADD_INTEREST, statuses=(201,))
async def add_interest(http: HttpRequest, body: inputs.NewInterest) -> Reply:
    """Add an interest: the acting agent gets a message about each new memory that matches it."""
    request = memory_requests.add_interest(**body.for_sdk())
    return replies.of(results.document(await http.call(request)), 201)


@routes.of(table.REMOVE_INTEREST)
async def remove_interest(http: HttpRequest) -> Reply:
    """Remove one of the acting agent's interests."""
    request = memory_requests.remove_interest(http.scope["path_params"]["id"])
    return replies.of(results.document(await http.call(request)))


def _id(http: HttpRequest) -> str:
    text: str = http.scope["path_params"]["id"]
    if not is_hex_name(text):
        raise NotFoundError(f"There is no memory {excerpt(text)}. An id has 40 hex digits.")
    return text


async def _current(http: HttpRequest) -> Memory:
    response = await http.call(memory_requests.get(_id(http)))
    return memory_results.memory(response.memory_page.memories[0])


def _if_match(http: HttpRequest) -> str | None:
    """The version in If-Match, if any. A weak ETag counts, since compressing proxies make those."""
    if b"if-match" not in http.headers or (given := http.header(b"if-match")) == "*":
        return None
    if not is_hex_name(version := given.removeprefix("W/").strip('"')):
        raise StaleError(
            f"If-Match is {excerpt(given)}, which is no version of this memory. Nothing was"
            " written. Give the one ETag that a read of it returned."
        )
    return version


def _etag(version: str | None) -> Headers:
    return [(b"etag", f'"{version}"'.encode())]


def to_proto(body: inputs.NewMemory) -> NewMemory:
    return memory_requests.new_memory(body.content, body.namespace, body.dedupe_key, _fields(body))


def _add_unchecked(call: StoreMemories, body: inputs.NewMemory, key: str) -> None:
    """Adds what `to_proto` would make, but leaves to the service the checks that it repeats."""
    if body.namespace == "" or not key or len(body.tags or ()) > limits.TAGS:
        to_proto(body)  # It refuses these. The service would fill in defaults or drop repeats.
    fields = call.memories.add(namespace=body.namespace, dedupe_key=key).fields
    for name in body.model_fields_set & _PLAIN_FIELDS:
        if (value := getattr(body, name)) is not None:
            setattr(fields, name, value)
    if body.tags:
        fields.tags.tags[:] = body.tags
    if body.metadata:
        _check_value_count(body.metadata)
        fields.metadata = encode_metadata(body.metadata)
    if body.ttl_secs:
        fields.ttl_ms = math.ceil(body.ttl_secs * 1000)


def _fields(body: inputs.MemoryEdit) -> dict[str, Any]:
    if body.metadata:
        _check_value_count(body.metadata)
    return body.for_sdk("content", "namespace", "dedupe_key", "quorum", "timeout_secs")


def _check_value_count(metadata: dict[str, Any]) -> None:
    """Refuses more values than could fit at two bytes each. Encoding them would stall the loop."""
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


def _quorum(receipt: MemoryReceipt) -> Document:
    document = receipt.to_dict()
    return {name: document[name] for name in outputs.QUORUM}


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
