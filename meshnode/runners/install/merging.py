"""Putting meshnode's entries among a user's own, and taking them out again."""

from typing import Any

from meshnode.runners.install.entries import Entries, Entry
from meshnode.runners.install.settings_files import SettingsFile


def set_hooks(file: SettingsFile, entries: Entries, *, present: bool) -> None:
    """Ours keep their place, and new ones go last: Codex's trust also goes by position."""
    events = _section(file, "hooks")
    wanted = entries.hooks() if present else {}
    had_any = bool(events)
    for event in [*wanted, *(name for name in events if name not in wanted)]:
        groups = [] if events.get(event) is None else events[event]
        if not isinstance(groups, list):
            if event in wanted:
                raise file.refusal(f"hooks.{event} in it is not a list")
            continue
        if merged := _merged(groups, wanted.get(event), entries):
            events[event] = merged
        elif groups:
            del events[event]
    _put_section(file, "hooks", events, had_any)


def set_server(file: SettingsFile, key: str, entries: Entries, *, present: bool) -> str | None:
    """Returns the server's name. What the user has added to our entry stays."""
    servers = _section(file, key)
    had_any = bool(servers)
    ours = [name for name in entries.server_names() if entries.owns_server(servers.get(name))]
    free = [name for name in entries.server_names() if name not in servers]
    if present and not ours + free:
        raise file.refusal(f"it has other MCP servers named {' and '.join(entries.server_names())}")
    chosen = (ours + free)[0] if present else None
    for name in ours:
        if name != chosen:
            del servers[name]
    if chosen:
        servers[chosen] = _updated(servers.get(chosen, {}), entries.server())
    _put_section(file, key, servers, had_any)
    return chosen


def _merged(groups: list[Any], wanted: Entry | None, entries: Entries) -> list[Any]:
    merged = []
    for group in groups:
        handlers = group.get("hooks") if isinstance(group, dict) else None
        if not isinstance(handlers, list) or not any(map(entries.owns_hook, handlers)):
            merged.append(group)
        elif others := [handler for handler in handlers if not entries.owns_hook(handler)]:
            merged.append(group | {"hooks": others})
        elif wanted:
            merged.append(group if group == wanted else wanted)
            wanted = None
    return [*merged, wanted] if wanted else merged


def _updated(old: Entry, new: Entry) -> Entry:
    entry = old | new
    if isinstance(old.get("env"), dict):
        entry["env"] = old["env"] | new["env"]
    if isinstance(listed := old.get("env_vars"), list):
        entry["env_vars"] = listed + [n for n in new.get("env_vars", ()) if n not in listed]
    return entry


def _section(file: SettingsFile, key: str) -> dict[str, Any]:
    section = file.value.get(key)
    if not isinstance(section, dict | None):
        raise file.refusal(f"{key} in it does not map names to entries")
    return section or {}


def _put_section(file: SettingsFile, key: str, section: dict[str, Any], had_any: bool) -> None:
    if section:
        file.value[key] = section
    elif had_any:
        del file.value[key]
