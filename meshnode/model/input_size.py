"""Bounds on input that is read whole. Parsed, a few bytes of JSON can take 25 times the memory."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from meshnode.model import limits

JSON_BYTES = 64 * limits.MIB
JSON_VALUES = 1_000_000

_STEP_BYTES = 256 * limits.KIB
_END_BYTES = limits.KIB


def excess(data: bytes, most_bytes: int = JSON_BYTES, most_values: int = JSON_VALUES) -> str | None:
    """Why this JSON text is too large to parse, as words that can follow "It"."""
    if len(data) > most_bytes:
        return f"is longer than {most_bytes // limits.MIB} MiB"
    values = 0
    for bare in outside_strings(data) if len(data) > most_values else ():
        values += sum(map(bare.count, (b",", b"[", b"{")))
        if values > most_values:
            return f"has more than {most_values:,} values"
    return None


def outside_strings(data: bytes) -> Iterator[bytes]:
    """The text without its strings, in steps. It is exact as far as the text is valid JSON."""
    in_string, escape = 0, b""
    for start in range(0, len(data), _STEP_BYTES):
        step = (escape + data[start : start + _STEP_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if step.endswith(b"\\") else b""
        runs = step.replace(b'\\"', b"").split(b'"')
        yield b"".join(runs[in_string::2])
        in_string = (in_string + len(runs) - 1) % 2


def read_json_file(path: Path, most_bytes: int = JSON_BYTES) -> bytes:
    """Raises ValueError, with the words of `excess`, if the file is too large to parse."""
    with path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if cause := excess(data, most_bytes):
        raise ValueError(f"it {cause}")
    return data


def lines_of(file: IO[bytes], most_bytes: int) -> Iterator[bytes]:
    """Without their ends. Of a longer line, only `most_bytes + 1` and the last KiB are kept."""
    # Latin-1 maps bytes to characters one to one, and the wrapper knows every kind of line end.
    text = io.TextIOWrapper(file, "latin-1")
    while line := text.readline(most_bytes + 1).encode("latin-1"):
        if len(line) > most_bytes and not line.endswith(b"\n"):
            end = ""
            while not end.endswith("\n") and (rest := text.readline(limits.MIB)):
                end = (end + rest)[-_END_BYTES:]
            line += end.encode("latin-1")
        yield line.removesuffix(b"\n")
