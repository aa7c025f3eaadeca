"""Reads the configuration of `meshnode supervise`: the agents that it runs, and their settings."""

import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshnode.model.errors import InvalidError, excerpt
from meshnode.model.names import check_agent_id
from meshnode.model.times import parse_duration
from meshnode.model.toml_files import (
    BOOLEAN_SETTING,
    Setting,
    did_you_mean,
    faults_explained,
    integer_setting,
    parse_settings,
    read_text,
    text_setting,
)
from meshnode.runners.workers.run_settings import RunSettings

AGENTS = 100
START_GRACE_S = 30.0

_EXAMPLE = 'Give each agent a table, such as [agents."ai:bob"], with run = ["./work.sh"] below it.'
_OWN_VARIABLES = ("MESHNODE_AGENT", "MESHNODE_HOME", "MESHNODE_URL", "MESHNODE_PASS")


@dataclass(frozen=True, slots=True)
class Entry:
    """The settings of one supervised agent."""

    agent_id: str
    folder: Path
    env: Mapping[str, str]
    run: RunSettings | None
    watch: tuple[str, ...] | None
    """The flags for `meshnode watch`, or None not to run it."""
    start: tuple[str, ...] | None
    """The command that starts a session. None means that of `install --start`; () means none."""
    start_grace_s: float


def load(path: Path) -> list[Entry]:
    try:
        with faults_explained(path, 'An agent\'s id needs them too: [agents."ai:bob"].'):
            return _entries(tomllib.loads(read_text(path)), path.absolute().parent)
    except OSError as fault:
        raise InvalidError(
            f"{path} cannot be read: {fault.strerror}. Name a TOML file with --config."
        ) from None


def for_shell(command: str) -> tuple[str, ...]:
    return ("/bin/sh", "-c", command)


def _entries(document: dict[str, Any], base: Path) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for key, tables in document.items():
        if key.lower() != "agents":
            hint = did_you_mean(key.lower(), ["agents"]) or _EXAMPLE
            raise InvalidError(f"unknown key {excerpt(key)} at the top of the file. {hint}")
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise InvalidError(f"agents holds something other than agents by id. {_EXAMPLE}")
        for agent_id, table in tables.items():
            if check_agent_id(agent_id) in entries:
                raise InvalidError(f"{agent_id} has two tables. Remove one.")
            try:
                values = parse_settings(table.items(), _SETTINGS, _hint, _normalize)
                entries[agent_id] = _entry(agent_id, values, base)
            except InvalidError as fault:
                raise InvalidError(f'[agents."{agent_id}"]: {fault}') from None
    if not entries:
        raise InvalidError(f"it names no agent. {_EXAMPLE}")
    if len(entries) > AGENTS:
        raise InvalidError(f"it has more than {AGENTS} agents. Split it among several supervisors.")
    return list(entries.values())


def _entry(agent_id: str, values: dict[str, Any], base: Path) -> Entry:
    run_options = {field: values[key] for key, field in _RUN_FIELDS.items() if key in values}
    if run_options and "run" not in values:
        key = next(key for key in _RUN_FIELDS if key in values)
        raise InvalidError(f"{key} is a setting of run. Add run, or remove {key}.")
    if "run" in values and values.get("auto_ack"):
        raise InvalidError("auto_ack would ack mail before run has handled it. Remove one of them.")
    if "tmux_target" in values and values.get("auto_ack"):
        raise InvalidError("auto_ack would ack mail that tmux_target never shows. Remove one.")
    flags = [f"--tmux-target={values['tmux_target']}"] if "tmux_target" in values else []
    flags += ["--auto-ack"] if values.get("auto_ack") else []
    return Entry(
        agent_id,
        folder=base / os.path.expanduser(values.get("folder", "")),  # noqa: PTH111
        env=values.get("env", {}),
        run=RunSettings(values["run"], **run_options) if "run" in values else None,
        watch=tuple(flags) if values.get("watch", bool(flags)) else None,
        start=values.get("start", () if "run" in values else None),
        start_grace_s=values.get("start_grace", START_GRACE_S),
    )


def _normalize(key: str) -> str:
    return key.lower().replace("-", "_")


def _hint(key: str, value: object) -> str:
    quotes = 'An id with a dot needs quotes, as in [agents."ci.build"].'
    return did_you_mean(key, _SETTINGS) or (quotes if isinstance(value, dict) else "")


def _text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise InvalidError("It is empty or holds NUL. Correct it, or remove the key.")
    return text


def _parse_words(words: list[Any]) -> tuple[str, ...]:
    if not words or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise InvalidError('Give a program and its arguments, each in quotes: ["./work.sh", "-v"].')
    return (os.path.expanduser(_text(words[0])), *words[1:])  # noqa: PTH111


def _parse_run(value: str | list[Any]) -> tuple[str, ...]:
    if isinstance(value, list):
        return _parse_words(value)
    try:
        words = shlex.split(_text(value))
    except ValueError:
        raise InvalidError("A quote is not closed. Close it, or give a list of words.") from None
    if any(re.fullmatch(r"[|&;]+|[0-9]?[<>].*|\$.+", word) for word in words):
        raise InvalidError(
            'No shell reads this line. Put it in a script, or write ["sh", "-c", "LINE", "sh"],'
            " where $1 is the batch file."
        )
    return _parse_words(words)


def _parse_start(value: str | list[Any] | bool) -> tuple[str, ...] | None:
    if isinstance(value, bool):
        return None if value else ()
    return _parse_words(value) if isinstance(value, list) else for_shell(_text(value))


def _seconds(value: str | float) -> float:
    return parse_duration(f"{value:f}" if isinstance(value, float) else str(value))


def _env(table: dict[str, Any]) -> dict[str, str]:
    for name, value in table.items():
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise InvalidError(f"{excerpt(name)} is no variable's name. Use letters, digits and _.")
        if name in _OWN_VARIABLES:
            raise InvalidError(f"{name} is set by the supervisor. Remove it.")
        if not isinstance(value, str) or "\0" in value:
            raise InvalidError(f"{name} should be text in quotes, without NUL.")
    return table


_TIME = Setting((str, int, float), 'seconds, or a time such as "15m"', _seconds)
_SETTINGS = {
    "run": Setting((list, str), 'a command, such as ["./work.sh", "-v"]', _parse_run),
    "debounce": _TIME,
    "batch": integer_setting(),
    "max_attempts": integer_setting(),
    "backoff": _TIME,
    "pass_timeout": _TIME,
    "watch": BOOLEAN_SETTING,
    "tmux_target": text_setting(_text),
    "auto_ack": BOOLEAN_SETTING,
    "start": Setting((str, list, bool), "a command in quotes, or false", _parse_start),
    "start_grace": _TIME,
    "folder": text_setting(_text),
    "env": Setting((dict,), 'a table, such as { NAME = "value" }', _env, is_secret=True),
}
_RUN_FIELDS = {
    "debounce": "debounce_s",
    "batch": "batch",
    "max_attempts": "max_attempts",
    "backoff": "backoff_s",
    "pass_timeout": "pass_timeout_s",
}
