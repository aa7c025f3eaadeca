"""Parses and edits hand-written JSON, keeping its comments and layout."""

import json
import re
from typing import Any, NamedTuple

_STRING_OR_COMMENT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SPACE = re.compile(r"\s*")
_INDENT = re.compile(r"[ \t]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    """A member of an object or an element of an array, by its offsets in the text."""

    key: str | None
    start: int
    value: int
    end: int


def parse(text: str, *, comments: bool) -> Any:
    """Raises ValueError for invalid JSON. An empty file counts as an empty object."""
    uncommented = _blank_comments(text) if comments else text
    return json.loads(uncommented, parse_constant=_refuse_constant) if uncommented.strip() else {}


def rewrite(text: str, new: Any) -> str:
    """Returns `text` changed to hold `new`. Unchanged parts keep their comments and layout."""
    if not _blank_comments(text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
    editor = _Editor(text, indented[1] if indented else "  ")
    editor.change(editor.skip_space(0), new)
    return editor.text


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _blank_comments(text: str) -> str:
    """Replaces comments with spaces, so that offsets and line numbers do not change."""
    return _STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0][0] == '"' else re.sub(r"[^\n]", " ", found[0]), text
    )


class _Editor:
    """Edits JSON text by offsets. An edit never moves the start of a value that encloses it."""

    def __init__(self, text: str, indent_step: str) -> None:
        self.text = text
        self._uncommented = _blank_comments(text)
        self._indent_step = indent_step

    def skip_space(self, at: int) -> int:
        return _SPACE.match(self._uncommented, at).end()  # type: ignore[union-attr]

    def change(self, at: int, new: Any) -> None:
        old, end = _DECODER.raw_decode(self._uncommented, at)
        if old == new:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            self._change_object(at, old, new)
        elif isinstance(old, list) and isinstance(new, list):
            self._change_array(at, old, new)
        else:
            self._splice(at, end, self._to_json(new, self._indent_at(at)))

    def _change_object(self, at: int, old: dict[str, Any], new: dict[str, Any]) -> None:
        keys = [item.key for item in self._items(at)]
        for index, key in reversed(list(enumerate(keys))):
            if key not in new:
                self._remove(at, index)
            elif old[key] != new[key] and key not in keys[index + 1 :]:  # the last duplicate wins
                self.change(self._items(at)[index].value, new[key])
        for key in new:
            if key not in old:
                self._append(at, f"{json.dumps(key)}: ", new[key])

    def _change_array(self, at: int, old: list[Any], new: list[Any]) -> None:
        """If the array shrinks, the items that differ are removed, so the rest keep their text."""
        length = len(old)
        for index, value in enumerate(new):
            while length > len(new) and old[index + len(old) - length] != value:
                self._remove(at, index)
                length -= 1
            if index < length:
                self.change(self._items(at)[index].value, value)
            else:
                self._append(at, "", value)
        for index in reversed(range(len(new), length)):
            self._remove(at, index)

    def _items(self, at: int) -> list[_Item]:
        items, start = [], self.skip_space(at + 1)
        while self._uncommented[start] not in "]}":
            key, value = None, start
            if self._uncommented[at] == "{":
                key, colon = _DECODER.raw_decode(self._uncommented, start)
                value = self.skip_space(self.skip_space(colon) + 1)
            end = _DECODER.raw_decode(self._uncommented, value)[1]
            items.append(_Item(key, start, value, end))
            start = self.skip_space(end)
            if self._uncommented[start] == ",":
                start = self.skip_space(start + 1)
        return items

    def _append(self, at: int, label: str, value: Any) -> None:
        items = self._items(at)
        last = items[-1].end if items else at + 1
        close = self.skip_space(last)
        if items and "\n" not in self.text[last:close]:
            self._splice(last, last, f", {label}{self._to_json(value, None)}")
            return
        outer = self._indent_at(close if items else at)
        inner = self._indent_at(items[-1].start) if items else outer + self._indent_step
        comments = self.text[last:close].rstrip()
        item = f"\n{inner}{label}{self._to_json(value, inner)}\n{outer}"
        self._splice(last, close, ("," if items else "") + comments + item)

    def _remove(self, at: int, index: int) -> None:
        items = self._items(at)
        item = items[index]
        after = self.skip_space(item.end)
        has_comma = self._uncommented[after] == ","
        if has_comma:
            self._splice(after, after + 1, "")
        start = len(self.text[: item.start].rstrip())
        # If a comment precedes the item, keep the line break, or what follows is commented out.
        if self._uncommented[start - 1] == " " and self.text[item.end :].partition("\n")[0].strip():
            start = item.start
        self._splice(start, item.end, "")
        if index and not has_comma:
            comma = self.skip_space(items[index - 1].end)
            self._splice(comma, comma + 1, "")
        if len(items) == 1 and not self.text[at + 1 : self.skip_space(at + 1)].strip():
            self._splice(at + 1, self.skip_space(at + 1), "")

    def _to_json(self, value: Any, indent: str | None) -> str:
        """Writes the value on one line if `indent` is None."""
        text = json.dumps(
            value, indent=None if indent is None else self._indent_step, ensure_ascii=False
        )
        text = _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        return text.replace("\n", f"\n{indent}")

    def _indent_at(self, at: int) -> str:
        return _INDENT.match(self.text, self.text.rfind("\n", 0, at) + 1)[0]  # type: ignore[index]

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]
        self._uncommented = _blank_comments(self.text)
