"""The coding agents' CLIs that meshnode has hooks for, and the hook events that each sends."""

from enum import Enum, auto
from typing import NamedTuple


class EventKind(Enum):
    """What a hook event means, whichever name a CLI gives it."""

    START = auto()
    PROMPT = auto()
    BEFORE_TOOL = auto()
    AFTER_TOOL = auto()
    ASKING_USER = auto()
    BEFORE_COMPACTION = auto()
    AFTER_COMPACTION = auto()
    TURN_END = auto()
    TURN_ABORTED = auto()
    """The turn failed or was interrupted. Unlike at TURN_END, a hook cannot continue it."""
    NOTIFICATION = auto()
    END = auto()


class AgentCli(NamedTuple):
    name: str
    title: str
    events: dict[str, EventKind]
    continue_decision: str
    """The value of `decision` in a hook's output that keeps the agent's turn from ending."""


_COMMON_EVENTS = {
    "SessionStart": EventKind.START,
    "UserPromptSubmit": EventKind.PROMPT,
    "PreToolUse": EventKind.BEFORE_TOOL,
    "PostToolUse": EventKind.AFTER_TOOL,
    "PermissionRequest": EventKind.ASKING_USER,
    "PreCompact": EventKind.BEFORE_COMPACTION,
    "PostCompact": EventKind.AFTER_COMPACTION,
    "Stop": EventKind.TURN_END,
    "SessionEnd": EventKind.END,
}

CLAUDE = AgentCli(
    "claude",
    "Claude Code",
    {
        **_COMMON_EVENTS,
        "PostToolUseFailure": EventKind.AFTER_TOOL,
        "PostToolBatch": EventKind.AFTER_TOOL,
        "StopFailure": EventKind.TURN_ABORTED,
        "Notification": EventKind.NOTIFICATION,
    },
    "block",
)
CODEX = AgentCli("codex", "Codex", {**_COMMON_EVENTS, "Interrupt": EventKind.TURN_ABORTED}, "block")
GEMINI = AgentCli(
    "gemini",
    "Gemini CLI",
    {
        "SessionStart": EventKind.START,
        "BeforeAgent": EventKind.PROMPT,
        "BeforeTool": EventKind.BEFORE_TOOL,
        "AfterTool": EventKind.AFTER_TOOL,
        "Notification": EventKind.NOTIFICATION,
        "PreCompress": EventKind.BEFORE_COMPACTION,
        "AfterAgent": EventKind.TURN_END,
        "SessionEnd": EventKind.END,
    },
    "deny",
)

AGENT_CLIS = {cli.name: cli for cli in (CLAUDE, CODEX, GEMINI)}
