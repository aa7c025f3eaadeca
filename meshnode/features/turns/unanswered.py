"""Wakes that an agent has not answered, by reading its mail or by reporting a state.

Whoever wakes a session cannot tell whether that worked: a CLI may accept a wake and drop it.
"""

from dataclasses import dataclass

from meshnode.model.text import counted
from meshnode.model.times import rough_duration

ATTEMPTS = 5
"""After so many wakes in a row, only new mail brings another."""
FIRST_PAUSE_S = 20.0
"""It doubles with each attempt. Codex can take 10 s to act on a wake."""
ALERT_S = 60.0


@dataclass(slots=True)
class UnansweredWakes:
    first_at: float
    last_at: float
    alert_at: float
    count: int = 0
    was_delivered: bool = True
    """False if the last one was given back, so that the next need not wait for an answer."""

    @property
    def urgent_at(self) -> float:
        """Until then a wake speaks for all further mail, so that a burst is one turn."""
        return self.last_at + FIRST_PAUSE_S / 2

    @property
    def next_at(self) -> float:
        """Until then it speaks for mail that is not urgent."""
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
