"""Treats each message as a diff, and replies with the added lines that contain a TODO.

Run it as: MESHNODE_AGENT=ci:todo python examples/daemon.py
"""

from meshnode import Client


def review(diff: str) -> str:
    found = [line for line in diff.splitlines() if line.startswith("+") and "TODO" in line]
    return "\n".join(found) or "No new TODOs."


with Client() as me:
    me.register("daemon")
    me.set_state("idle", new_session=True)  # replays mail that a crash left unacked
    while me.wait_for_turn():
        for message in me.inbox():
            # A reply acks its message. With this key, a repeat sends no second one.
            key = f"reply-{message.id}"
            me.notify(None, review(message.payload), reply_to=message.id, dedupe_key=key)
