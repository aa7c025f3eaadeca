"""A TOML file that a person keeps for meshnode: reading it, and saying what is wrong with it."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshnode.model import limits
from meshnode.model.errors import InvalidError

FILE_BYTES = 256 * limits.KIB


def read_text(path: Path) -> str:
    """Call it within `faults_explained`."""
    with path.open("rb") as file:
        data = file.read(FILE_BYTES + 1)
    if len(data) > FILE_BYTES:
        raise InvalidError("it is larger than 256 KiB, so it cannot be a configuration.")
    return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def faults_explained(path: Path, syntax_hint: str = "") -> Iterator[None]:
    """Around reading, parsing and checking the file. An OSError is left to the caller."""
    try:
        yield
    except (tomllib.TOMLDecodeError, RecursionError) as fault:
        raise InvalidError(
            f"{path} is not valid TOML: {fault}. Write each key once, as key = value, with text in"
            f" straight quotes. {syntax_hint}".rstrip()
        ) from None
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError:  # Python converts only so many digits
        raise InvalidError(f"{path} has a number that is far too long. Correct it.") from None
    except InvalidError as fault:
        raise InvalidError(f"{path}: {fault}") from None
