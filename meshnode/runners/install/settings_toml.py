"""Edits hand-written TOML, keeping its comments and layout."""

import tomllib
from collections.abc import MutableMapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable


def rewrite(text: str, new: dict[str, Any]) -> str:
    """Returns `text` changed to hold `new`, or raises ValueError if that cannot be done."""
    old = tomllib.loads(text)
    # Appending is tried first, because it leaves all existing text as it is.
    if appended := _appended(text, old, new):
        return appended
    try:
        document = tomlkit.parse(text)
        _change(document, old, new)
    except (TOMLKitError, LookupError) as fault:  # tomlkit fails on some split-up tables
        raise ValueError(fault) from None
    return _with_comments(tomlkit.dumps(document), text, new)


def _appended(text: str, old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """`text` with the new keys in tables at its end, or None if that does not give `new`."""
    added = {
        name: {key: value for key, value in table.items() if key not in old.get(name, ())}
        for name, table in new.items()
        if isinstance(table, dict) and table != old.get(name)
    }
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    result = text + gap + tomlkit.dumps(added)
    return result if _parses_to(result, new) else None


def _change(table: MutableMapping[str, Any], old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in old.keys() - new.keys():
        del table[key]
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if value != old[key]:
                _change(table[key], old[key], value)
        elif isinstance(value, dict) and isinstance(table, InlineTable):
            table[key] = inline = tomlkit.inline_table()
            _change(inline, {}, value)
        elif value != old.get(key):
            table[key] = value


def _with_comments(result: str, text: str, new: dict[str, Any]) -> str:
    """Restores lost comments: deleting a table in tomlkit also deletes those above the next one."""
    from difflib import SequenceMatcher

    before, after = text.splitlines(keepends=True), result.splitlines(keepends=True)
    lines = []
    for kind, start, end, first, last in SequenceMatcher(None, before, after, False).get_opcodes():
        lines += after[first:last]
        if kind != "equal":
            lines += [line for line in before[start:end] if line.lstrip().startswith("#")]
    kept = "".join(lines)
    kept = kept if _parses_to(kept, new) else result
    return kept.rstrip("\n") + "\n" if kept.strip() else ""


def _parses_to(text: str, value: dict[str, Any]) -> bool:
    try:
        return tomllib.loads(text) == value
    except ValueError:
        return False
