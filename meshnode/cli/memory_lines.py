"""Reads memories from JSON Lines: those that `export` prints, and those that people write."""

import hashlib
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import IO, Any

from meshnode.client.memory_requests import new_memory
from meshnode.model import limits
from meshnode.model.decoding import lines_of, why_too_large
from meshnode.model.errors import InvalidError, TooLargeError, excerpt
from meshnode.model.globs import split_list
from meshnode.model.memories import is_hex_name
from meshnode.model.times import to_datetime
from meshnode.wire.v1.memory_pb2 import NewMemory

LINE_CHARS = 64 * limits.MIB
"""Room for the largest memory with its conflicts, however its text is escaped."""

_PASSED_ON = ("title", "tags", "metadata", "tier", "priority", "confidence", "source")
_READ = (
    "id",
    "namespace",
    "content",
    "agent_id",
    "created_at",
    "expires_at",
    "ttl_secs",
    *_PASSED_ON,
)


class NotALineError(InvalidError):
    """As every line of a JSON document is, if that spans many."""


def numbered_lines(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Without blank ones. Bytes that are not UTF-8 spoil only their own line."""
    for number, line in enumerate(lines_of(file, LINE_CHARS), 1):
        if len(line) > LINE_CHARS or _tidy(line.decode(errors="replace")):
            yield number, line


def parse_line(line: bytes, namespace: str, importer: str) -> NewMemory | None:
    """None for a memory that has expired. Unknown fields are ignored."""
    record = _record(line)
    if "content" not in record:
        raise InvalidError('It has no "content". Give each memory its text under that name.')
    if isinstance(record.get("tags"), str):
        record["tags"] = split_list([record["tags"]])
    if isinstance(priority := record.get("priority"), float) and priority.is_integer():
        record["priority"] = int(priority)
    record |= {name: _time_us(record, name) for name in ("created_at", "expires_at")}
    given = {name: record[name] for name in _PASSED_ON if name in record}
    if isinstance(metadata := given.get("metadata", {}), dict):
        # A memory is signed as its importer's, so the author that a file names is only a claim.
        author = record.get("agent_id", metadata.get("agent_id"))
        given["metadata"] = {key: value for key, value in metadata.items() if key != "agent_id"}
        if isinstance(author, str) and author not in ("", importer):
            given["metadata"].setdefault("imported_from_agent_id", author)
    given["ttl_s"] = record.get("ttl_secs")
    if expires_us := record["expires_at"]:
        given["ttl_s"] = min(expires_us / 1e6 - time.time(), limits.TTL_S)
        if given["ttl_s"] <= 0:
            return None
    named = record.get("namespace", "")
    named = named.strip() or namespace if isinstance(named, str) else named
    memory = new_memory(record["content"], named, _key(record), given)
    memory.created_at_us = record["created_at"]
    return memory


def _tidy(text: str) -> str:
    return text.lstrip("\ufeff").strip()


def _record(line: bytes) -> dict[str, Any]:
    if cause := why_too_large(line, LINE_CHARS):
        raise TooLargeError(f"It {cause}. Put each memory on a line of its own.")
    try:
        parsed = json.loads(_tidy(line.decode()))
    except UnicodeError:
        raise InvalidError("It is not UTF-8 text. Save the file as UTF-8.") from None
    except RecursionError:
        raise InvalidError("It is nested far too deep. Flatten its metadata.") from None
    except json.JSONDecodeError as fault:
        raise NotALineError(f"It is not JSON: {fault.msg}: column {fault.colno}.") from None
    except ValueError:  # Python converts only so many digits
        raise InvalidError("It has a number that is far too long. Put that in quotes.") from None
    if not isinstance(parsed, dict) or ("memories" in parsed and "content" not in parsed):
        raise NotALineError("It is not one JSON object for one memory.")
    record: dict[str, Any] = {}
    for key, value in parsed.items():
        if (name := key.strip().lower()) in _READ and value is not None:
            if name in record:
                raise InvalidError(f"It has {name} twice, in different spellings. Remove one.")
            record[name] = value
    return record


def _key(record: dict[str, Any]) -> str:
    """Another program's ids may repeat from file to file, so they count only with their content."""
    if isinstance(id_ := record.get("id"), str) and is_hex_name(id_.strip()):
        return id_.strip().lower()
    said = {name: value for name, value in record.items() if name != "namespace"}
    try:
        return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()
    except RecursionError:
        raise InvalidError("It is nested far too deep. Flatten its metadata.") from None


def _time_us(record: dict[str, Any], name: str) -> int:
    """0 if it is not given."""
    if (text := record.get(name, "")) == "":
        return 0
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except (AttributeError, ValueError):
        raise InvalidError(
            f"Its {name}, {excerpt(str(text))}, is not a time. Write it as 2030-01-31T12:00:00Z."
        ) from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - to_datetime(0)
    return max(since // timedelta(microseconds=1), 1)
