"""What becomes of a wake, given its recipient's state and its sender's policy and priority."""

import hashlib
from typing import NamedTuple

PROBE_AGENT = "(probe)"
"""Not an agent id. The node's own key listens under this name, to check the hub."""

OFFLINE = "offline"
IDLE = "idle"
ACTIVE = "active"

QUEUE = "queue"
PRESENT = "present"
INJECT = "inject_next_turn"
WAKE_SESSION = "wake_session"
START_SESSION = "start_session"

_DECISIONS = {
    OFFLINE: QUEUE,
    IDLE: WAKE_SESSION,
    "waiting_user": PRESENT,
    "blocked": PRESENT,
    ACTIVE: INJECT,
    "running_tool": "wait_for_tool",
    "compacting": "preserve_then_inject",
}

STATES = tuple(_DECISIONS)
DELIVERED = (PRESENT, INJECT, WAKE_SESSION)
"""Decisions to act on now, the weakest first. With the others a listener waits."""


class Route(NamedTuple):
    decision: str
    debounced: bool
    """Whether a worker may wait for more mail before it starts."""


class Budget(NamedTuple):
    """What the loop guard allows each agent."""

    turns: int
    window_s: float
    depth: int
    exempt: tuple[str, ...]


def route(state: str, policy: str = INJECT, priority: str = "normal") -> Route:
    """Priority never makes a moment safe, so it changes no decision."""
    if policy == "queue":
        decision = QUEUE
    elif state == OFFLINE:
        decision = START_SESSION if policy == "wake" else QUEUE
    else:
        decision = PRESENT if policy == "notify" else _DECISIONS[state]
    return Route(decision, priority != "urgent")


def wake_id(subject: bytes) -> bytes:
    """Of a message, by its id: the same for every listener and every host, and for a replay."""
    return hashlib.sha256(b"meshnode/v1/wake\0" + subject).digest()[:16]
