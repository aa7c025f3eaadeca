"""Lengths of time as people type and read them."""

import re

from meshnode.model.errors import InvalidError, excerpt

_UNITS_S = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER})(ms|[wdhms])")


def parse_duration(text: str) -> float:
    """Seconds, from `90`, `1.5s`, `15m` or `1h30m`."""
    word = "".join(text.lower().split())
    if re.fullmatch(_NUMBER, word):
        return float(word)
    parts = _PART.findall(word[:200])
    if not parts or "".join(map("".join, parts)) != word:
        raise InvalidError(
            f"{excerpt(text)} is not a length of time. Use seconds, or a number with ms, s, m, h,"
            " d or w, such as 15m."
        )
    return sum(float(number) * _UNITS_S[unit] for number, unit in parts)


def rough(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * _UNITS_S[unit] or (seconds and seconds % _UNITS_S[unit] == 0):
            return f"{seconds / _UNITS_S[unit]:.0f}{unit}"
    return f"{seconds:.0f}s"


def exact(seconds: float) -> str:
    """What `parse_duration` reads as this time."""
    unit = next((unit for unit in "dhm" if seconds % _UNITS_S[unit] == 0), "s")
    return f"{seconds / _UNITS_S[unit]:.12g}{unit}"
