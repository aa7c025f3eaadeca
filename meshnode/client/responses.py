"""Turns the node's responses into the SDK's results and errors.

The table of operations is imported only where it is needed, so that commands start sooner.
"""

import json
from datetime import datetime
from typing import Any

from meshnode.client.results import Agent, Inbox, Message, Receipt, Refusal, Thread, Threads, Wake
from meshnode.model.errors import MeshnodeError, OutcomeUnknownError, error_for
from meshnode.model.mail import ACK_NAMES, POLICY_NAMES, PRIORITY_NAMES
from meshnode.model.names import inbox_of
from meshnode.model.routing import IDLE, OFFLINE
from meshnode.model.times import to_datetime
from meshnode.wire.v1.api_pb2 import InboxMessage, Request, Response
from meshnode.wire.v1.hub_pb2 import Hint
from meshnode.wire.v1.log_pb2 import ACK_STATUS_READ, Mail

ANSWER_S = 30.0
"""How long the node may take, beyond any wait that the request asks for."""
_DAY_S = 86_400


def patience_s(request: Request) -> float:
    """How long to wait for the answer. A JSON request gives its own wait as `timeout_secs`."""
    kind = request.WhichOneof("call") or "notify"
    if kind == "json_call":
        asked_s = _json_fields(request).get("timeout_secs")
        return ANSWER_S + (max(0, min(asked_s, _DAY_S)) if isinstance(asked_s, int | float) else 0)
    call = getattr(request, kind)
    return ANSWER_S + int(getattr(call, "timeout_ms", 0) or getattr(call, "wait_ms", 0)) / 1000


def may_resend(request: Request) -> bool:
    if request.HasField("notify") or request.HasField("attend"):
        return True  # Their rows say the same. `notify` and the hooks skip the import below.
    from meshnode.api.table import TABLE, UNSAFE

    row = TABLE.find(request)
    return row is not None and row.repeat is not UNSAFE


def checked(request: Request, response: Response) -> Response:
    if not response.HasField("failure"):
        return response
    error = error_for(response.failure.code, response.failure.message)
    raise _unknown(request, error) if isinstance(error, OutcomeUnknownError) else error


def after_loss(request: Request, cause: MeshnodeError) -> MeshnodeError:
    """The error for a request that was sent and never answered."""
    from meshnode.api.table import SAFE, TABLE

    row = TABLE.find(request)
    return cause if row is None or row.repeat is SAFE else _unknown(request, cause)


def _unknown(request: Request, cause: MeshnodeError) -> OutcomeUnknownError:
    memories = request.store_memories.memories
    is_single = len(memories) == 1 and not request.store_memories.importing
    key = memories[0].dedupe_key if is_single else request.notify.mail.dedupe_key
    key = key or _json_fields(request).get("dedupe_key") or ""
    if request.HasField("json_call") and not key:
        return OutcomeUnknownError(
            f"It is unknown whether it was done. {cause}\nCheck that before you try again."
        )
    return outcome_unknown(key, cause)


def outcome_unknown(dedupe_key: str, cause: MeshnodeError) -> OutcomeUnknownError:
    retry = f"send it again with this dedupe key: {dedupe_key}" if dedupe_key else "try again."
    error = OutcomeUnknownError(
        f"It is unknown whether it was stored. {cause}\nIt is safe to {retry}"
    )
    error.dedupe_key = dedupe_key or None
    return error


def _json_fields(request: Request) -> dict[str, Any]:
    return dict(json.loads(request.json_call.json or "{}"))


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
        Agent(a["agent_id"], a["agent_type"], tuple(a["nodes"]), a["state"], a["session_id"])
        for a in document(response)["agents"]
    ]


def threads(response: Response) -> Threads:
    page = document(response)
    listed = tuple(
        Thread(**{**each, "last_at": datetime.fromisoformat(each["last_at"])})
        for each in page["threads"]
    )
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
