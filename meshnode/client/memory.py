"""The `memory` of a client, blocking and for asyncio."""

import builtins
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Unpack

from meshnode.client import memory_requests as requests
from meshnode.client import memory_results as results
from meshnode.client.bulk import Bulk
from meshnode.client.memory_requests import Fields, Filters
from meshnode.client.memory_results import Matches, Memories, Memory, MemoryReceipt
from meshnode.client.requests import report
from meshnode.client.responses import document
from meshnode.model.errors import MeshnodeError
from meshnode.model.memories import DEFAULT_NAMESPACE
from meshnode.wire.v1.api_pb2 import Report, Request, Response


class MemoryClient:
    """`Client.memory`. Reads are local to the node."""

    def __init__(self, call: Callable[[Request], Response], quorum: int | None) -> None:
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
        """A missed quorum is no error: see the receipt, and do not store it again.

        After an OutcomeUnknownError, retry with its `dedupe_key`.
        """
        new = requests.new_memory(content, namespace, dedupe_key, fields)
        request = requests.store([new], self._needed(quorum), timeout_s)
        return results.receipt(request, self._call(request))

    def store_many(
        self,
        memories: Iterable[Mapping[str, Any]],
        *,
        quorum: int | None = None,
        timeout_s: float = 10.0,
    ) -> "builtins.list[MemoryReceipt | MeshnodeError]":
        """Each item holds the arguments of `store`, and gets a receipt or an error, in order."""
        bulk = Bulk(memories, self._needed(quorum), timeout_s)
        for request in bulk.requests():
            try:
                bulk.answered(request, self._call(request))
            except MeshnodeError as error:
                bulk.failed(request, error)
        return bulk.results()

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
        request = requests.edit(id, content, fields, if_version, self._needed(quorum), timeout_s)
        return results.receipt(request, self._call(request))

    def delete(
        self,
        id: str,
        *,
        if_version: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
    ) -> MemoryReceipt:
        """For good, on every node, with all its versions."""
        request = requests.delete(id, if_version, self._needed(quorum), timeout_s)
        return results.receipt(request, self._call(request))

    def list(
        self, *, limit: int = 50, after: str | None = None, **filters: Unpack[Filters]
    ) -> Memories:
        """A page, the newest first."""
        return results.memories(self._call(requests.page(filters, limit, after)))

    def history(self, id: str, *, limit: int = 50, after: str | None = None) -> Memories:
        """A page of one memory's versions, the newest first."""
        return results.memories(self._call(requests.history(id, limit, after)))

    def search(self, text: str, *, limit: int = 20, **filters: Unpack[Filters]) -> Matches:
        """Memories that have all the words. No character of the text has a special meaning."""
        return results.matches(self._call(requests.find(text, filters, limit, False, None)))

    def recall(
        self,
        text: str,
        *,
        limit: int = 10,
        budget_tokens: int | None = None,
        **filters: Unpack[Filters],
    ) -> Matches:
        """What bears on the text: by its words and, if the node can, by its meaning."""
        request = requests.find(text, filters, limit, True, budget_tokens)
        return results.matches(self._call(request))

    def namespaces(self) -> dict[str, int]:
        """How many memories each has."""
        listed = document(self._call(report(Report.TOPIC_NAMESPACES)))["namespaces"]
        return {each["namespace"]: each["count"] for each in listed}

    def _needed(self, quorum: int | None) -> int | None:
        return self._quorum if quorum is None else quorum


class AsyncMemoryClient:
    """`AsyncClient.memory`."""

    def __init__(self, call: Callable[[Request], Awaitable[Response]], quorum: int | None) -> None:
        self._call = call
        self._quorum = quorum

    async def store(
        self,
        content: str,
        *,
        namespace: str = DEFAULT_NAMESPACE,
        dedupe_key: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
        **fields: Unpack[Fields],
    ) -> MemoryReceipt:
        new = requests.new_memory(content, namespace, dedupe_key, fields)
        request = requests.store([new], self._needed(quorum), timeout_s)
        return results.receipt(request, await self._call(request))

    async def store_many(
        self,
        memories: Iterable[Mapping[str, Any]],
        *,
        quorum: int | None = None,
        timeout_s: float = 10.0,
    ) -> "builtins.list[MemoryReceipt | MeshnodeError]":
        bulk = Bulk(memories, self._needed(quorum), timeout_s)
        for request in bulk.requests():
            try:
                bulk.answered(request, await self._call(request))
            except MeshnodeError as error:
                bulk.failed(request, error)
        return bulk.results()

    async def get(self, id: str) -> Memory:
        [memory] = results.memories(await self._call(requests.get(id)))
        return memory

    async def update(
        self,
        id: str,
        content: str | None = None,
        *,
        if_version: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
        **fields: Unpack[Fields],
    ) -> MemoryReceipt:
        request = requests.edit(id, content, fields, if_version, self._needed(quorum), timeout_s)
        return results.receipt(request, await self._call(request))

    async def delete(
        self,
        id: str,
        *,
        if_version: str | None = None,
        quorum: int | None = None,
        timeout_s: float = 2.0,
    ) -> MemoryReceipt:
        request = requests.delete(id, if_version, self._needed(quorum), timeout_s)
        return results.receipt(request, await self._call(request))

    async def list(
        self, *, limit: int = 50, after: str | None = None, **filters: Unpack[Filters]
    ) -> Memories:
        return results.memories(await self._call(requests.page(filters, limit, after)))

    async def history(self, id: str, *, limit: int = 50, after: str | None = None) -> Memories:
        return results.memories(await self._call(requests.history(id, limit, after)))

    async def search(self, text: str, *, limit: int = 20, **filters: Unpack[Filters]) -> Matches:
        return results.matches(await self._call(requests.find(text, filters, limit, False, None)))

    async def recall(
        self,
        text: str,
        *,
        limit: int = 10,
        budget_tokens: int | None = None,
        **filters: Unpack[Filters],
    ) -> Matches:
        request = requests.find(text, filters, limit, True, budget_tokens)
        return results.matches(await self._call(request))

    async def namespaces(self) -> dict[str, int]:
        listed = document(await self._call(report(Report.TOPIC_NAMESPACES)))["namespaces"]
        return {each["namespace"]: each["count"] for each in listed}

    def _needed(self, quorum: int | None) -> int | None:
        return self._quorum if quorum is None else quorum
