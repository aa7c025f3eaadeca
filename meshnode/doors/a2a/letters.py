"""From a message for an agent to the mail that carries it."""

import json
from typing import Annotated

from a2a.types import Message, Part
from pydantic import Field

from meshnode.client import requests
from meshnode.doors import schemas
from meshnode.doors.a2a import parsing
from meshnode.doors.rest import inputs
from meshnode.doors.schemas import priority_name
from meshnode.model import limits
from meshnode.runtime.receipts import DEFAULT_TIMEOUT_S
from meshnode.wire.v1.api_pb2 import Notify


class _Options(inputs.Input):
    """In the message's metadata."""

    title: str | None = None
    priority: inputs.Rank | str | None = None
    interrupt_policy: str | None = None
    ttl_secs: Annotated[float, Field(gt=0, le=limits.TTL_S)] | None = None


def to_mail(agent: str, message: Message) -> Notify:
    options = schemas.from_body(_Options, parsing.plain(message.metadata))
    request = requests.notify(
        to=agent,
        payload="\n\n".join(map(_text_of, message.parts)),
        title=options.title or "",
        dedupe_key=None,
        quorum=None,
        timeout_s=DEFAULT_TIMEOUT_S,
        priority=priority_name(options.priority),
        interrupt_policy=options.interrupt_policy or "wake",
        reply_to=None,
        conversation_id=None,
        correlation_id=None,
        context_refs=[part.url for part in message.parts if part.url],
        requires_reply=True,
        ttl_s=options.ttl_secs,
        allow_unknown=False,
    )
    return request.notify


def _text_of(part: Part) -> str:
    if part.HasField("data"):
        return json.dumps(parsing.plain(part.data), ensure_ascii=False)
    return part.text or part.url
