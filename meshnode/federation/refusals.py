"""Logs whom the port turns away, without a line for each of their attempts."""

import logging
import math
from collections.abc import Callable

from meshnode.model.text import counted, safe_line

log = logging.getLogger(__name__)

REPEAT_S = 600.0
LASTING_S = 3.0
"""At a join nodes refuse each other for a moment, until the grant has spread. That is no news."""
LINES = 100
"""About refused calls, within REPEAT_S, so that a caller cannot push all else out of the log."""


class Refusals:
    """gRPC turns a stranger away in its C core, and tells neither who it was nor that it did.

    But it asks for the roots before each handshake, and every node that passes makes one call.
    """

    def __init__(self, on_strangers: Callable[[bool], None] = lambda _: None) -> None:
        """`on_strangers` is told at each review whether handshakes keep failing."""
        self._on_strangers = on_strangers
        self.handshakes = 0
        """Counted from gRPC's threads."""
        self.calls = 0
        self._settled = 0
        self._failed = 0
        self._reported = 0
        self._first_at = self._last_at = -math.inf
        self._quiet_until = 0.0
        self._causes: dict[str, str] = {}
        self._lines = 0
        self._count_anew_at = 0.0

    def review(self, now: float) -> None:
        """Call every second or so. Handshakes since the last call may still be under way."""
        if now >= self._count_anew_at:
            self._lines, self._count_anew_at = 0, now + REPEAT_S
        self._count_failures(now)
        lasting = self._last_at >= self._first_at + LASTING_S
        self._on_strangers(lasting and now <= self._last_at + LASTING_S)

    def _count_failures(self, now: float) -> None:
        failed, self._settled = self._settled - self.calls, self.handshakes
        if failed <= self._failed:
            return
        if now > self._last_at + LASTING_S:
            self._first_at, self._reported = now, self._failed
        self._failed, self._last_at = failed, now
        if now >= max(self._first_at + LASTING_S, self._quiet_until):
            count, self._reported = failed - self._reported, failed
            self._quiet_until = now + REPEAT_S
            log.warning(
                "refused %s in the TLS handshake: a node that is not trusted here, or another"
                " program, is dialling this port. `meshnode status` on such a node says so.",
                counted(count, "connection"),
            )

    def on_stream_ended(self, peer_name: str, refusal: str | None) -> None:
        if refusal is None:
            self._causes.pop(peer_name, None)
        elif self._causes.get(peer_name) != refusal:
            self._causes[peer_name] = refusal
            self.note(f"no link with {peer_name}, which dialled in: {refusal}")

    def note(self, refusal: str) -> None:
        self._lines += 1
        if self._lines <= LINES:
            log.warning("%s", safe_line(refusal))
        if self._lines == LINES:
            log.warning("more refused calls will not be logged for up to %d s", REPEAT_S)
