"""The hooks and the MCP server that `install` adds to a CLI's settings, beside the user's own."""

import hashlib
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from meshnode.model.home import Home
from meshnode.runners.agent_clis import CLAUDE, CODEX, GEMINI, AgentCli, EventKind
from meshnode.runners.bindings import CLI_VARIABLE
from meshnode.runners.install.settings_files import SettingsFile
from meshnode.runners.program import arguments_of, program

Setting = dict[str, Any]

HOOK_TIMEOUT_S = 10
CODEX_END_TIMEOUT_S = 3
"""Codex warns at each start if its interrupt or session-end hook has a longer timeout."""
WAIT_TIMEOUT_S = 21 * 86_400
"""The timeout of the hook that waits for mail. A JavaScript timer overflows at 2**31 ms."""

_SKIPPED_EVENTS = ("PostToolBatch",)  # it would only repeat the PostToolUse before it
_WAITER_EVENTS = ("SessionStart", "Stop", "StopFailure")
_MATCHERS = {"PreCompress": "manual"}  # `auto` fires before every model call
_REWAKE = {"asyncRewake": True, "rewakeSummary": "New mail", "rewakeMessage": "Mail has arrived."}
"""Lets a hook wake an idle Claude Code. Without the two labels, a wake is shown as an error."""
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
class Installation:
    """The settings that connect one CLI to one home.

    They name no agent and no folder, so binding another folder does not change them.
    """

    cli: AgentCli
    home: Home
    is_remote: bool

    def hooks(self) -> dict[str, Setting]:
        """The group of hook handlers for each event name."""
        return {
            event: {"matcher": _MATCHERS.get(event, ""), "hooks": self._handlers(event, kind)}
            for event, kind in self.cli.events.items()
            if event not in _SKIPPED_EVENTS
        }

    def server(self) -> Setting:
        command, *arguments = self._command_line("mcp")
        setting: Setting = {"type": "stdio"} if self.cli is CLAUDE else {}
        setting |= {"command": command, "args": arguments}
        environment = {CLI_VARIABLE: self.cli.name}
        # Codex passes a server only the listed variables, and Gemini CLI withholds API keys.
        if self.cli is CODEX:
            setting["env_vars"] = list(_SESSION_VARIABLES)
        if self.cli is GEMINI and self.is_remote:
            environment["MESHNODE_API_KEY"] = "$MESHNODE_API_KEY"
        return setting | {"env": environment}

    def server_names(self) -> tuple[str, str]:
        """The MCP server's usual name, and a fallback for when that is taken."""
        return "meshnode", f"meshnode-{hashlib.sha256(bytes(self.home.path)).hexdigest()[:6]}"

    def owns_hook(self, handler: object) -> bool:
        if not isinstance(handler, dict) or not isinstance(handler.get("command"), str):
            return False
        try:
            words = shlex.split(handler["command"].removesuffix(" --wait"))
        except ValueError:
            return False
        return self._owns(words, ["hook", self.cli.name])

    def owns_server(self, setting: object) -> bool:
        if not isinstance(setting, dict) or not isinstance(setting.get("args"), list):
            return False
        return self._owns([setting.get("command"), *setting["args"]], ["mcp"])

    def _handlers(self, event: str, kind: EventKind) -> list[Setting]:
        command = shlex.join(self._command_line("hook", self.cli.name))
        handler: Setting = {"type": "command", "command": command, "timeout": HOOK_TIMEOUT_S}
        if self.cli is GEMINI:
            return [handler | {"name": "meshnode", "timeout": 1000 * HOOK_TIMEOUT_S}]
        if self.cli is CODEX and kind in (EventKind.TURN_ABORTED, EventKind.END):
            return [handler | {"timeout": CODEX_END_TIMEOUT_S}]
        if self.cli is CLAUDE and event in _WAITER_EVENTS:
            waiter = {"command": f"{command} --wait", "timeout": WAIT_TIMEOUT_S}
            return [handler, handler | waiter | _REWAKE]
        return [handler]

    def _command_line(self, *command: str) -> tuple[str, ...]:
        """Omits --home if that would select a local node when a remote one is meant."""
        if self.is_remote and self.home.node_key.exists():
            return (*program(), *command)
        return (*program(), "--home", str(self.home.path), *command)

    def _owns(self, words: Sequence[object], command: list[str]) -> bool:
        """Whether meshnode installed this command for this home, or for a home that is gone."""
        match arguments_of(words):
            case ["--home", str(folder), *rest] if rest == command:
                exists = os.path.exists(folder)  # noqa: PTH110 (Path.exists can raise)
                return not exists or os.path.realpath(folder) == os.path.realpath(self.home.path)
            case rest:
                return rest == command and self.home == Home.locate()


def set_hooks(file: SettingsFile, installation: Installation, *, present: bool) -> None:
    """Adds or removes our hooks. No hook is reordered, because Codex trusts hooks by position."""
    wanted = installation.hooks() if present else {}
    with _section(file, "hooks") as events:
        for event in [*wanted, *(name for name in events if name not in wanted)]:
            groups = [] if events.get(event) is None else events[event]
            if not isinstance(groups, list):
                if event in wanted:
                    raise file.refusal(f"hooks.{event} in it is not a list")
            elif merged := _merged_groups(groups, wanted.get(event), installation):
                events[event] = merged
            elif groups:
                del events[event]


def set_server(
    file: SettingsFile, key: str, installation: Installation, *, present: bool
) -> str | None:
    """Adds or removes our MCP server, and returns its name. Keys that the user added are kept."""
    names = installation.server_names()
    with _section(file, key) as servers:
        ours = [name for name in names if installation.owns_server(servers.get(name))]
        usable = ours + [name for name in names if name not in servers]
        if present and not usable:
            raise file.refusal(f"it has other MCP servers named {' and '.join(names)}")
        chosen = usable[0] if present else None
        for name in ours:
            if name != chosen:
                del servers[name]
        if chosen:
            servers[chosen] = _merged_server(servers.get(chosen, {}), installation.server())
    return chosen


def _merged_groups(
    groups: list[Any], wanted: Setting | None, installation: Installation
) -> list[Any]:
    """Replaces our group of handlers with `wanted`, and keeps every handler of the user's."""
    merged = []
    for group in groups:
        handlers = group.get("hooks") if isinstance(group, dict) else None
        if not isinstance(handlers, list) or not any(map(installation.owns_hook, handlers)):
            merged.append(group)
        elif others := [handler for handler in handlers if not installation.owns_hook(handler)]:
            merged.append(group | {"hooks": others})
        elif wanted:
            merged.append(group if group == wanted else wanted)
            wanted = None
    return [*merged, wanted] if wanted else merged


def _merged_server(old: Setting, new: Setting) -> Setting:
    setting = old | new
    if isinstance(old.get("env"), dict):
        setting["env"] = old["env"] | new["env"]
    if isinstance(listed := old.get("env_vars"), list):
        setting["env_vars"] = listed + [n for n in new.get("env_vars", ()) if n not in listed]
    return setting


@contextmanager
def _section(file: SettingsFile, key: str) -> Iterator[dict[str, Any]]:
    """Yields a top-level table to edit. It is added if it gains entries, and removed if emptied."""
    if not isinstance(file.value.get(key), dict | None):
        raise file.refusal(f"{key} in it does not map names to entries")
    section = file.value.get(key) or {}
    had_any = bool(section)
    yield section
    if section:
        file.value[key] = section
    elif had_any:
        del file.value[key]
