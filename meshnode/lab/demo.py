"""`meshnode demo`: four node processes deliver mail through an outage.

The demo checks each statement before it prints it.
"""

import time
from collections.abc import Callable
from typing import Any

from meshnode.client.listener import WakeListener
from meshnode.client.results import Receipt
from meshnode.lab.mesh import PATIENCE_S, LabMesh
from meshnode.model.errors import MeshnodeError


def run_demo(say: Callable[[str], None]) -> dict[str, Any]:
    with LabMesh() as mesh:
        say("1. Four nodes start on loopback, and each enrols the other three.")
        a, b, c, d = nodes = [mesh.add(f"node-{letter}") for letter in "abcd"]
        mesh.start(nodes)
        mesh.enroll_all()
        mesh.converge()
        for node in nodes:
            say(f"   {node.name} listens on {node.config.listen}, linked with 3 peers over mTLS")

        alice, bob = a.agent("ai:alice"), d.agent("ai:bob")
        with alice, bob, WakeListener(bob.agent_id, home=d.home.path) as wakes:
            say(f"\n2. {alice.agent_id} on {a.name} writes to {bob.agent_id} on {d.name}.")
            began = time.perf_counter()
            first = alice.notify(bob.agent_id, "The build is green. Please review.", quorum=2)
            _wait_for_wake(first, wakes)
            wake_ms = (time.perf_counter() - began) * 1000
            _expect(first.quorum_met, "the first message missed its quorum")
            say(f"   receipt: {_describe(first)}")
            say(f"   wake on {d.name} within {wake_ms:.1f} ms, for message {first.id}")
            for message in bob.inbox():
                say(f"   {bob.agent_id} reads {message.payload!r} from {message.sender}, and acks")
                bob.ack(message)

            say(f"\n3. An outage: {c.name} and {d.name} are killed. Two nodes are still a quorum.")
            c.kill()
            d.kill()
            second = alice.notify(bob.agent_id, "Sent while your host was down.", quorum=2)
            _expect(second.quorum_met, "two nodes were no quorum")
            say(f"   receipt: {_describe(second)}")

            say(f"\n4. {b.name} is killed too. The receipt says so, and the message is kept.")
            b.kill()
            third = alice.notify(bob.agent_id, "Sent with no peer in reach.", quorum=2)
            _expect(not third.quorum_met, "one node was counted as a quorum")
            say(f"   receipt: {_describe(third)}")

            say("\n5. They come back and catch up. Nobody resends anything.")
            mesh.start([b, c, d])
            _wait_for_wake(third, wakes)
            page = bob.inbox()
            _expect(
                [m.id for m in page] == [second.id, third.id], "the inbox is not as it was sent"
            )
            for message in page:
                say(f"   {bob.agent_id} is woken, and reads {message.payload!r}")
            bob.ack(page)
            mesh.converge()
            say("   all four nodes hold the same logs")
    say("\nThree sent, three delivered, each once. The nodes and their files are gone.")
    receipts = [receipt.to_dict() for receipt in (first, second, third)]
    return {"receipts": receipts, "wake_ms": round(wake_ms, 2)}


def _wait_for_wake(receipt: Receipt, wakes: WakeListener) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while wake := wakes.wait(deadline - time.monotonic()):
        if wake.inbox_row_id == receipt.id:
            return
    raise MeshnodeError(f"The demo failed: no wake came for message {receipt.id}.")


def _describe(receipt: Receipt) -> str:
    outcome = "quorum met" if receipt.quorum_met else f"quorum missed ({receipt.reason})"
    return f"{outcome}, on disk on {receipt.acks} of the {receipt.needed} nodes needed"


def _expect(condition: bool, failure: str) -> None:
    if not condition:
        raise MeshnodeError(f"The demo failed: {failure}.")
