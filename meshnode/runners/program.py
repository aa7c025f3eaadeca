"""How another program runs this installation of meshnode, whatever its PATH and folder."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

_AS_MODULE = ("-P", "-m", "meshnode")
"""With -P, a folder named meshnode in the session's project is not taken for the package."""


def program() -> tuple[str, ...]:
    """The same however this process was started, since Codex trusts a hook by its exact text."""
    for script in (Path(sys.argv[0]), Path(sys.executable).with_name("meshnode")):
        if script.name == "meshnode" and script.is_file() and os.access(script, os.X_OK):
            real = script.resolve()
            return (str(real if real.name == "meshnode" else script.absolute()),)
    return (sys.executable, *_AS_MODULE)


def arguments_of(words: Sequence[object]) -> list[object] | None:
    """What follows the program, if `program` could have given it, here or in an older place."""
    if not words or not isinstance(words[0], str) or not words[0].startswith("/"):
        return None
    if words[0].endswith("/meshnode"):
        return list(words[1:])
    return list(words[4:]) if tuple(words[1:4]) == _AS_MODULE else None
