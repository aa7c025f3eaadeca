"""What a result tells the agent in words, where its fields alone could mislead."""

from collections.abc import Mapping, Sequence
from typing import Any

from meshnode.doors.mcp.budget import Row


def joined(*notes: str | None) -> str:
    return " ".join(filter(None, notes))


def on_quorum(receipt: Mapping[str, Any]) -> str | None:
    if receipt["quorum_met"]:
        return None
    return "Quorum was missed, but it is stored, do not resend. It goes on replicating."


def on_cuts(rows: Sequence[Row], reader: str) -> str:
    """`reader` is the tool that reads one row by its id."""
    return joined(
        f"A text with next_offset is cut. For the rest, call {reader} with its id and that offset."
        if any("next_offset" in row for row in rows)
        else None,
        f"For what is omitted, call {reader} with the id and max_bytes 1000000."
        if any("omitted" in row for row in rows)
        else None,
    )
