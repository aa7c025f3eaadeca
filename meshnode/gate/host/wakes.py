"""A message and its answer, each awaited at the hub. One clock times both, so hosts may differ."""

import threading
import time

from meshnode.client.listener import WakeListener
from meshnode.client.results import Wake
from meshnode.client.sync.client import Client
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home

WAKE_S = 20.0


class SharedListener(WakeListener):
    """A failed scenario may leave a thread waiting on it. Closing lets that one wait end first."""

    def __init__(self, agent_id: str, home: Home, poll_s: float) -> None:
        super().__init__(agent_id, home=home.path, poll_s=poll_s)
        self._in_use = threading.Lock()

    def wait(self, timeout_s: float | None = None) -> Wake | None:
        with self._in_use:
            return super().wait(timeout_s)

    def close(self) -> None:
        with self._in_use:
            super().close()


def next_wake(listener: WakeListener, reason: str) -> Wake:
    """Any other reason is passed over, so that a poll cannot stand in for the hub."""
    deadline = time.monotonic() + WAKE_S
    while wake := listener.wait(max(deadline - time.monotonic(), 0)):
        if wake.reason == reason:
            return wake
    raise MeshnodeError(f"{listener.agent_id} got no {reason} in {WAKE_S:g} s.")


def ping(client: Client, listener: WakeListener, to: str, rounds: int) -> dict[str, object]:
    sent, woken, round_trips_ms = [], [], []
    for number in range(rounds):
        began = time.perf_counter()
        sent.append(client.notify(to, f"ping {number}").id)
        woken.append(next_wake(listener, "wake").inbox_row_id)
        round_trips_ms.append(round((time.perf_counter() - began) * 1000, 3))
    return {"sent": sent, "woken": woken, "round_trips_ms": round_trips_ms}


def pong(client: Client, listener: WakeListener, to: str, rounds: int) -> dict[str, object]:
    sent, woken = [], []
    for number in range(rounds):
        woken.append(next_wake(listener, "wake").inbox_row_id)
        sent.append(client.notify(to, f"pong {number}").id)
    return {"sent": sent, "woken": woken}
