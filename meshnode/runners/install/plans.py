"""Plans and applies `install` and `uninstall`. All files are checked before any is written."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from meshnode.runners import bindings
from meshnode.runners.agent_clis import CLAUDE, CODEX, GEMINI, AgentCli
from meshnode.runners.bindings import Binding
from meshnode.runners.install.installation import Installation, set_hooks, set_server
from meshnode.runners.install.settings_files import Edit, FileChangedError, SettingsFile

WRITE_ATTEMPTS = 5

_HOOKS_OFF_SETTINGS = (
    (CLAUDE, ("disableAllHooks",), True),
    (CODEX, ("features", "hooks"), False),
    (CODEX, ("features", "codex_hooks"), False),
    (GEMINI, ("hooksConfig", "enabled"), False),
)
"""For each CLI, the path and the value of a setting that turns all its hooks off."""


@dataclass(frozen=True, slots=True)
class Plan:
    edits: list[Edit]
    before: list[Binding]
    after: list[Binding]
    still_bound: list[Binding]
    """The bindings in `after` that use these settings files, and so still need the hooks."""
    server: str | None
    warnings: list[str]

    @property
    def unbound(self) -> list[Binding]:
        return [binding for binding in self.before if binding not in self.after]


def plan_install(
    installation: Installation, agent_id: str, folder: Path, start: str | None
) -> Plan:
    """If `start` is None, the folder's binding keeps the start command that it has."""
    hooks_file = _hooks_file(installation)
    new = Binding(str(folder), installation.cli.name, agent_id, start or "", hooks_file)
    before = bindings.read(installation.home)
    same = [b for b in before if b.folder == new.folder and _uses_settings(installation, b)]
    warnings = []
    for old in same:
        if old.agent_id != agent_id:
            warnings.append(f"{folder} was bound to {old.agent_id}, which keeps its mail.")
        elif start is None:
            new = new._replace(start=old.start)
    others = [each for each in before if each not in same]
    if shared := [b.folder for b in others if b.agent_id == agent_id and b.folder != new.folder]:
        warnings.append(
            f"{agent_id} is also bound to {shared[0]}, so their sessions share one inbox. For"
            " two agents, use two ids."
        )
    if start is not None:
        others = [b._replace(start="") if b.agent_id == agent_id else b for b in others]
    is_same = new in before and all(each in before for each in others)
    return _plan(installation, before, before if is_same else [*others, new], warnings)


def plan_uninstall(
    installation: Installation, agent_id: str | None, folder: Path | None, *, everywhere: bool
) -> Plan:
    """Unbinds what matches the agent and the folder or, with neither, the nearest bound folder."""
    before = bindings.read(installation.home)
    if not (agent_id or folder or everywhere):
        bound = {Path(each.folder) for each in before if _uses_settings(installation, each)}
        here = Path.cwd()
        folder = next((each for each in (here, *here.parents) if each in bound), here)

    def matches(binding: Binding) -> bool:
        return agent_id in (None, binding.agent_id) and folder in (None, Path(binding.folder))

    after = [each for each in before if not (_uses_settings(installation, each) and matches(each))]
    warnings = [
        f"{each.folder} is still bound through {each.settings}. To unbind it, set the CLI's"
        " variable for that folder as it was for the install."
        for each in after
        if each.cli == installation.cli.name and matches(each)
    ]
    return _plan(installation, before, after, warnings)


def apply_plan(installation: Installation, planner: Callable[[], Plan]) -> tuple[Plan, list[Path]]:
    """Plans under the bindings' lock and writes the files. Returns the plan and the backups."""
    home = installation.home
    if not home.path.exists():
        if not planner().after:
            return _apply(planner)
        home.path.mkdir(0o700, parents=True, exist_ok=True)
    with bindings.locked(home):
        plan, backups = _apply(planner)
        if plan.after != plan.before:
            bindings.write(home, plan.after)
    return plan, backups


def _apply(planner: Callable[[], Plan]) -> tuple[Plan, list[Path]]:
    """Applies the edits, and plans the rest again if another program saves a file meanwhile."""
    done: list[Edit] = []
    backups: list[Path] = []

    def attempt() -> tuple[Plan, list[Path]]:
        plan = planner()
        for edit in plan.edits:
            backups.extend(filter(None, [edit.apply()]))
            done.append(edit)
        return replace(plan, edits=done), backups

    for _ in range(WRITE_ATTEMPTS - 1):
        with suppress(FileChangedError):
            return attempt()
    return attempt()


def _plan(
    installation: Installation, before: list[Binding], after: list[Binding], warnings: list[str]
) -> Plan:
    locations = _settings_paths(installation.cli)
    paths = dict.fromkeys((locations.hooks, locations.servers))
    files = {path: SettingsFile(path, comments=locations.comments) for path in paths}
    still_bound = [each for each in after if _uses_settings(installation, each)]
    set_hooks(files[locations.hooks], installation, present=bool(still_bound))
    server = set_server(
        files[locations.servers], locations.servers_key, installation, present=bool(still_bound)
    )
    if still_bound:
        for file in files.values():
            warnings += _hooks_off_warnings(installation.cli, file)
    edits = [edit for file in files.values() if (edit := file.edit())]
    return Plan(edits, before, after, still_bound, server, warnings)


def _hooks_off_warnings(cli: AgentCli, file: SettingsFile) -> Iterator[str]:
    for owner, keys, off in _HOOKS_OFF_SETTINGS:
        value = file.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if owner is cli and value is off:
            yield f"{'.'.join(keys)} in {file.path} turns all hooks off. Remove it."


def _hooks_file(installation: Installation) -> str:
    hooks = _settings_paths(installation.cli).hooks
    return str(hooks.parent.resolve() / hooks.name)


def _uses_settings(installation: Installation, binding: Binding) -> bool:
    return binding.cli == installation.cli.name and binding.settings == _hooks_file(installation)


class SettingsPaths(NamedTuple):
    """Where a CLI keeps its user's hooks and MCP servers. The two may be one file."""

    hooks: Path
    servers: Path
    servers_key: str = "mcpServers"
    comments: bool = False
    """Whether the CLI allows comments in its JSON."""


def _settings_paths(cli: AgentCli) -> SettingsPaths:
    if cli is CLAUDE:
        chosen = _folder_from_env("CLAUDE_CONFIG_DIR")
        folder = chosen or Path.home() / ".claude"
        older = folder / ".config.json"
        is_older = older.is_file() and older.stat().st_size > 0
        servers = older if is_older else (chosen or Path.home()) / ".claude.json"
        return SettingsPaths(folder / "settings.json", servers)
    if cli is CODEX:
        folder = _folder_from_env("CODEX_HOME") or Path.home() / ".codex"
        return SettingsPaths(folder / "hooks.json", folder / "config.toml", "mcp_servers")
    settings = (_folder_from_env("GEMINI_CLI_HOME") or Path.home()) / ".gemini" / "settings.json"
    return SettingsPaths(settings, settings, comments=True)


def _folder_from_env(variable: str) -> Path | None:
    value = os.environ.get(variable, "")
    return Path(os.path.expanduser(value)).absolute() if value.strip() else None  # noqa: PTH111
