"""A place in one inbox of one store. Elsewhere, or after a restore, the numbers mean other mail."""

import hashlib
import re
from dataclasses import dataclass

from meshnode.model.errors import InvalidError, excerpt

_CURSOR = re.compile(r"([cn])([0-9a-f]{12})-([0-9]{1,12})(?:-([0-9a-f]{8}))?")


@dataclass(frozen=True, slots=True)
class Cursor:
    inbox: str
    number: int
    newest_first: bool = False
    witness: str = ""
    """Of the message with that number. It shows a store that was put back by copying its file."""

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if match := _CURSOR.fullmatch(text.strip().lower()):
            return cls(match[2], int(match[3]), match[1] == "n", match[4] or "")
        raise InvalidError(
            f"{excerpt(text)} is not a cursor. Use the next_cursor of an inbox page, unchanged."
        )

    def __str__(self) -> str:
        place = f"{'n' if self.newest_first else 'c'}{self.inbox}-{self.number}"
        return f"{place}-{self.witness}" if self.witness else place


def witness_of(message_id: bytes) -> str:
    return message_id[-4:].hex()


def inbox_tag(epoch: bytes, agent: str) -> str:
    return hashlib.sha256(epoch + agent.encode()).hexdigest()[:12]
