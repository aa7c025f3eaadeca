"""A place in one inbox of one store. Elsewhere, or after a restore, the numbers mean other mail."""

import hashlib
import re
from dataclasses import dataclass

from meshnode.model.errors import InvalidError, excerpt

_CURSOR = re.compile(r"([cn])([0-9a-f]{12})-([0-9]{1,12})")


@dataclass(frozen=True, slots=True)
class Cursor:
    inbox: str
    number: int
    newest_first: bool = False

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if match := _CURSOR.fullmatch(text.strip().lower()):
            return cls(match[2], int(match[3]), match[1] == "n")
        raise InvalidError(
            f"{excerpt(text)} is not a cursor. Use the next_cursor of an inbox page, unchanged."
        )

    def __str__(self) -> str:
        return f"{'n' if self.newest_first else 'c'}{self.inbox}-{self.number}"


def inbox_tag(epoch: bytes, agent: str) -> str:
    return hashlib.sha256(epoch + agent.encode()).hexdigest()[:12]
