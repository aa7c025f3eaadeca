"""Plans for `install` and `uninstall`. Every file is read and checked before any is written."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from meshnode.runners import bindings
from meshnode.runners.bindings import Binding
from meshnode.runners.dialects import CLAUDE, CODEX, GEMINI
from meshnode.runners.install.entries import Entries
from meshnode.runners.install.merging import set_hooks, set_server
from meshnode.runners.install.places import places_of
from meshnode.runners.install.settings_files import ChangedError, Edit, SettingsFile

ATTEMPTS = 5

_SWITCHES = (
    (CLAUDE, ("disableAllHooks",), True),
    (CODEX, ("features", "hooks"), False),
    (CODEX, ("features", "codex_hooks"), False),
    (GEMINI, ("hooksConfig", "enabled"), False),
)
"""The settings that turn all hooks off."""


@dataclass(frozen=True, slots=True)
class Plan:
    edits: list[Edit]
    before: list[Binding]
    after: list[Binding]
    users: list[Binding]
    """Those of `after` that use these settings files."""
    server: str | None
    warnings: list[str]

    @property
    def unbound(self) -> list[Binding]:
        return [binding for binding in self.before if binding not in self.after]


def plan_install(entries: Entries, agent_id: str, folder: Path, start: str | None) -> Plan:
    """Without `start`, the binding keeps the one that it has."""
    new = Binding(str(folder), entries.dialect.name, agent_id, start or "", _settings(entries))
    before = bindings.read(entries.home)
    same = [each for each in before if each.folder == new.folder and _uses(entries, each)]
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
    return _plan(entries, before, before if is_same else [*others, new], warnings)


def plan_uninstall(
    entries: Entries, agent_id: str | None, folder: Path | None, *, everywhere: bool
) -> Plan:
    """It unbinds what matches all that is given, or else the nearest bound folder."""
    before = bindings.read(entries.home)
    if not (agent_id or folder or everywhere):
        bound = {Path(each.folder) for each in before if _uses(entries, each)}
        here = Path.cwd()
        folder = next((each for each in (here, *here.parents) if each in bound), here)

    def matches(binding: Binding) -> bool:
        return agent_id in (None, binding.agent_id) and folder in (None, Path(binding.folder))

    after = [each for each in before if not (_uses(entries, each) and matches(each))]
    warnings = [
        f"{each.folder} is still bound through {each.settings}. To unbind it, set the CLI's"
        " variable for that folder as it was for the install."
        for each in after
        if each.cli == entries.dialect.name and matches(each)
    ]
    return _plan(entries, before, after, warnings)


def carry_out(entries: Entries, planner: Callable[[], Plan]) -> tuple[Plan, list[Path]]:
    """Plans anew, since a running CLI rewrites its files. Returns the backups too."""
    home = entries.home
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
    """If another program saves a file meanwhile, what is left to do is planned again."""
    done: list[Edit] = []
    backups: list[Path] = []

    def attempt() -> tuple[Plan, list[Path]]:
        plan = planner()
        for edit in plan.edits:
            backups.extend(filter(None, [edit.apply()]))
            done.append(edit)
        return replace(plan, edits=done), backups

    for _ in range(ATTEMPTS - 1):
        with suppress(ChangedError):
            return attempt()
    return attempt()


def _plan(
    entries: Entries, before: list[Binding], after: list[Binding], warnings: list[str]
) -> Plan:
    places = places_of(entries.dialect)
    paths = dict.fromkeys((places.hooks, places.servers))
    files = {path: SettingsFile(path, comments=places.comments) for path in paths}
    users = [each for each in after if _uses(entries, each)]
    set_hooks(files[places.hooks], entries, present=bool(users))
    server = set_server(files[places.servers], places.servers_key, entries, present=bool(users))
    if users:
        warnings += [text for file in files.values() for text in _switched_off(entries, file)]
    edits = [edit for file in files.values() if (edit := file.edit())]
    return Plan(edits, before, after, users, server, warnings)


def _switched_off(entries: Entries, file: SettingsFile) -> list[str]:
    found = []
    for dialect, keys, off in _SWITCHES:
        value = file.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if dialect is entries.dialect and value is off:
            found.append(f"{'.'.join(keys)} in {file.path} turns all hooks off. Remove it.")
    return found


def _settings(entries: Entries) -> str:
    hooks = places_of(entries.dialect).hooks
    return str(hooks.parent.resolve() / hooks.name)


def _uses(entries: Entries, binding: Binding) -> bool:
    return binding.cli == entries.dialect.name and binding.settings == _settings(entries)
