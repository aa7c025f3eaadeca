"""Reads untrusted input: protobuf messages, and JSON and lines within size limits.

The number of JSON values is limited too, because parsed JSON can take 25 times its size in memory.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeVar

from google.protobuf.message import DecodeError, Message

from meshnode.model import limits
from meshnode.model.errors import InvalidError

M = TypeVar("M", bound=Message)

JSON_BYTES = 64 * limits.MIB
JSON_VALUES = 1_000_000

_STEP_BYTES = 256 * limits.KIB
_END_BYTES = limits.KIB


def why_too_large(
    data: bytes, most_bytes: int = JSON_BYTES, most_values: int = JSON_VALUES
) -> str | None:
    """A phrase such as "is longer than 64 MiB", or None if the JSON is small enough to parse."""
    if len(data) > most_bytes:
        return f"is longer than {most_bytes // limits.MIB} MiB"
    values = 0
    for bare in outside_strings(data) if len(data) > most_values else ():
        values += sum(map(bare.count, (b",", b"[", b"{")))
        if values > most_values:
            return f"has more than {most_values:,} values"
    return None


def outside_strings(data: bytes) -> Iterator[bytes]:
    """Yields the text in chunks, without its string literals. It assumes valid JSON."""
    in_string, escape = 0, b""
    for start in range(0, len(data), _STEP_BYTES):
        step = (escape + data[start : start + _STEP_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if step.endswith(b"\\") else b""
        runs = step.replace(b'\\"', b"").split(b'"')
        yield b"".join(runs[in_string::2])
        in_string = (in_string + len(runs) - 1) % 2


def read_json_file(path: Path, most_bytes: int = JSON_BYTES) -> bytes:
    """The file's bytes, not yet parsed. Raises ValueError if they are too large to parse."""
    with path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if cause := why_too_large(data, most_bytes):
        raise ValueError(f"it {cause}")
    return data


def lines_of(file: IO[bytes], most_bytes: int) -> Iterator[bytes]:
    """Yields lines without line ends. Of a long one: `most_bytes + 1` bytes, then its last KiB."""
    # Latin-1 maps bytes to characters one to one, and the wrapper knows every kind of line end.
    text = io.TextIOWrapper(file, "latin-1")
    while line := text.readline(most_bytes + 1).encode("latin-1"):
        if len(line) > most_bytes and not line.endswith(b"\n"):
            end = ""
            while not end.endswith("\n") and (rest := text.readline(limits.MIB)):
                end = (end + rest)[-_END_BYTES:]
            line += end.encode("latin-1")
        yield line.removesuffix(b"\n")


def decode(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidError(f"the bytes are not a well-formed {kind.__name__}") from None
