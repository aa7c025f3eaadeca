"""Checks the SDK's arguments and builds requests from them."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from meshnode.client.results import Message
from meshnode.model import limits, mail
from meshnode.model.errors import InvalidError, TooLargeError, excerpt
from meshnode.model.globs import check_namespace_globs, split_list
from meshnode.model.names import check_agent_id
from meshnode.model.routing import STATES
from meshnode.wire.v1 import api_pb2 as pb
from meshnode.wire.v1.api_pb2 import Request

T = TypeVar("T")

ACK_IDS = 50_000  # The most ids in one call.

Acked = str | Message | Iterable[str | Message] | None


def notify(
    to: str | None,
    payload: str,
    title: str = "",
    dedupe_key: str | None = None,
    quorum: int | None = None,
    timeout_s: float = 2.0,
    priority: str = "normal",
    interrupt_policy: str = "inject_next_turn",
    reply_to: str | None = None,
    conversation_id: str | None = None,
    correlation_id: str | None = None,
    context_refs: Iterable[str] = (),
    requires_reply: bool = False,
    ttl_s: float | None = None,
    allow_unknown: bool = False,
) -> Request:
    request = Request()
    call = request.notify
    if reply_to is not None:
        call.reply_to = mail.parse_message_id(reply_to)
    if to is not None:
        call.to = check_agent_id(to)
    elif reply_to is None:
        raise InvalidError("Name a recipient, or a message to reply to.")
    set_quorum(call, quorum, timeout_s)
    if ttl_s is not None:
        call.ttl_ms = milliseconds("ttl", ttl_s, limits.TTL_S)
    if allow_unknown:
        call.allow_unknown = True

    message = call.mail
    if priority != "normal":
        message.priority = _choice("priority", priority, mail.PRIORITIES)
    if interrupt_policy != "inject_next_turn":
        message.interrupt_policy = _choice("interrupt policy", interrupt_policy, mail.POLICIES)
    if requires_reply:
        message.requires_reply = True
    try:
        message.dedupe_key = mail.mint_dedupe_key() if dedupe_key is None else dedupe_key
        message.payload = payload
        if title:
            message.title = title
        if conversation_id:
            message.conversation_id = conversation_id
        if correlation_id:
            message.correlation_id = correlation_id
        if context_refs:
            message.context_refs[:] = as_list(context_refs)
    except ValueError:
        raise not_text("message") from None
    mail.check_mail(message)
    return request


def set_quorum(write: Any, quorum: int | None, timeout_s: float) -> None:
    if quorum is not None:
        write.quorum = within("quorum", quorum, 1, limits.QUORUM)
    write.timeout_ms = milliseconds("timeout", timeout_s, limits.QUORUM_TIMEOUT_S)


def inbox(
    include_acked: bool,
    limit: int,
    after: str | None = None,
    id: str | None = None,
    conversation_id: str | None = None,
    newest: bool = False,
    peek: bool = False,
) -> Request:
    request = Request()
    call = request.inbox
    call.limit = page_rows(limit)
    call.all, call.newest, call.peek = include_acked, newest, peek
    call.after = label("cursor", after)
    call.conversation_id = label("conversation id", conversation_id)
    if id is not None:
        call.id = mail.parse_message_id(id)
    return request


def ack(ids: Acked, through: str | None, all: bool, status: str) -> Request | None:
    """Returns None for an empty list of ids. That is no error, since a page can be empty."""
    if (ids is not None) + (through is not None) + all != 1:
        raise InvalidError("Say what to ack in one way: by ids, through a cursor, or all.")
    call = pb.Ack(status=_choice("ack status", status, mail.ACK_STATUSES), all=all)
    call.through = label("cursor", through)
    if ids is not None:
        listed = [ids] if isinstance(ids, str | Message) else list(ids)
        if len(listed) > ACK_IDS:
            raise TooLargeError(f"One ack can name {ACK_IDS:,} ids. Ack through a cursor instead.")
        call.ids[:] = [mail.parse_message_id(m.id if isinstance(m, Message) else m) for m in listed]
        if not listed:
            return None
    return Request(ack=call)


def register(
    agent_id: str, agent_type: str | None, namespaces: Iterable[str] | None = None
) -> Request:
    if not agent_id:
        raise InvalidError("Say which agent to register: give its id, or set MESHNODE_AGENT.")
    call = pb.ChangeAgent(action=pb.ChangeAgent.ACTION_REGISTER, agent_id=agent_id)
    if agent_type is not None:
        call.agent_type = label("agent type", agent_type)
    if namespaces is not None:
        call.namespaces.globs[:] = patterns(namespaces)
        call.namespaces.SetInParent()
    return Request(change_agent=call)


def patterns(namespaces: Iterable[str]) -> tuple[str, ...]:
    return check_namespace_globs(split_list(as_list(namespaces)))


def set_state(
    state: str, lease_s: float, session_id: str | None = None, begins: bool = False
) -> Request:
    chosen = _choice("state", state, dict(zip(STATES, STATES, strict=True)))
    lease_ms = milliseconds("lease", lease_s, limits.LEASE_S)
    session = label("session id", session_id)
    report = pb.AgentState(state=chosen, lease_ms=lease_ms, session_id=session, begins=begins)
    return Request(agent_state=report)


def threads(conversation_id: str | None, limit: int, after: str | None) -> Request:
    if conversation_id is not None and not conversation_id:
        raise InvalidError("The conversation id is empty. Take one from `meshnode threads`.")
    call = pb.ReadThreads(limit=page_rows(limit), after=label("cursor", after))
    call.conversation_id = label("conversation id", conversation_id)
    return Request(threads=call)


def poll() -> tuple[Request, Request]:
    """The two requests of a listener that polls: for the inbox's counts and the agent's state."""
    return Request(inbox=pb.ReadInbox(limit=1, peek=True, id=b"\0")), Request(attend=pb.Attend())


def report(topic: pb.Report.Topic) -> Request:
    return Request(report=pb.Report(topic=topic))


def check_wait(wait_s: float) -> float:
    if not wait_s >= 0:
        raise InvalidError(f"A wait is 0 seconds or more, not {wait_s}.")
    return wait_s


def wait_ms(left_s: float) -> int:
    """The wait for the next long poll, when this much of the whole wait is left."""
    return math.ceil(min(max(left_s, 0.001), limits.WAIT_S) * 1000)


def as_list(texts: Iterable[str]) -> list[str]:
    """One text counts as a list of one, and not as a list of its characters."""
    return [texts] if isinstance(texts, str) else list(texts)


def page_rows(limit: int) -> int:
    return within("limit", limit, 1, limits.PAGE_ROWS)


def not_text(what: str) -> InvalidError:
    return InvalidError(
        f"The {what} is not valid UTF-8 text. Convert it to UTF-8, or encode binary data as base64."
    )


def label(what: str, text: str | None) -> str:
    """Checks a short text, such as a cursor or a tag. `what` names it in the error."""
    mail.check_length(what, text or "", limits.LABEL_CHARS)
    try:
        return (text or "").encode().decode()
    except UnicodeError:
        raise not_text(what) from None


def _choice(what: str, name: str, choices: Mapping[str, T]) -> T:
    try:
        return choices[name.strip().lower()]
    except KeyError:
        listed = ", ".join(choices)
        raise InvalidError(f"{excerpt(name)} is no {what}. Use one of: {listed}.") from None


def within(what: str, number: int, least: int, most: int) -> int:
    if not least <= number <= most:
        raise InvalidError(f"The {what} should be from {least} to {most}, not {number}.")
    return number


def milliseconds(what: str, seconds: float, most_s: float) -> int:
    if not 0 < seconds <= most_s:
        raise InvalidError(f"The {what} should be above 0 and at most {most_s} s, not {seconds}.")
    return math.ceil(seconds * 1000)


def quorum_from_environment() -> int | None:
    text = os.environ.get("MESHNODE_QUORUM", "").strip()
    if text and not (re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= limits.QUORUM):
        raise InvalidError(
            f"MESHNODE_QUORUM is {excerpt(text)}. Set it to a number of nodes, from 1 to"
            f" {limits.QUORUM}, or unset it."
        )
    return int(text) if text else None
