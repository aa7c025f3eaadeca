"""Fits messages or memories into a number of bytes of JSON, to spare an agent's context."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from meshnode.model.errors import InvalidError
from meshnode.model.limits import MIB

Row = dict[str, Any]

DEFAULT_BYTES = 24_000
LEAST_BYTES = 8_000
MOST_BYTES = 2 * MIB
ROWS = 100

_SHARE_BYTES = 2_000
"""A page takes fewer rows rather than cut any text to less than this."""
_PAGE_BYTES = 500  # Reserved for a page's counts, cursor and note.
_MARK_BYTES = 50  # Reserved for a row's next_offset and total_chars.
_CHARS_PER_ITEM = 128  # `_shortened` keeps this much text per list item, so no id is ever cut.
_BULKY = ("metadata", "context_refs", "conflicts", "tags")

encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Budget:
    def __init__(self, text_field: str, max_bytes: int) -> None:
        self._field = text_field
        self._room = max_bytes - _PAGE_BYTES

    def count(self, rows: Sequence[Row]) -> int:
        """How many of the first rows belong on one page. If there are any, at least one."""
        left = self._room
        for taken, row in enumerate(rows):
            left -= self._size_without_text(self._without_bulk(row))
            left -= _size_up_to(row[self._field], _SHARE_BYTES)
            if left < 0:
                return max(taken, 1)
        return len(rows)

    def fit(self, rows: Sequence[Row], offset: int = 0) -> list[Row]:
        """Keeps every row. Short texts stay whole, and the long ones share what is left equally."""
        fitted = [self._without_bulk(row) for row in rows]
        left = self._room - sum(map(self._size_without_text, fitted))
        shortest_first = sorted(fitted, key=lambda row: _size_up_to(row[self._field], self._room))
        for done, row in enumerate(shortest_first):
            self._cut(row, offset, max(left, 0) // (len(fitted) - done))
            left -= _size(row[self._field])
        return fitted

    def _cut(self, row: Row, offset: int, share: int) -> None:
        text = row[self._field]
        if offset > len(text):
            raise InvalidError(
                f"The offset is past the end: the {self._field} has {len(text):,} characters."
                " Give the next_offset of the last part, or 0."
            )
        row[self._field] = part = _prefix_of(text[offset:], share)
        if offset + len(part) < len(text):
            row.update(next_offset=offset + len(part), total_chars=len(text))

    def _without_bulk(self, row: Row) -> Row:
        """Copies the row, emptying the lists and objects that leave too little room for text."""
        slim = dict(row)
        for name in sorted(row.keys() & _BULKY, key=lambda each: -_size(row[each])):
            if self._size_without_text(slim) > self._room // 2 and row[name]:
                slim[name] = type(row[name])()
                slim.setdefault("omitted", []).append(name)
        return slim

    def _size_without_text(self, row: Row) -> int:
        return _size({**row, self._field: ""}) + _MARK_BYTES


def cut_to_fit(answer: Row, max_bytes: int) -> Row:
    """For an answer of any shape: lowers a limit on all its texts and lists until it fits."""
    cut, items = answer, max_bytes
    while _size(cut) > max_bytes - _PAGE_BYTES and (items := items // 2):
        cut = _shortened(cut, items)
    note = "This is cut, and a cursor in it skips the rest. Ask for less, or raise max_bytes."
    return answer if cut == answer else {**cut, "note": note}


def _shortened(value: Any, items: int) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(each, items) for name, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each, items) for each in value[:items]]
    return value[: items * _CHARS_PER_ITEM] if isinstance(value, str) else value


def note_on_cuts(rows: Sequence[Row], reader: str) -> str:
    """Says how to get what was cut from the rows. `reader` is the tool that reads one by its id."""
    notes = {
        "next_offset": "A text with next_offset is cut. For the rest, call {} with its id and that"
        " offset.",
        "omitted": "For what is omitted, call {} with the id and max_bytes 1000000.",
    }
    return " ".join(notes[mark].format(reader) for mark in notes if any(mark in r for r in rows))


def first_page(name: str, rows: list[Row], count: int, cursor_field: str) -> dict[str, Any]:
    """A page with the first `count` rows under `name`. `rows` must be sorted by `cursor_field`."""
    has_more = count < len(rows)
    cursor = rows[count - 1][cursor_field] if has_more else None
    return {name: rows[:count], "count": count, "next_cursor": cursor, "has_more": has_more}


def _size(value: object) -> int:
    return len(encode(value).encode(errors="backslashreplace"))


def _size_up_to(text: str, most: int) -> int:
    return min(_size(text[:most]), most)


def _prefix_of(text: str, share: int) -> str:
    """The longest prefix that fits in `share` bytes, within 1%. Never empty, so paging advances."""
    if len(text) <= share and _size(text) <= share:
        return text
    lengths = range(1, min(len(text), share) + 1, share // 600 + 1)
    fitting = bisect_right(lengths, share, key=lambda length: _size(text[:length]))
    return text[: lengths[fitting - 1] if fitting else 1]
