# Generated from meshnode/client/aio/interests.py by `make client`. Do not edit.
"""The methods of `client.interests`."""

import builtins
from collections.abc import Iterable

from meshnode.client import memory_requests
from meshnode.client.memory_results import Interest
from meshnode.client.results import document, from_json
from meshnode.client.sync.transport import Call


class InterestClient:
    """Saved queries for the new memories that the agent wants to hear of, on this node only."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def add(
        self,
        text: str,
        *,
        namespace: str | None = None,
        tags: Iterable[str] = (),
        threshold: float | None = None,
    ) -> Interest:
        """Safe to repeat. `namespace` is a pattern, and a memory must have all the `tags`."""
        response = self._call(memory_requests.add_interest(text, namespace, tags, threshold))
        return from_json(Interest, document(response))

    def list(self) -> builtins.list[Interest]:
        response = self._call(memory_requests.list_interests())
        return [from_json(Interest, each) for each in document(response)["interests"]]

    def remove(self, id: str) -> Interest:
        return from_json(Interest, document(self._call(memory_requests.remove_interest(id))))
