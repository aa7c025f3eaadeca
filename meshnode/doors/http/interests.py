"""Routes for an agent's interests."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from meshnode.client import interests, responses
from meshnode.client.interests import Interest
from meshnode.doors.http import inputs, replies
from meshnode.doors.http.exchange import Exchange
from meshnode.doors.http.operations import Operations
from meshnode.doors.http.replies import Reply

operations = Operations()


class NewInterest(inputs.Input):
    """`namespace` is a pattern, and a memory must have all the `tags`."""

    text: str
    namespace: str | None = None
    tags: Annotated[list[str], Field(fail_fast=True)] | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Interests:
    interests: list[Interest]
    count: int


@dataclass(frozen=True)
class RemovedInterest(Interest):
    removed: Literal[True]


@operations.add("POST", "/interests", body=NewInterest, answer=Interest, statuses=(201,))
async def add_interest(exchange: Exchange, body: NewInterest) -> Reply:
    """Have each memory that matches put a pointer into the acting agent's inbox."""
    exchange.agent()
    request = interests.add_request(body.text, body.namespace, body.tags or (), body.threshold)
    return replies.of(responses.document(await exchange.call(request)), 201)


@operations.add("GET", "/interests", answer=Interests)
async def list_interests(exchange: Exchange) -> Reply:
    """List the acting agent's interests on this node."""
    exchange.agent()
    return replies.of(responses.document(await exchange.call(interests.list_request())))


@operations.add("DELETE", "/interests/{id}", answer=RemovedInterest)
async def remove_interest(exchange: Exchange) -> Reply:
    """Remove one of the acting agent's interests."""
    exchange.agent()
    request = interests.remove_request(exchange.scope["path_params"]["id"])
    return replies.of(responses.document(await exchange.call(request)))
