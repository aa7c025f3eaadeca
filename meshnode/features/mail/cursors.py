"""The cursors with which a reader asks for the next page of an inbox or of conversations."""

import hashlib
import re
from dataclasses import dataclass

from meshnode.model.errors import InvalidError, excerpt

_INBOX_CURSOR = re.compile(r"([cn])([0-9a-f]{12})-([0-9]{1,12})(?:-([0-9a-f]{8}))?")
THREAD_LIST = re.compile(r"t([0-9]{1,12})")
THREAD = re.compile(r"m([0-9]{1,18})-([0-9]{1,18})")


@dataclass(frozen=True, slots=True)
class Cursor:
    """A message number in one inbox. In another store, or after a restore, it means other mail."""

    inbox: str
    """The `inbox_tag` of the agent and the store that the cursor was made for."""
    number: int
    newest_first: bool = False
    id_suffix: str = ""
    """The end of that message's id. A mismatch shows that an older store file was copied back."""

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if match := _INBOX_CURSOR.fullmatch(text.strip().lower()):
            return cls(match[2], int(match[3]), match[1] == "n", match[4] or "")
        raise InvalidError(
            f"{excerpt(text)} is not a cursor. Use the next_cursor of an inbox page, unchanged."
        )

    def __str__(self) -> str:
        text = f"{'n' if self.newest_first else 'c'}{self.inbox}-{self.number}"
        return f"{text}-{self.id_suffix}" if self.id_suffix else text


def id_suffix(message_id: bytes) -> str:
    return message_id[-4:].hex()


def inbox_tag(epoch: bytes, agent: str) -> str:
    """Names one inbox in one store. The epoch changes when a store is made, restored or rebuilt."""
    return hashlib.sha256(epoch + agent.encode()).hexdigest()[:12]


def numbers(pattern: re.Pattern[str], cursor: str) -> tuple[int, ...]:
    """Returns the numbers in a cursor of conversations, which must match the pattern."""
    if match := pattern.fullmatch(cursor.strip().lower()):
        return tuple(map(int, match.groups()))
    raise InvalidError(
        f"{excerpt(cursor)} is not a cursor of this listing. Use its next_cursor, unchanged."
    )
