"""Turns the node's responses into the SDK's results."""

import json
from datetime import datetime
from typing import Any, TypeVar

from meshnode.client.results import Agent, Inbox, Message, Receipt, Refusal, Thread, Threads, Wake
from meshnode.model.mail import ACK_NAMES, POLICY_NAMES, PRIORITY_NAMES
from meshnode.model.names import inbox_of
from meshnode.model.routing import IDLE, OFFLINE
from meshnode.model.times import to_datetime
from meshnode.wire.v1.api_pb2 import InboxMessage, Request, Response
from meshnode.wire.v1.hub_pb2 import Hint
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, Mail

R = TypeVar("R")


def document(response: Response) -> dict[str, Any]:
    return dict(json.loads(response.document))


def from_json(kind: type[R], values: dict[str, Any]) -> R:
    """The inverse of `to_dict`, for a result that holds no other. It ignores unknown fields."""
    converters: dict[object, Any] = {datetime: datetime.fromisoformat, tuple[str, ...]: tuple}
    types = kind.__annotations__.items()
    return kind(*(converters.get(type_, lambda same: same)(values[name]) for name, type_ in types))


def receipt(sender: str, request: Request, response: Response) -> Receipt:
    wire = response.receipt
    refused_by = wire.refused_by
    refusals = tuple(Refusal(each.node, each.reason) for each in refused_by) if refused_by else ()
    return Receipt(
        id=wire.id.hex(),
        sender=sender,
        to=wire.to,
        quorum_met=wire.quorum_met,
        acks=wire.acks,
        needed=wire.needed,
        duplicate=wire.duplicate,
        dedupe_key=request.notify.mail.dedupe_key,
        reason=wire.reason or None,
        refused_by=refusals,
    )


def inbox(agent_id: str, response: Response) -> Inbox:
    page = response.page
    return Inbox(
        messages=tuple(_message(agent_id, each) for each in page.messages),
        count=len(page.messages),
        unread_count=page.unread_count,
        next_cursor=page.next_cursor,
        has_more=page.has_more,
        warning=page.warning or None,
    )


def agents(response: Response) -> list[Agent]:
    return [from_json(Agent, each) for each in document(response)["agents"]]


def threads(response: Response) -> Threads:
    page = document(response)
    listed = tuple(from_json(Thread, each) for each in page["threads"])
    return Threads(listed, len(listed), page["next_cursor"], page["has_more"])


def wake(agent_id: str, hub_id: str, hint: Hint) -> Wake:
    return Wake(
        reason=hint.reason,
        agent_id=agent_id,
        hub_id=hub_id,
        inbox_row_id=hint.message_id.hex() or None,
        namespace=hint.namespace or inbox_of(agent_id),
        sender=hint.sender or None,
        digest=hint.digest.hex() or None,
        seq_high_watermark=hint.high_watermark,
        inbox_count=hint.unread_count,
        wake_id=hint.wake_id.hex() or None,
        recipient_state=hint.recipient_state,
        decision=hint.decision or None,
        memory_id=hint.memory_id.hex() or None,
        change=hint.change or None,
    )


def polled(reason: str, counted: Response, asked: Response) -> Hint:
    """Makes a hint from the two answers to `requests.poll`."""
    # A listener that polls has no hub connection, so the node may take its agent for offline.
    status = document(asked)
    return Hint(
        reason=reason,
        high_watermark=counted.page.high_watermark,
        unread_count=counted.page.unread_count,
        recipient_state=status["state"].replace(OFFLINE, IDLE),
        decision=status["decision"] if counted.page.unread_count else "",
    )


def _message(agent_id: str, wire: InboxMessage) -> Message:
    mail, id_ = Mail.FromString(wire.mail), wire.id.hex()
    return Message(
        id=id_,
        sender=wire.sender,
        to=wire.to or agent_id,
        origin=wire.origin,
        title=mail.title,
        payload=mail.payload,
        created_at=to_datetime(wire.clock),
        expires_at=to_datetime(wire.expires_at_ms * 1000) if wire.expires_at_ms else None,
        read=wire.status >= ACK_STATUS_READ,
        ack_status=ACK_NAMES.get(wire.status),
        priority=PRIORITY_NAMES.get(mail.priority, PRIORITY_NAMES[0]),
        interrupt_policy=POLICY_NAMES.get(mail.interrupt_policy, POLICY_NAMES[0]),
        conversation_id=mail.conversation_id or id_,
        correlation_id=mail.correlation_id or None,
        context_refs=tuple(mail.context_refs),
        requires_reply=mail.requires_reply,
        dedupe_key=mail.dedupe_key,
        conflict=wire.conflict,
        wake_id=wire.wake_id.hex() or None,
        recipient_state=wire.recipient_state or None,
    )
