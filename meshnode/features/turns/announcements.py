"""What an agent has been told of its mail, and which of its wakes it has not answered.

This is kept in memory only, so after a restart all unshown mail is announced once more.
"""

import asyncio
from dataclasses import dataclass, field

from meshnode.model.text import counted
from meshnode.model.times import rough_duration

MENTIONED, GIVEN_TURN, GIVEN_SESSION = "mentioned", "given a turn", "given a session"
"""The ways to announce mail: in a running turn, by starting a turn, and by starting a session."""

ATTEMPTS = 5
"""After this many unanswered wakes in a row, only new mail causes another."""
FIRST_PAUSE_S = 20.0
"""The pause before a wake is repeated, which doubles each time. Codex can take 10 s to react."""
ALERT_S = 60.0


@dataclass(slots=True)
class UnansweredWakes:
    """Wakes after which the agent has neither read its mail nor reported a state.

    The process that wakes a session cannot tell whether that worked: a CLI may drop the wake.
    """

    first_at: float
    last_at: float
    alert_at: float
    count: int = 0
    was_delivered: bool = True
    """False if the caller could not deliver the last wake. The next then needs no pause."""

    @property
    def urgent_at(self) -> float:
        """Before this time not even urgent mail causes a wake, so that a burst makes one turn."""
        return self.last_at + FIRST_PAUSE_S / 2

    @property
    def next_at(self) -> float:
        """Before this time only urgent mail causes another wake."""
        return self.last_at + FIRST_PAUSE_S * (1 << min(self.count, ATTEMPTS) - 1)

    def is_repeat_due(self, now: float) -> bool:
        return self.count < ATTEMPTS and now >= self.next_at

    def alert(self, agent: str, now: float) -> str | None:
        if now < self.alert_at:
            return None
        return (
            f"{agent} has not answered {counted(self.count, 'wake')} in"
            f" {rough_duration(now - self.first_at)}, and its mail is unread. Its session may be"
            " stuck, or its CLI may have dropped the wake. Type a prompt into it, or start it"
            " again."
        )


@dataclass(slots=True)
class Announcements:
    """One agent's state. To "claim" mail is to mark it as announced: see `service.py`."""

    marks: dict[str, int] = field(default_factory=dict)
    """For each way to announce mail, the highest message number announced in that way."""
    marks_before: dict[int, dict[str, int]] = field(default_factory=dict)
    """For each occasion, the marks that its last claim replaced, so that it can be undone."""
    had_turn: bool = False
    """Whether mail has started a turn in the agent's current session."""
    has_read: bool = False
    """Whether the agent has read or acked mail since its last turn was claimed."""
    is_turn_unanswered: bool = False
    """Whether the agent has neither read mail nor reported a state since that claim."""
    wakes: dict[int, UnansweredWakes] = field(default_factory=dict)
    """For each occasion, the wakes since the agent last read mail or reported a state."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set, and replaced by a new event, whenever mail may have become due."""

    def lower_marks(self, to: dict[str, int]) -> None:
        self.marks = {name: min(mark, to.get(name, mark)) for name, mark in self.marks.items()}

    def note_wake(self, occasion: int, alert_after_s: float | None = None) -> None:
        now = asyncio.get_running_loop().time()
        first = UnansweredWakes(now, now, alert_at=now + (alert_after_s or ALERT_S))
        wakes = self.wakes.setdefault(occasion, first)
        wakes.count, wakes.last_at, wakes.was_delivered = wakes.count + 1, now, True

    def note_answer(self) -> None:
        self.is_turn_unanswered = False
        if self.wakes:
            self.wakes.clear()
            self.signal()

    def signal(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
