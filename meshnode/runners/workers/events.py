"""The events that `run`, `watch` and `supervise` print while they work."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from meshnode.model.text import safe_line
from meshnode.model.times import to_datetime, to_iso

Show = Callable[[dict[str, Any], str], None]
"""Prints one event, given both as a JSON document and as a line of text."""


@dataclass(frozen=True, slots=True)
class EventLog:
    show: Show
    subject: Mapping[str, str]
    """Fields that are added to every event, such as the agent's id."""

    def __call__(self, event: str, text: str, **fields: object) -> None:
        at = to_iso(to_datetime(time.time_ns() // 1000))
        self.show(
            {"event": event, "at": at, **self.subject, **fields, "text": text}, safe_line(text)
        )
