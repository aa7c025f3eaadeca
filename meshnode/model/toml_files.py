"""Reads the TOML files that people edit, checks their keys, and explains what is wrong with them.

pydantic is not used for this: loading it would double the start-up time of `init` and `up`.
"""

import difflib
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from meshnode.model import limits
from meshnode.model.errors import InvalidError, excerpt

FILE_BYTES = 256 * limits.KIB


class Setting(NamedTuple):
    """What one key accepts."""

    types: tuple[type, ...]
    description: str
    """It completes the sentence "KEY should be ..."."""
    parse: Callable[[Any], object]
    """Gets a value of one of the types, and may raise InvalidError."""
    is_secret: bool = False
    """Whether errors must not quote the value."""


def text_setting(parse: Callable[[str], object]) -> Setting:
    return Setting((str,), "text in quotes", parse)


def integer_setting(parse: Callable[[int], object] = int) -> Setting:
    return Setting((int,), "a whole number without quotes", parse)


BOOLEAN_SETTING = Setting((bool,), "true or false without quotes", bool)


def parse_settings(
    items: Iterable[tuple[str, object]],
    settings: Mapping[str, Setting],
    hint: Callable[[str, object], str],
    normalize: Callable[[str], str] = str.lower,
) -> dict[str, Any]:
    """The parsed values by normalized key. `hint` gives the remedy for an unknown key."""
    values: dict[str, Any] = {}
    for written, value in items:
        key = normalize(written)
        if (setting := settings.get(key)) is None:
            remedy = hint(key, value) or f"The keys are: {', '.join(settings)}."
            raise InvalidError(f"unknown key {excerpt(written)}. {remedy}")
        if key in values:
            raise InvalidError(f"{key} is set twice, in different spellings. Remove one.")
        if type(value) not in setting.types:
            given = "" if setting.is_secret else f", not {excerpt(str(value))}"
            raise InvalidError(f"{key} should be {setting.description}{given}.")
        try:
            values[key] = setting.parse(value)
        except InvalidError as fault:
            raise InvalidError(f"{key}: {fault}") from None
    return values


def did_you_mean(key: str, known: Iterable[str]) -> str:
    """A sentence that suggests the most similar known key, or "" if none is similar."""
    near = difflib.get_close_matches(key, known, 1)
    return f"Did you mean {near[0]}?" if near else ""


def read_text(path: Path) -> str:
    """Call it within `faults_explained`."""
    with path.open("rb") as file:
        data = file.read(FILE_BYTES + 1)
    if len(data) > FILE_BYTES:
        raise InvalidError("it is larger than 256 KiB, so it cannot be a configuration.")
    return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def faults_explained(path: Path, syntax_hint: str = "") -> Iterator[None]:
    """Turns faults in the file's content into errors that name it. An OSError passes through."""
    try:
        yield
    except (tomllib.TOMLDecodeError, RecursionError) as fault:
        raise InvalidError(
            f"{path} is not valid TOML: {fault}. Write each key once, as key = value, with text in"
            f" straight quotes. {syntax_hint}".rstrip()
        ) from None
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError:  # Python limits the digits of an integer
        raise InvalidError(f"{path} has a number that is far too long. Correct it.") from None
    except InvalidError as fault:
        raise InvalidError(f"{path}: {fault}") from None
