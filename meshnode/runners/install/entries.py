"""The hooks and the MCP server that `install` writes, and how they are known again."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from meshnode.model.home import Home
from meshnode.runners.bindings import CLI_VARIABLE
from meshnode.runners.dialects import CLAUDE, CODEX, GEMINI, Dialect, Moment
from meshnode.runners.install.program import arguments_of, program

Entry = dict[str, Any]

HOOK_S = 10
CODEX_LAST_HOOK_S = 3
"""Codex warns at each start if the hook for an interrupt or a session's end asks for more."""
WAITER_S = 21 * 86_400
"""Below the 2**31 ms at which a JavaScript timer overflows."""

_NOT_INSTALLED = ("PostToolBatch",)  # it would be one more process, just after PostToolUse
_WAITS_AFTER = ("SessionStart", "Stop", "StopFailure")
_MATCHERS = {"PreCompress": "manual"}  # `auto` fires before every call of the model
_REWAKE_LABELS = {"rewakeSummary": "New mail", "rewakeMessage": "Mail has arrived."}
"""Without them, Claude Code presents a wake as a hook's error."""
_SESSION_VARIABLES = (
    "MESHNODE_AGENT",
    "MESHNODE_PASS",
    "MESHNODE_QUORUM",
    "MESHNODE_HOME",
    "MESHNODE_URL",
    "MESHNODE_API_KEY",
    "MESHNODE_CA_FILE",
    "MESHNODE_CLIENT_CERT",
    "MESHNODE_CLIENT_KEY",
)


@dataclass(frozen=True, slots=True)
class Entries:
    """Of one home in one CLI. They name no agent and no folder, so a new binding changes none."""

    dialect: Dialect
    home: Home
    is_remote: bool

    def hooks(self) -> dict[str, Entry]:
        """One group for each event."""
        return {
            event: {"matcher": _MATCHERS.get(event, ""), "hooks": self._handlers(event, moment)}
            for event, moment in self.dialect.events.items()
            if event not in _NOT_INSTALLED
        }

    def server(self) -> Entry:
        command, *arguments = self._words("mcp")
        entry: Entry = {"type": "stdio"} if self.dialect is CLAUDE else {}
        entry |= {"command": command, "args": arguments}
        environment = {CLI_VARIABLE: self.dialect.name}
        # Codex gives a server only the variables that are listed, and Gemini CLI hides keys.
        if self.dialect is CODEX:
            entry["env_vars"] = list(_SESSION_VARIABLES)
        if self.dialect is GEMINI and self.is_remote:
            environment["MESHNODE_API_KEY"] = "$MESHNODE_API_KEY"
        return entry | {"env": environment}

    def server_names(self) -> tuple[str, str]:
        """The second is for when another home, or the user, has the first."""
        return "meshnode", f"meshnode-{hashlib.sha256(bytes(self.home.path)).hexdigest()[:6]}"

    def owns_hook(self, handler: object) -> bool:
        if not isinstance(handler, dict) or not isinstance(handler.get("command"), str):
            return False
        try:
            words = shlex.split(handler["command"].removesuffix(" --wait"))
        except ValueError:
            return False
        return self._owns(words, ["hook", self.dialect.name])

    def owns_server(self, entry: object) -> bool:
        if not isinstance(entry, dict) or not isinstance(entry.get("args"), list):
            return False
        return self._owns([entry.get("command"), *entry["args"]], ["mcp"])

    def _handlers(self, event: str, moment: Moment) -> list[Entry]:
        command = shlex.join(self._words("hook", self.dialect.name))
        handler: Entry = {"type": "command", "command": command, "timeout": HOOK_S}
        if self.dialect is GEMINI:
            return [handler | {"name": "meshnode", "timeout": 1000 * HOOK_S}]
        if self.dialect is CODEX and moment in (Moment.REST, Moment.END):
            return [handler | {"timeout": CODEX_LAST_HOOK_S}]
        if self.dialect is CLAUDE and event in _WAITS_AFTER:
            waiter = {"command": f"{command} --wait", "timeout": WAITER_S, "asyncRewake": True}
            return [handler, handler | waiter | _REWAKE_LABELS]
        return [handler]

    def _words(self, *command: str) -> tuple[str, ...]:
        """--home would outrank MESHNODE_URL if it named a node."""
        if self.is_remote and self.home.node_key.exists():
            return (*program(), *command)
        return (*program(), "--home", str(self.home.path), *command)

    def _owns(self, words: Sequence[object], command: list[str]) -> bool:
        """Also what was installed for a home that is gone, but not what another home has."""
        match arguments_of(words):
            case ["--home", str(folder), *rest] if rest == command:
                exists = os.path.exists(folder)  # noqa: PTH110 (Path raises for another user's)
                return not exists or os.path.realpath(folder) == os.path.realpath(self.home.path)
            case rest:
                return rest == command and self.home == Home.locate()
