"""The `Interest` result, and the requests that add, list and remove interests."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from meshnode.client.requests import label, not_text
from meshnode.client.results import Result
from meshnode.model.interests import check_interest
from meshnode.wire.v1.api_pb2 import ChangeInterest, Request


@dataclass(frozen=True, slots=True)
class Interest(Result):
    """A saved query. For each memory that matches it, the agent gets a message with its id."""

    id: str
    agent_id: str
    text: str
    namespace: str
    tags: tuple[str, ...]
    threshold: float | None
    """None for the node's default."""
    created_at: datetime


def add_request(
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


def list_request() -> Request:
    return Request(change_interest=ChangeInterest(action=ChangeInterest.ACTION_LIST))


def remove_request(id_: str) -> Request:
    call = ChangeInterest(action=ChangeInterest.ACTION_REMOVE, id=label("id", id_))
    return Request(change_interest=call)


def parse(fields: dict[str, Any]) -> Interest:
    return Interest(
        id=fields["id"],
        agent_id=fields["agent_id"],
        text=fields["text"],
        namespace=fields["namespace"],
        tags=tuple(fields["tags"]),
        threshold=fields["threshold"],
        created_at=datetime.fromisoformat(fields["created_at"]),
    )
