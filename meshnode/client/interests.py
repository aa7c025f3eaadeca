"""The `interests` of a client, blocking and for asyncio."""

import builtins
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from meshnode.client.requests import label, not_text
from meshnode.client.responses import document
from meshnode.client.results import Result
from meshnode.model.interests import check_interest
from meshnode.wire.v1.api_pb2 import ChangeInterest, Request, Response


@dataclass(frozen=True, slots=True)
class Interest(Result):
    """A memory that matches it puts a pointer into the agent's inbox."""

    id: str
    agent_id: str
    text: str
    namespace: str
    tags: tuple[str, ...]
    threshold: float | None
    """None for the node's default."""
    created_at: datetime


class InterestClient:
    """`Client.interests`. They are kept on this node alone."""

    def __init__(self, call: Callable[[Request], Response]) -> None:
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
        return one(self._call(adding(text, namespace, tags, threshold)))

    def list(self) -> builtins.list[Interest]:
        return several(self._call(listing()))

    def remove(self, id: str) -> Interest:
        return one(self._call(removing(id)))


class AsyncInterestClient:
    """`AsyncClient.interests`."""

    def __init__(self, call: Callable[[Request], Awaitable[Response]]) -> None:
        self._call = call

    async def add(
        self,
        text: str,
        *,
        namespace: str | None = None,
        tags: Iterable[str] = (),
        threshold: float | None = None,
    ) -> Interest:
        return one(await self._call(adding(text, namespace, tags, threshold)))

    async def list(self) -> builtins.list[Interest]:
        return several(await self._call(listing()))

    async def remove(self, id: str) -> Interest:
        return one(await self._call(removing(id)))


def adding(
    text: str, namespace: str | None, tags: Iterable[str], threshold: float | None
) -> Request:
    listed, pattern = [tags] if isinstance(tags, str) else list(tags), (namespace or "").strip()
    check_interest(text, pattern, listed, threshold)
    try:
        call = ChangeInterest(
            action=ChangeInterest.ACTION_ADD,
            text=text,
            namespace=pattern,
            tags=listed,
            threshold=threshold,
        )
    except ValueError:
        raise not_text("interest") from None
    return Request(change_interest=call)


def listing() -> Request:
    return Request(change_interest=ChangeInterest(action=ChangeInterest.ACTION_LIST))


def removing(id_: str) -> Request:
    call = ChangeInterest(action=ChangeInterest.ACTION_REMOVE, id=label("id", id_))
    return Request(change_interest=call)


def one(response: Response) -> Interest:
    return _interest(document(response))


def several(response: Response) -> list[Interest]:
    return list(map(_interest, document(response)["interests"]))


def _interest(fields: dict[str, Any]) -> Interest:
    return Interest(
        id=fields["id"],
        agent_id=fields["agent_id"],
        text=fields["text"],
        namespace=fields["namespace"],
        tags=tuple(fields["tags"]),
        threshold=fields["threshold"],
        created_at=datetime.fromisoformat(fields["created_at"]),
    )
