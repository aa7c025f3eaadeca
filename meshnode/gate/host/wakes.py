"""A message and its answer, each awaited at the hub. One clock times both, so hosts may differ."""

import time

from meshnode.client.listener import WakeListener
from meshnode.client.results import Wake
from meshnode.client.sync import Client
from meshnode.model.errors import MeshnodeError

WAKE_S = 20.0


def next_wake(listener: WakeListener, reason: str) -> Wake:
    """Any other reason is passed over, so that a poll cannot stand in for the hub."""
    deadline = time.monotonic() + WAKE_S
    while wake := listener.wait(max(deadline - time.monotonic(), 0)):
        if wake.reason == reason:
            return wake
    raise MeshnodeError(f"{listener.agent_id} got no {reason} in {WAKE_S:g} s.")


def ask(client: Client, listener: WakeListener, to: str, rounds: int) -> dict[str, object]:
    sent, woken, round_trips_ms = [], [], []
    for number in range(rounds):
        began = time.perf_counter()
        sent.append(client.notify(to, f"ping {number}").id)
        woken.append(next_wake(listener, "wake").inbox_row_id)
        round_trips_ms.append(round((time.perf_counter() - began) * 1000, 3))
    return {"sent": sent, "woken": woken, "round_trips_ms": round_trips_ms}


def echo(client: Client, listener: WakeListener, to: str, rounds: int) -> dict[str, object]:
    sent, woken = [], []
    for number in range(rounds):
        woken.append(next_wake(listener, "wake").inbox_row_id)
        sent.append(client.notify(to, f"pong {number}").id)
    return {"sent": sent, "woken": woken}
