"""Text for a terminal or a log: escaping what others wrote, and wording counts and lists."""

import re
from collections.abc import Iterable

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_IN_BLOCK = re.compile(f"[{_CONTROLS}]")
_IN_LINE = re.compile(rf"[{_CONTROLS}\t\n]")


def safe_line(text: str) -> str:
    """Escape every control character, line breaks included."""
    return _IN_LINE.sub(_escape, text)


def safe_block(text: str) -> str:
    """Escape every control character but tab and newline."""
    return _IN_BLOCK.sub(_escape, text)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(names: Iterable[str]) -> str:
    """Names at most five, such as `a, b, c, d, e and 3 more`."""
    every = list(names)
    return ", ".join(every[:5]) + (f" and {len(every) - 5} more" if len(every) > 5 else "")


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
