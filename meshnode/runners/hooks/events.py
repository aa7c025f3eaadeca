"""From a hook's input to what the node is told and asked."""

import hashlib
import json
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.routing import IDLE, OFFLINE
from meshnode.runners.dialects import Dialect, Moment
from meshnode.wire.v1.api_pb2 import AgentState, Attend

MARK = "[meshnode]"
"""Opens every announcement. A CLI may hand one back as a prompt, which no person then wrote."""

LEASES_S = {
    OFFLINE: 60,
    IDLE: 30 * 60,
    "active": 30 * 60,
    "running_tool": 60 * 60,
    "waiting_user": 4 * 60 * 60,
    "compacting": 10 * 60,
}
"""Long enough for a state's usual silence. A killed CLI's lease keeps a new session from being
started, so no longer."""

_STEPS = {
    Moment.START: (IDLE, Attend.OCCASION_PROMPT),
    Moment.PROMPT: ("active", Attend.OCCASION_PROMPT),
    Moment.BEFORE_TOOL: ("running_tool", Attend.OCCASION_UNSPECIFIED),
    Moment.AFTER_TOOL: ("active", Attend.OCCASION_BOUNDARY),
    Moment.ASKING: ("waiting_user", Attend.OCCASION_UNSPECIFIED),
    Moment.BEFORE_COMPACTION: ("compacting", Attend.OCCASION_UNSPECIFIED),
    Moment.AFTER_COMPACTION: ("active", Attend.OCCASION_UNSPECIFIED),
    Moment.TURN_END: (IDLE, Attend.OCCASION_TURN_END),
    Moment.REST: (IDLE, Attend.OCCASION_UNSPECIFIED),
    Moment.END: (OFFLINE, Attend.OCCASION_UNSPECIFIED),
}

UNENDED_COMPACTION_S = 60

_QUESTIONS = ("permission_prompt", "elicitation_dialog", "ToolPermission", "")
"""Kinds of notification. One of no kind counts, since nothing is typed at an agent that waits."""


class Event(NamedTuple):
    name: str
    moment: Moment
    session_id: str
    folder: str
    tool: str
    cause: str
    """The `source` of a start, or the `trigger` of a compaction."""
    continued: bool
    is_echo: bool
    """The prompt is an announcement."""


def parse(dialect: Dialect, data: bytes) -> Event | None:
    """None for an event that says nothing about the session itself."""
    try:
        fields = json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InvalidError(f"The input is no JSON object. {dialect.title} sends one on stdin.")

    def text(key: str) -> str:
        value = fields.get(key)
        return value if isinstance(value, str) else ""

    moment = dialect.events.get(text("hook_event_name"))
    if moment is Moment.NOTIFICATION:
        moment = Moment.ASKING if text("notification_type") in _QUESTIONS else None
    # A subagent may run while its parent rests. Only its questions take over the terminal.
    if moment is None or (fields.get("agent_id") and moment is not Moment.ASKING):
        return None
    return Event(
        name=text("hook_event_name"),
        moment=moment,
        session_id=_as_session_id(text("session_id")),
        folder=text("cwd"),
        tool=text("tool_name"),
        cause=text("source") or text("trigger"),
        continued=fields.get("stop_hook_active") is True,
        is_echo=MARK in text("prompt"),
    )


def _as_session_id(text: str) -> str:
    """The node takes only short, printable ids, and would refuse the whole report for another."""
    if len(text) <= limits.SESSION_CHARS and all("!" <= each <= "~" for each in text):
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def question(event: Event) -> Attend:
    state, occasion = _STEPS[event.moment]
    begins = event.moment is Moment.START
    if begins and event.cause == "compact":
        # If a person asked for it, the event that ends it, or the next prompt, comes after this.
        state, begins = "active", False
    if event.moment is Moment.AFTER_COMPACTION and event.cause == "manual":
        state = IDLE
    if event.moment is Moment.PROMPT and event.is_echo:
        occasion = Attend.OCCASION_UNSPECIFIED
    asked = Attend(
        occasion=occasion, report=report(state, event.session_id), continued=event.continued
    )
    asked.report.begins = begins
    if ends_unseen(event):
        asked.report.lease_ms = 1000 * UNENDED_COMPACTION_S
    return asked


def ends_unseen(event: Event) -> bool:
    """Gemini CLI is idle again after /compress, and no event says so."""
    return event.name == "PreCompress" and event.cause == "manual"


def report(state: str, session_id: str) -> AgentState:
    return AgentState(state=state, lease_ms=1000 * LEASES_S[state], session_id=session_id)
