"""The states of an agent, and what is done with a wake for each state, policy and priority."""

import hashlib
from contextlib import suppress
from typing import NamedTuple

from meshnode.model.home import Home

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
"""The decisions on which a listener acts at once, the weakest first. On the others it waits."""


class Route(NamedTuple):
    decision: str
    debounced: bool
    """Whether a worker may wait for more mail before it starts."""


class Budget(NamedTuple):
    """Each agent's limits in the loop guard, which stops agents from waking each other forever."""

    turns: int
    window_s: float
    depth: int
    exempt: tuple[str, ...]


def route(state: str, policy: str = INJECT, priority: str = "normal") -> Route:
    """What to do with a wake. Urgency only ends debouncing: it makes no interruption safe."""
    if policy == "queue":
        decision = QUEUE
    elif state == OFFLINE:
        decision = START_SESSION if policy == "wake" else QUEUE
    else:
        decision = PRESENT if policy == "notify" else _DECISIONS[state]
    return Route(decision, priority != "urgent")


def wake_id(subject: bytes) -> bytes:
    """A wake's id, derived from its message's id so that all listeners and replays agree."""
    return hashlib.sha256(b"meshnode/v1/wake\0" + subject).digest()[:16]


def store_state(home: Home, agent_id: str, state: str) -> None:
    """Records in a marker file whether the agent's last reported state was other than idle.

    A reported state expires with its lease. But a session at a permission prompt stops reporting,
    and is not idle. The file does not expire, and a hook can update it while the node is stopped.
    """
    mark = home.busy_mark(agent_id)
    with suppress(OSError):  # on a full disk, the lease still has the state
        if state == IDLE:
            mark.unlink(missing_ok=True)
        elif not mark.exists():
            mark.touch(0o600)


def last_reported_idle(home: Home, agent_id: str) -> bool:
    """Also true for an agent that has never reported a state."""
    return not home.busy_mark(agent_id).exists()
