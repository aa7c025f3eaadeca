"""The command line that runs this installation of meshnode from any folder and with any PATH."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

_AS_MODULE = ("-P", "-m", "meshnode")
"""-P keeps Python from importing a folder named meshnode in the working directory by mistake."""


def program() -> tuple[str, ...]:
    """Returns the absolute path of the `meshnode` script or, without one, `python -P -m meshnode`.

    It prefers the script even under `python -m`, so that the hooks' command stays the same: Codex
    asks its user to trust a hook again whenever that text changes.
    """
    for script in (Path(sys.argv[0]), Path(sys.executable).with_name("meshnode")):
        if script.name == "meshnode" and script.is_file() and os.access(script, os.X_OK):
            real = script.resolve()
            return (str(real if real.name == "meshnode" else script.absolute()),)
    return (sys.executable, *_AS_MODULE)


def arguments_of(words: Sequence[object]) -> list[object] | None:
    """The arguments of a command line that runs meshnode in one of `program`'s forms, or None."""
    if not words or not isinstance(words[0], str) or not words[0].startswith("/"):
        return None
    if words[0].endswith("/meshnode"):
        return list(words[1:])
    return list(words[4:]) if tuple(words[1:4]) == _AS_MODULE else None
