"""`memory import`: streams JSON Lines into the node, and reports each line that fails."""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any

from meshnode.cli.context import QUORUM_MISSED, CommandContext, Document
from meshnode.cli.options import stdin
from meshnode.cli.output import Progress, echo_err
from meshnode.client import memory_requests
from meshnode.client.memory_requests import new_memory
from meshnode.client.memory_results import MemoryReceipt, receipts
from meshnode.client.requests import quorum_from_environment
from meshnode.model import limits
from meshnode.model.decoding import lines_of, why_too_large
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, TooLargeError, excerpt
from meshnode.model.globs import split_list
from meshnode.model.memories import check_namespace, is_hex_name
from meshnode.model.text import counted, safe_line
from meshnode.model.times import to_datetime
from meshnode.wire.v1.memory_pb2 import NewMemory

LISTED_ERRORS = 1000

_JSON_LINES_HINT = (
    "Each line should be one JSON object. To turn a JSON document into that, use"
    " jq -c '.[]' for an array, or jq -c '.memories[]'."
)

LINE_CHARS = 64 * limits.MIB
"""The longest line. It fits the largest memory with its conflicts, even if fully escaped."""

_COPIED_FIELDS = ("title", "tags", "metadata", "tier", "priority", "confidence", "source")
_CONVERTED_FIELDS = ("id", "agent_id", "created_at", "expires_at", "ttl_secs")
_KNOWN_FIELDS = ("namespace", "content", *_CONVERTED_FIELDS, *_COPIED_FIELDS)


@dataclass(slots=True)
class _Totals:
    created: int = 0
    skipped: int = 0
    expired: int = 0
    failed: int = 0
    quorum_missed: int = 0
    reason: str | None = None
    errors: list[Document] = field(default_factory=list)
    is_not_json_lines: bool = False

    def refuse(self, number: int, error: MeshnodeError) -> None:
        self.failed += 1
        self.is_not_json_lines |= isinstance(error, NotJsonLinesError)
        if len(self.errors) < LISTED_ERRORS:
            self.errors.append({"line": number, "error": str(error), "code": error.code})
            echo_err(f"line {number}: {safe_line(str(error))}")

    def count(self, number: int, result: MemoryReceipt | MeshnodeError) -> None:
        if isinstance(result, InvalidError | DeniedError):
            self.refuse(number, result)
        elif isinstance(result, MeshnodeError):
            raise result  # not this line's fault, so the import stops
        elif result.duplicate:
            self.skipped += 1
        else:
            self.created += 1
            self.quorum_missed += not result.quorum_met
            self.reason = result.reason or self.reason

    def __str__(self) -> str:
        rest = (
            (self.skipped, "known already or deleted"),
            (self.expired, "expired"),
            (self.failed, "refused"),
        )
        imported = f"Imported {counted(self.created, 'memory', 'memories')}"
        return "; ".join([imported, *(f"{count:,} {why}" for count, why in rest if count)])

    def to_dict(self) -> Document:
        names = ("created", "skipped", "expired", "failed", "quorum_missed", "reason")
        errors = sorted(self.errors, key=lambda error: error["line"])
        return {**{name: getattr(self, name) for name in names}, "errors": errors}


def import_file(
    context: CommandContext, path: str, namespace: str, quorum: int | None, timeout_s: float
) -> None:
    check_namespace(namespace)
    quorum = quorum_from_environment() if quorum is None else quorum
    totals, progress = _Totals(), Progress()
    numbers: list[int] = []
    with nullcontext(stdin()) if path == "-" else Path(path).expanduser().open("rb") as file:
        # Send an empty request first, so that a stopped node fails before a long file is read.
        context.send_as_agent(memory_requests.store([], quorum, timeout_s, importing=True))
        parse = partial(_parse_line, namespace=namespace, importer=context.client().agent_id)
        try:
            for memories in memory_requests.in_calls(_memories(file, parse, totals, numbers)):
                request = memory_requests.store(memories, quorum, timeout_s, importing=True)
                results = receipts(request, context.send_as_agent(request))
                for number, result in zip(numbers, results, strict=False):
                    totals.count(number, result)
                progress.report(f"{totals}, as of line {numbers[len(memories) - 1]:,}...")
                del numbers[: len(memories)]
        except MeshnodeError as fault:
            raise type(fault)(
                f"{fault}\nThe import stopped there. {totals}. Run it again for the rest."
            ) from None
    _finish(context, totals)


