"""What a wake advises, given its recipient's state and the sender's interrupt policy."""

import hashlib

PROBE_AGENT = "(probe)"
"""Not an agent id. The node's own key listens under this name, to check the hub."""

OFFLINE = "offline"
IDLE = "idle"

_DECISIONS = {
    OFFLINE: "queue",
    IDLE: "wake_session",
    "waiting_user": "present",
    "blocked": "present",
    "active": "inject_next_turn",
    "running_tool": "wait_for_tool",
    "compacting": "preserve_then_inject",
}

STATES = tuple(_DECISIONS)


def decide(state: str, policy: str) -> str:
    if policy == "queue":
        return "queue"
    if state == OFFLINE:
        return "start_session" if policy == "wake" else "queue"
    return "present" if policy == "notify" else _DECISIONS[state]


def wake_id(hub_id: str, message_id: bytes) -> bytes:
    """The same for every listener, and for a replay, on one host."""
    return hashlib.sha256(hub_id.encode() + message_id).digest()[:16]
