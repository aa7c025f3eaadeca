"""The command line of `meshnode hook`. No parser library: they are slow to load, and exit 2."""

from typing import NamedTuple

from meshnode.model.errors import InvalidError, excerpt
from meshnode.runners.dialects import DIALECTS, Dialect

_USAGE = f"Use: meshnode hook {'|'.join(DIALECTS)} [--home DIR] [--agent-id ID] [--wait]"


class Options(NamedTuple):
    dialect: Dialect
    home: str | None
    agent_id: str | None
    wait: bool
    cli_pid: int | None
    """For a waiter that is no descendant of the CLI."""


def parse(words: list[str]) -> Options:
    values: dict[str, str] = {}
    names = []
    rest = iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        if option in ("--home", "--agent-id", "--cli-pid"):
            value = value if equals else next(rest, "")
            if not value:
                raise InvalidError(f"{option} needs a value. {_USAGE}")
            if values.setdefault(option, value) != value:
                raise InvalidError(f"{option} was given different values. Give it once. {_USAGE}")
        elif word in ("--wait", "--json"):
            values[word] = ""
        elif word.startswith("-"):
            raise InvalidError(f"{excerpt(word)} is no option. {_USAGE}")
        else:
            names.append(word.lower())
    if len(names) != 2 or names[1] not in DIALECTS:
        raise InvalidError(f"Name one CLI. {_USAGE}")
    pid = values.get("--cli-pid", "")
    return Options(
        DIALECTS[names[1]],
        values.get("--home"),
        values.get("--agent-id"),
        "--wait" in values,
        int(pid) if pid.isdecimal() else None,
    )
