"""Checks the arguments of the SDK's calls for memories and interests, and builds their requests."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from meshnode.client import requests
from meshnode.client.requests import as_list, label, not_text, page_rows, set_quorum, within
from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.interests import check_interest
from meshnode.model.mail import check_length, mint_dedupe_key
from meshnode.model.memories import (
    DEFAULT_NAMESPACE,
    DEFAULT_PRIORITY,
    check_has_content,
    check_namespace,
    check_query,
    check_version,
    encode_metadata,
    parse_memory_id,
)
from meshnode.wire.v1 import memory_pb2 as pb
from meshnode.wire.v1.api_pb2 import ChangeInterest, Request
from meshnode.wire.v1.log_pb2 import MemoryVersion


class Fields(TypedDict, total=False):
    """What a memory has beside its content. None is the same as leaving a field out."""

    title: str | None
    tags: Iterable[str] | None
    metadata: Mapping[str, Any] | None
    tier: str | None
    priority: int | None
    confidence: float | None
    source: str | None
    ttl_s: float | None
    """With 0, the memory never expires."""


class Filters(TypedDict, total=False):
    namespace: str | None
    """A name, or a pattern such as team/**."""
    tags: Iterable[str] | None
    """A memory must have them all."""
    agent_id: str | None
    """The agent that created the memory."""
    tier: str | None


def fields(content: str | None, given: Mapping[str, Any]) -> pb.MemoryFields:
    _check_names(given, Fields)
    made = pb.MemoryFields()
    for name, value in {**given, "content": content}.items():
        if value is None:
            continue
        try:
            _set(made, name, value)
        except TypeError:
            raise InvalidError(f"The {name} should be {_TYPES.get(name, 'text')}.") from None
        except ValueError:
            raise not_text(name) from None
    check_version(
        MemoryVersion(
            title=made.title,
            content=made.content,
            tags=made.tags.tags,
            tier=made.tier,
            priority=DEFAULT_PRIORITY,
            confidence=made.confidence,
            source=made.source,
        )
    )
    return made


def new_memory(
    content: str, namespace: str | None, dedupe_key: str | None, given: Mapping[str, Any]
) -> pb.NewMemory:
    check_has_content(content is not None)
    if dedupe_key == "":
        raise InvalidError("The dedupe key is empty. Give some text, or leave the key out.")
    if not isinstance(namespace, str | None):
        raise InvalidError("The namespace should be text.")
    return pb.NewMemory(
        namespace=check_namespace(DEFAULT_NAMESPACE if namespace is None else namespace),
        fields=fields(content, given),
        dedupe_key=label("dedupe key", dedupe_key) or mint_dedupe_key(),
    )


def store(
    memories: Iterable[pb.NewMemory], quorum: int | None, timeout_s: float, importing: bool = False
) -> Request:
    call = pb.StoreMemories(memories=memories, importing=importing)
    set_quorum(call, quorum, timeout_s)
    return Request(store_memories=call)


def in_calls(memories: Iterable[pb.NewMemory]) -> Iterable[list[pb.NewMemory]]:
    """Splits the memories into lists that each fit into one request."""
    call: list[pb.NewMemory] = []
    size = 0
    for memory in memories:
        needs = memory.ByteSize() + 8
        if call and (len(call) == limits.BULK_MEMORIES or size + needs > limits.REQUEST_BYTES - 64):
            yield call
            call, size = [], 0
        call.append(memory)
        size += needs
    if call:
        yield call


def edit(
    id: str,
    content: str | None,
    given: Mapping[str, Any],
    if_version: str | None,
    quorum: int | None,
    timeout_s: float,
) -> Request:
    call = pb.EditMemory(id=parse_memory_id(id), fields=fields(content, given))
    call.if_version = _version(if_version)
    set_quorum(call, quorum, timeout_s)
    return Request(edit_memory=call)


def check_same_namespace(wanted: str, current: str) -> None:
    if wanted != current:
        raise InvalidError(
            f"This memory is in {current}, and a namespace cannot change. Nothing was written."
            " Store it anew in the other one, and delete this."
        )


def delete(id: str, if_version: str | None, quorum: int | None, timeout_s: float) -> Request:
    call = pb.DeleteMemory(id=parse_memory_id(id), if_version=_version(if_version))
    set_quorum(call, quorum, timeout_s)
    return Request(delete_memory=call)


def get(id: str) -> Request:
    return Request(get_memory=pb.GetMemory(id=parse_memory_id(id)))


def page(limit: int, after: str | None = None, **filters: Any) -> Request:
    call = pb.ListMemories(filter=_filter(filters), limit=page_rows(limit))
    call.after = label("cursor", after)
    return Request(list_memories=call)


def history(id: str, limit: int, after: str | None) -> Request:
    call = pb.ReadHistory(id=parse_memory_id(id), limit=page_rows(limit))
    call.after = label("cursor", after)
    return Request(history=call)


def find(
    text: str, recall: bool, limit: int, budget_tokens: int | None = None, **filters: Any
) -> Request:
    check_query(text)
    call = pb.FindMemories(filter=_filter(filters), limit=page_rows(limit), recall=recall)
    if budget_tokens is not None:
        call.budget_tokens = within("token budget", budget_tokens, 1, 2**31 - 1)
    try:
        call.text = text
    except ValueError:
        raise not_text("query") from None
    return Request(find_memories=call)


def add_interest(
    text: str,
    namespace: str | None = None,
    tags: Iterable[str] = (),
    threshold: float | None = None,
) -> Request:
    listed, pattern = as_list(tags), (namespace or "").strip()
    check_interest(text, pattern, listed, threshold)
    call = ChangeInterest(action=ChangeInterest.ACTION_ADD, threshold=threshold)
    try:
        call.text, call.namespace, call.tags[:] = text, pattern, listed
    except ValueError:
        raise not_text("interest") from None
    return Request(change_interest=call)


def list_interests() -> Request:
    return Request(change_interest=ChangeInterest(action=ChangeInterest.ACTION_LIST))


def remove_interest(id_: str) -> Request:
    call = ChangeInterest(action=ChangeInterest.ACTION_REMOVE, id=label("id", id_))
    return Request(change_interest=call)


_TYPES = {
    "tags": "a list of texts",
    "metadata": "a JSON object",
    "priority": "a whole number from 1 to 10",
    "confidence": "a number from 0 to 1",
    "ttl_s": "a number of seconds",
}


def _set(made: pb.MemoryFields, name: str, value: Any) -> None:
    if isinstance(value, bool | bytes):
        raise TypeError
    match name:
        case "tags":
            made.tags.tags[:] = _tags(value)
            made.tags.SetInParent()
        case "metadata":
            made.metadata = encode_metadata(dict(value) if isinstance(value, Mapping) else value)
        case "priority" if isinstance(value, int):
            made.priority = within("priority", value, 1, 10)
        case "confidence" if isinstance(value, int) and value not in (0, 1):
            raise TypeError
        case "ttl_s":
            made.ttl_ms = 0 if value == 0 else requests.milliseconds("ttl", value, limits.TTL_S)
        case _:
            setattr(made, name, value)


def _tags(tags: Iterable[str]) -> list[str]:
    listed = as_list(tags)
    if isinstance(tags, Mapping) or not all(isinstance(tag, str) for tag in listed):
        raise TypeError
    return listed


def _filter(given: Mapping[str, Any]) -> pb.MemoryFilter:
    _check_names(given, Filters)
    namespace = given.get("namespace") or ""
    check_length("namespace", namespace, 1024)
    try:
        return pb.MemoryFilter(
            namespace=namespace,
            tags=[label("tag", tag) for tag in _tags(given.get("tags") or ())[: limits.TAGS + 1]],
            creator=label("agent id", given.get("agent_id")),
            tier=label("tier", given.get("tier")),
        )
    except ValueError:
        raise not_text("namespace") from None


def _check_names(given: Mapping[str, Any], known: type) -> None:
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _version(text: str | None) -> bytes:
    return b"" if text is None else parse_memory_id(text, "version")
