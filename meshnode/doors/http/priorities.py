"""ai-memory gives a message's priority as a number from 1 to 10."""

_NAMES: dict[int | None, str] = {7: "high", 8: "high", 9: "urgent", 10: "urgent"}


def priority_name(given: str | int | None) -> str:
    return given if isinstance(given, str) else _NAMES.get(given, "normal")
