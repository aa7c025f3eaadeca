"""The methods of `client.interests`."""

import builtins
from collections.abc import Iterable

from meshnode.client import memory_requests
from meshnode.client.aio.transport import AsyncCall
from meshnode.client.memory_results import Interest
from meshnode.client.results import document, from_json


class AsyncInterestClient:
    """Saved queries for the new memories that the agent wants to hear of, on this node only."""

    def __init__(self, call: AsyncCall) -> None:
        self._call = call

    async def add(
        self,
        text: str,
        *,
        namespace: str | None = None,
        tags: Iterable[str] = (),
        threshold: float | None = None,
    ) -> Interest:
        """Safe to repeat. `namespace` is a pattern, and a memory must have all the `tags`."""
        response = await self._call(memory_requests.add_interest(text, namespace, tags, threshold))
        return from_json(Interest, document(response))

    async def list(self) -> builtins.list[Interest]:
        response = await self._call(memory_requests.list_interests())
        return [from_json(Interest, each) for each in document(response)["interests"]]

    async def remove(self, id: str) -> Interest:
        return from_json(Interest, document(await self._call(memory_requests.remove_interest(id))))
