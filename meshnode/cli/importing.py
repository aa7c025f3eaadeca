"""`memory import`: streams a file into the node, and accounts for every line."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from meshnode.cli.arguments import stdin
from meshnode.cli.invocation import Document, Invocation, tell
from meshnode.cli.memory_lines import NotALineError, numbered_lines, parse_line
from meshnode.cli.progress import Progress
from meshnode.cli.receipts import QUORUM_MISSED
from meshnode.client import memory_requests
from meshnode.client.memory_results import MemoryReceipt, receipts
from meshnode.client.requests import quorum_from_environment
from meshnode.model.errors import DeniedError, InvalidError, MeshnodeError, TooLargeError
from meshnode.model.memories import check_namespace
from meshnode.model.text import counted, safe_line
from meshnode.wire.v1.memory_pb2 import NewMemory

LISTED_ERRORS = 1000

_ONE_A_LINE = (
    "Each line should be one JSON object. To turn a JSON document into that, use"
    " jq -c '.[]' for an array, or jq -c '.memories[]'."
)


@dataclass(slots=True)
class _Tally:
    created: int = 0
    skipped: int = 0
    expired: int = 0
    failed: int = 0
    quorum_missed: int = 0
    reason: str | None = None
    errors: list[Document] = field(default_factory=list)
    not_lines: bool = False

    def refuse(self, number: int, error: MeshnodeError) -> None:
        self.failed += 1
        self.not_lines |= isinstance(error, NotALineError)
        if len(self.errors) < LISTED_ERRORS:
            self.errors.append({"line": number, "error": str(error), "code": error.code})
            tell(f"line {number}: {safe_line(str(error))}")

    def count(self, number: int, result: MemoryReceipt | MeshnodeError) -> None:
        if isinstance(result, InvalidError | DeniedError):
            self.refuse(number, result)
        elif isinstance(result, MeshnodeError):
            raise result  # the node's fault, which the next line would meet too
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
    invocation: Invocation, path: str, namespace: str, quorum: int | None, timeout_s: float
) -> None:
    check_namespace(namespace)
    quorum = quorum_from_environment() if quorum is None else quorum
    tally, progress = _Tally(), Progress()
    numbers: list[int] = []
    with nullcontext(stdin()) if path == "-" else Path(path).expanduser().open("rb") as file:
        # An empty call first, so that a node that is down is known before a long file is read.
        invocation.ask(memory_requests.store([], quorum, timeout_s, importing=True))
        parse = partial(parse_line, namespace=namespace, importer=invocation.client().agent_id)
        try:
            for memories in memory_requests.in_calls(_memories(file, parse, tally, numbers)):
                request = memory_requests.store(memories, quorum, timeout_s, importing=True)
                for number, result in zip(
                    numbers, receipts(request, invocation.ask(request)), strict=False
                ):
                    tally.count(number, result)
                progress.tell(f"{tally}, as of line {numbers[len(memories) - 1]:,}...")
                del numbers[: len(memories)]
        except MeshnodeError as fault:
            raise type(fault)(
                f"{fault}\nThe import stopped there. {tally}. Run it again for the rest."
            ) from None
    _finish(invocation, tally)


def _memories(
    file: IO[bytes], parse: Callable[[bytes], NewMemory | None], tally: _Tally, numbers: list[int]
) -> Iterator[NewMemory]:
    """The line of each is added to `numbers`."""
    for number, line in numbered_lines(file):
        try:
            memory = parse(line)
        except InvalidError as error:
            tally.refuse(number, error)
            continue
        except MemoryError:
            tally.refuse(number, TooLargeError("It needs more memory than there is. Shorten it."))
            continue
        if memory is None:
            tally.expired += 1
        else:
            numbers.append(number)
            yield memory


def _finish(invocation: Invocation, tally: _Tally) -> None:
    invocation.show(tally.to_dict(), f"{tally}.")
    if tally.quorum_missed:
        tell(
            f"Quorum was not met for {tally.quorum_missed:,}: {safe_line(tally.reason or '')}\n"
            "They are stored here and go on replicating."
        )
    if tally.failed:
        listed = f" The first {LISTED_ERRORS:,} are listed." if tally.failed > LISTED_ERRORS else ""
        tell(
            f"error: {counted(tally.failed, 'line')} could not be imported.{listed} Correct the"
            " file and import it again: what is stored is not stored twice."
            + f"\n{_ONE_A_LINE}"
            * tally.not_lines
        )
    sys.exit(1 if tally.failed else QUORUM_MISSED if tally.quorum_missed else 0)
