"""The hook events of each CLI, and what each says about a session."""

from enum import Enum, auto
from typing import NamedTuple


class Moment(Enum):
    START = auto()
    PROMPT = auto()
    BEFORE_TOOL = auto()
    AFTER_TOOL = auto()
    ASKING = auto()
    BEFORE_COMPACTION = auto()
    AFTER_COMPACTION = auto()
    TURN_END = auto()
    REST = auto()
    """The turn is over, and the hook cannot make it go on."""
    NOTIFICATION = auto()
    END = auto()


class Dialect(NamedTuple):
    name: str
    title: str
    events: dict[str, Moment]
    go_on: str
    """The `decision` that keeps a turn from ending."""


_SHARED = {
    "SessionStart": Moment.START,
    "UserPromptSubmit": Moment.PROMPT,
    "PreToolUse": Moment.BEFORE_TOOL,
    "PostToolUse": Moment.AFTER_TOOL,
    "PermissionRequest": Moment.ASKING,
    "PreCompact": Moment.BEFORE_COMPACTION,
    "PostCompact": Moment.AFTER_COMPACTION,
    "Stop": Moment.TURN_END,
    "SessionEnd": Moment.END,
}

CLAUDE = Dialect(
    "claude",
    "Claude Code",
    {
        **_SHARED,
        "PostToolUseFailure": Moment.AFTER_TOOL,
        "PostToolBatch": Moment.AFTER_TOOL,
        "StopFailure": Moment.REST,
        "Notification": Moment.NOTIFICATION,
    },
    "block",
)
CODEX = Dialect("codex", "Codex", {**_SHARED, "Interrupt": Moment.REST}, "block")
GEMINI = Dialect(
    "gemini",
    "Gemini CLI",
    {
        "SessionStart": Moment.START,
        "BeforeAgent": Moment.PROMPT,
        "BeforeTool": Moment.BEFORE_TOOL,
        "AfterTool": Moment.AFTER_TOOL,
        "Notification": Moment.NOTIFICATION,
        "PreCompress": Moment.BEFORE_COMPACTION,
        "AfterAgent": Moment.TURN_END,
        "SessionEnd": Moment.END,
    },
    "deny",
)

DIALECTS = {dialect.name: dialect for dialect in (CLAUDE, CODEX, GEMINI)}
