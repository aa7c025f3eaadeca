"""From responses to the SDK's results and errors."""

import json
from typing import Any

from meshnode.client.results import Agent, Inbox, Message, Receipt, Refusal, Wake
from meshnode.model.clock import to_datetime
from meshnode.model.errors import MeshnodeError, OutcomeUnknownError, error_for
from meshnode.model.mail import ACK_NAMES, POLICY_NAMES, PRIORITY_NAMES
from meshnode.model.names import inbox_of
from meshnode.wire.v1.api_pb2 import InboxMessage, Request, Response
from meshnode.wire.v1.hub_pb2 import Hint
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, Mail

ANSWER_S = 30.0
"""How long the node may take, beyond any wait that the request asks for."""


def patience_s(request: Request) -> float:
    return ANSWER_S + (request.notify.timeout_ms + request.inbox.wait_ms) / 1000


def checked(request: Request, response: Response) -> Response:
    if not response.HasField("failure"):
        return response
    error = error_for(response.failure.code, response.failure.message)
    raise outcome_unknown(request, error) if isinstance(error, OutcomeUnknownError) else error


def after_loss(request: Request, cause: MeshnodeError) -> MeshnodeError:
    """The error for a request that was sent and never answered."""
    return outcome_unknown(request, cause) if request.HasField("notify") else cause


def outcome_unknown(request: Request, cause: MeshnodeError) -> OutcomeUnknownError:
    if not request.HasField("notify"):
        return OutcomeUnknownError(f"{cause} It is safe to try again.")
    key = request.notify.mail.dedupe_key
    error = OutcomeUnknownError(
        f"It is unknown whether the message was stored. {cause}\nIt is safe to send it again with"
        f" this dedupe key: {key}"
    )
    error.dedupe_key = key
    return error


def document(response: Response) -> dict[str, Any]:
    return dict(json.loads(response.document))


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
    return [
        Agent(each["agent_id"], each["agent_type"], tuple(each["nodes"]), each["state"])
        for each in document(response)["agents"]
    ]


def wake(agent_id: str, hub_id: str, hint: Hint) -> Wake:
    return Wake(
        reason=hint.reason,
        agent_id=agent_id,
        hub_id=hub_id,
        inbox_row_id=hint.message_id.hex() or None,
        namespace=inbox_of(agent_id),
        sender=hint.sender or None,
        digest=hint.digest.hex() or None,
        seq_high_watermark=hint.high_watermark,
        inbox_count=hint.unread_count,
        wake_id=hint.wake_id.hex() or None,
        recipient_state=hint.recipient_state,
        decision=hint.decision or None,
    )


def _message(agent_id: str, wire: InboxMessage) -> Message:
    mail, id_ = Mail.FromString(wire.mail), wire.id.hex()
    return Message(
        id=id_,
        sender=wire.sender,
        to=agent_id,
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
    )
