# Generated from meshnode/client/aio/memory.py by `make client`. Do not edit.
"""The methods of `client.memory`."""

import builtins
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from meshnode.client import memory_requests as requests
from meshnode.client import memory_results as results
from meshnode.client.memory_requests import Fields, Filters
from meshnode.client.memory_results import Matches, Memories, Memory, MemoryReceipt
from meshnode.client.requests import report
from meshnode.client.results import document
from meshnode.client.sync.transport import Call
from meshnode.model.errors import InvalidError, MeshnodeError, OutcomeUnknownError
from meshnode.model.memories import DEFAULT_NAMESPACE
from meshnode.wire.v1.api_pb2 import Report
from meshnode.wire.v1.memory_pb2 import NewMemory


class MemoryClient:
    """The mesh's shared memory. Reads are answered from this node's copy."""

    def __init__(self, call: Call, quorum: int | None) -> None:
        self._call = call
        self._quorum = quorum

    def store(
        self,
        content: str,
        *,
        namespace: str = DEFAULT_NAMESPACE,
        dedupe_key: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
        **fields: Unpack[Fields],
    ) -> MemoryReceipt:
        """Store a new memory. A missed quorum is no error: see the receipt, and do not resend.

        After an OutcomeUnknownError, retry with its `dedupe_key`.
        """
        new = requests.new_memory(content, namespace, dedupe_key, fields)
        request = requests.store([new], self._quorum_or_default(quorum), timeout_s)
        return results.receipt(request, self._call(request))

    def store_many(
        self,
        memories: Iterable[Mapping[str, Any]],
        *,
        quorum: int | None = None,
        timeout_s: float = 10.0,
    ) -> "builtins.list[MemoryReceipt | MeshnodeError]":
        """Each item holds the arguments of `store`, and gets a receipt or an error, in order."""
        quorum = self._quorum_or_default(quorum)
        requests.store([], quorum, timeout_s)  # validates both, even if there is no valid item
        items = [_check_item(item) for item in memories]
        outcomes: list[MemoryReceipt | MeshnodeError] = []
        for part in requests.in_calls(item for item in items if isinstance(item, NewMemory)):
            request = requests.store(part, quorum, timeout_s)
            try:
                outcomes += results.receipts(request, self._call(request))
            except MeshnodeError as error:
                # Raise only if nothing can have been stored, so that no receipt is lost.
                if not outcomes and not isinstance(error, OutcomeUnknownError):
                    raise
                outcomes += [_error_for_item(error, item) for item in part]
        in_order = iter(outcomes)
        return [next(in_order) if isinstance(item, NewMemory) else item for item in items]

    def get(self, id: str) -> Memory:
        [memory] = results.memories(self._call(requests.get(id)))
        return memory

    def update(
        self,
        id: str,
        content: str | None = None,
        *,
        if_version: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
        **fields: Unpack[Fields],
    ) -> MemoryReceipt:
        """Fields that are left out are kept. `if_version` is checked on this node only."""
        request = requests.edit(
            id, content, fields, if_version, self._quorum_or_default(quorum), timeout_s
        )
        return results.receipt(request, self._call(request))

    def delete(
        self,
        id: str,
        *,
        if_version: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
    ) -> MemoryReceipt:
        """Delete the memory and all its versions for good, on every node."""
        request = requests.delete(id, if_version, self._quorum_or_default(quorum), timeout_s)
        return results.receipt(request, self._call(request))

    def list(
        self, *, limit: int = 50, after: str | None = None, **filters: Unpack[Filters]
    ) -> Memories:
        """A page of memories, the newest first."""
        return results.memories(self._call(requests.page(limit, after, **filters)))

    def history(self, id: str, *, limit: int = 50, after: str | None = None) -> Memories:
        """A page of one memory's versions, the newest first."""
        return results.memories(self._call(requests.history(id, limit, after)))

    def search(self, text: str, *, limit: int = 20, **filters: Unpack[Filters]) -> Matches:
        """Memories that have all the words. No character of the text has a special meaning."""
        return results.matches(self._call(requests.find(text, False, limit, None, **filters)))

    def recall(
        self,
        text: str,
        *,
        limit: int = 10,
        budget_tokens: int | None = None,
        **filters: Unpack[Filters],
    ) -> Matches:
        """Memories that are relevant to the text, by its words and, if enabled, its meaning."""
        request = requests.find(text, True, limit, budget_tokens, **filters)
        return results.matches(self._call(request))

    def namespaces(self) -> dict[str, int]:
        """The number of memories in each namespace."""
        listed = document(self._call(report(Report.TOPIC_NAMESPACES)))["namespaces"]
        return {each["namespace"]: each["count"] for each in listed}

    def _quorum_or_default(self, quorum: int | None) -> int | None:
        return self._quorum if quorum is None else quorum


def _check_item(item: Mapping[str, Any]) -> NewMemory | MeshnodeError:
    fields = dict(item)
    content, namespace, key = (fields.pop(n, None) for n in ("content", "namespace", "dedupe_key"))
    try:
        return requests.new_memory(content, namespace, key, fields)
    except TypeError as mistake:
        return InvalidError(f"These are not the arguments of `store`: {mistake}.")
    except MeshnodeError as refusal:
        return refusal


def _error_for_item(error: MeshnodeError, item: NewMemory) -> MeshnodeError:
    """A copy of a whole request's error, with the dedupe key of one of its items."""
    copy = type(error)(str(error))
    if isinstance(copy, OutcomeUnknownError):
        copy.dedupe_key = item.dedupe_key
    return copy