def _memories(
    file: IO[bytes], parse: Callable[[bytes], NewMemory | None], totals: _Totals, numbers: list[int]
) -> Iterator[NewMemory]:
    """Yields each line's memory, and appends its line number to `numbers`."""
    # Lines stay bytes, so that invalid UTF-8 fails only its own line.
    for number, line in enumerate(lines_of(file, LINE_CHARS), 1):
        if len(line) <= LINE_CHARS and not _strip_bom(line.decode(errors="replace")):
            continue
        try:
            memory = parse(line)
        except InvalidError as error:
            totals.refuse(number, error)
        except RecursionError:
            totals.refuse(number, InvalidError("It is nested far too deep. Flatten its metadata."))
        except MemoryError:
            totals.refuse(number, TooLargeError("It needs more memory than there is. Shorten it."))
        else:
            if memory is None:
                totals.expired += 1
            else:
                numbers.append(number)
                yield memory


def _finish(context: CommandContext, totals: _Totals) -> None:
    context.show(totals.to_dict(), f"{totals}.")
    if totals.quorum_missed:
        echo_err(
            f"Quorum was not met for {totals.quorum_missed:,}: {safe_line(totals.reason or '')}\n"
            "They are stored here and go on replicating."
        )
    if totals.failed:
        is_cut = totals.failed > LISTED_ERRORS
        listed = f" The first {LISTED_ERRORS:,} are listed." if is_cut else ""
        echo_err(
            f"error: {counted(totals.failed, 'line')} could not be imported.{listed} Correct the"
            " file and import it again: what is stored is not stored twice."
        )
        if totals.is_not_json_lines:
            echo_err(_JSON_LINES_HINT)
    sys.exit(1 if totals.failed else QUORUM_MISSED if totals.quorum_missed else 0)


class NotJsonLinesError(InvalidError):
    """The line is not one JSON object, perhaps because the file is one multi-line document."""


def _parse_line(line: bytes, namespace: str, importer: str) -> NewMemory | None:
    """Returns None for a memory that has expired. Unknown fields are ignored."""
    record = _parse_record(line)
    if "content" not in record:
        raise InvalidError('It has no "content". Give each memory its text under that name.')
    if isinstance(record.get("tags"), str):
        record["tags"] = split_list([record["tags"]])
    if isinstance(priority := record.get("priority"), float) and priority.is_integer():
        record["priority"] = int(priority)
    record |= {name: _time_us(record, name) for name in ("created_at", "expires_at")}
    given = {name: record[name] for name in _COPIED_FIELDS if name in record}
    if isinstance(metadata := given.get("metadata", {}), dict):
        # The importer becomes the author, so the file's author is kept only as metadata.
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
    memory = new_memory(record["content"], named, _dedupe_key(record), given)
    memory.created_at_us = record["created_at"]
    return memory


def _strip_bom(text: str) -> str:
    return text.lstrip("\ufeff").strip()


def _parse_record(line: bytes) -> dict[str, Any]:
    if cause := why_too_large(line, LINE_CHARS):
        raise TooLargeError(f"It {cause}. Put each memory on a line of its own.")
    try:
        parsed = json.loads(_strip_bom(line.decode()))
    except UnicodeError:
        raise InvalidError("It is not UTF-8 text. Save the file as UTF-8.") from None
    except json.JSONDecodeError as fault:
        raise NotJsonLinesError(f"It is not JSON: {fault.msg}: column {fault.colno}.") from None
    except ValueError:  # Python limits the digits of an integer
        raise InvalidError("It has a number that is far too long. Put that in quotes.") from None
    if not isinstance(parsed, dict) or ("memories" in parsed and "content" not in parsed):
        raise NotJsonLinesError("It is not one JSON object for one memory.")
    record: dict[str, Any] = {}
    for key, value in parsed.items():
        if (name := key.strip().lower()) in _KNOWN_FIELDS and value is not None:
            if name in record:
                raise InvalidError(f"It has {name} twice, in different spellings. Remove one.")
            record[name] = value
    return record


def _dedupe_key(record: dict[str, Any]) -> str:
    """The id, if `memory export` wrote it. Other ids may repeat, so then a hash of the fields."""
    if isinstance(id_ := record.get("id"), str) and is_hex_name(id_.strip()):
        return id_.strip().lower()
    fields = {name: value for name, value in record.items() if name != "namespace"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _time_us(record: dict[str, Any], name: str) -> int:
    """Returns the time in microseconds since 1970, or 0 if the field is absent."""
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
