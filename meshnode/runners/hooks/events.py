"""Parses a hook event, and turns it into an `Attend`: a report of state and a check for mail."""

import hashlib
import json
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.errors import InvalidError
from meshnode.model.routing import IDLE, OFFLINE
from meshnode.runners.agent_clis import AgentCli, EventKind
from meshnode.wire.v1.api_pb2 import AgentState, Attend

ANNOUNCEMENT_PREFIX = "[meshnode]"
"""Starts each announcement of mail, so that one which comes back as a prompt is recognised."""

LEASES_S = {
    OFFLINE: 60,
    IDLE: 30 * 60,
    "active": 30 * 60,
    "running_tool": 60 * 60,
    "waiting_user": 4 * 60 * 60,
    "compacting": 10 * 60,
}
"""How long the node believes each reported state. This lease only just outlasts the usual gap
between events, because after a CLI is killed no new session is started until the lease lapses."""

_STATES_AND_OCCASIONS = {
    EventKind.START: (IDLE, Attend.OCCASION_PROMPT),
    EventKind.PROMPT: ("active", Attend.OCCASION_PROMPT),
    EventKind.BEFORE_TOOL: ("running_tool", Attend.OCCASION_UNSPECIFIED),
    EventKind.AFTER_TOOL: ("active", Attend.OCCASION_BOUNDARY),
    EventKind.ASKING_USER: ("waiting_user", Attend.OCCASION_UNSPECIFIED),
    EventKind.BEFORE_COMPACTION: ("compacting", Attend.OCCASION_UNSPECIFIED),
    EventKind.AFTER_COMPACTION: ("active", Attend.OCCASION_UNSPECIFIED),
    EventKind.TURN_END: (IDLE, Attend.OCCASION_TURN_END),
    EventKind.TURN_ABORTED: (IDLE, Attend.OCCASION_UNSPECIFIED),
    EventKind.END: (OFFLINE, Attend.OCCASION_UNSPECIFIED),
}

GEMINI_COMPRESS_LEASE_S = 60

_USER_PROMPTS = ("permission_prompt", "elicitation_dialog", "ToolPermission", "")
"""The notification types that mean the CLI waits for its user's answer. A missing type counts too,
to be safe: `watch --tmux-target` types nothing into a session that is waiting for an answer."""


class Event(NamedTuple):
    name: str
    kind: EventKind
    session_id: str
    folder: str
    tool: str
    cause: str
    """Why a session started (the event's `source`), or why it compacts (its `trigger`)."""
    continued: bool
    """Whether a hook has already kept this turn from ending."""
    is_announcement: bool
    """Whether the prompt is meshnode's own announcement of mail, and not a person's text."""


def parse_event(cli: AgentCli, data: bytes) -> Event | None:
    """Returns None for an event that does not change the session's state."""
    try:
        fields = json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InvalidError(f"The input is no JSON object. {cli.title} sends one on stdin.")

    def text(key: str) -> str:
        value = fields.get(key)
        return value if isinstance(value, str) else ""

    kind = cli.events.get(text("hook_event_name"))
    if kind is EventKind.NOTIFICATION:
        kind = EventKind.ASKING_USER if text("notification_type") in _USER_PROMPTS else None
    # A subagent may run while its parent is idle, so only its questions to the user count.
    if kind is None or (fields.get("agent_id") and kind is not EventKind.ASKING_USER):
        return None
    return Event(
        name=text("hook_event_name"),
        kind=kind,
        session_id=_as_session_id(text("session_id")),
        folder=text("cwd"),
        tool=text("tool_name"),
        cause=text("source") or text("trigger"),
        continued=fields.get("stop_hook_active") is True,
        is_announcement=ANNOUNCEMENT_PREFIX in text("prompt"),
    )


def _as_session_id(text: str) -> str:
    """Hashes an id that is too long or not printable, since the node would refuse the report."""
    if len(text) <= limits.SESSION_CHARS and all("!" <= each <= "~" for each in text):
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def attend_request(event: Event) -> Attend:
    """The state to report for this event, and the occasion, which decides what mail to announce."""
    state, occasion = _STATES_AND_OCCASIONS[event.kind]
    begins = event.kind is EventKind.START
    if begins and event.cause == "compact":
        # A compaction is no new session. After a manual one, a later event sets the state.
        state, begins = "active", False
    if event.kind is EventKind.AFTER_COMPACTION and event.cause == "manual":
        state = IDLE
    if event.kind is EventKind.PROMPT and event.is_announcement:
        occasion = Attend.OCCASION_UNSPECIFIED
    request = Attend(
        occasion=occasion, report=agent_state(state, event.session_id), continued=event.continued
    )
    request.report.begins = begins
    if is_gemini_compress(event):
        request.report.lease_ms = 1000 * GEMINI_COMPRESS_LEASE_S
    return request


def is_gemini_compress(event: Event) -> bool:
    """Whether this is Gemini CLI's /compress, after which it goes idle without sending an event."""
    return event.name == "PreCompress" and event.cause == "manual"


def agent_state(state: str, session_id: str) -> AgentState:
    return AgentState(state=state, lease_ms=1000 * LEASES_S[state], session_id=session_id)
