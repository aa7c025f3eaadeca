"""`status`, and the table of peers."""

import time
from collections.abc import Sequence
from datetime import datetime

from meshnode.cli.invocation import Document, Invocation, command, say
from meshnode.model.text import counted, safe_line
from meshnode.model.times import rough_duration


@command()
def status(invocation: Invocation) -> None:
    """Show the node, its peers, and anything that needs attention."""
    from meshnode.client.requests import report
    from meshnode.wire.v1.api_pb2 import Report

    result = invocation.operate(report(Report.TOPIC_STATUS))
    invocation.show(result, lambda: _print_status(invocation, result))


def _print_status(invocation: Invocation, status: Document) -> None:
    say(
        f"{status['name']} ({status['role']}), fingerprint {status['fingerprint']},"
        f" version {status['version']}\n"
        f"Listening: {status['listen']}. Quorum: {status['quorum']}."
        f" Hub: {'on' if status['hub'] else 'off'}. HTTP: {status['url'] or 'off'}\n"
    )
    print_peers(invocation, status["peers"])
    notes = []
    if count := status["to_catch_up"]:
        notes.append(f"Catching up: {counted(count, 'entry', 'entries')} to go.")
    if count := status["unreplicated"]:
        notes.append(f"Unreplicated: {counted(count, 'entry', 'entries')} written here.")
    if count := status["held"]:
        held = invocation.node_command("peer held")
        notes.append(f"Held: {counted(count, 'entry', 'entries')}. See: {held}")
    notes += (f"Alert: {safe_line(alert)}" for alert in status["alerts"])
    if notes:
        say("\n" + "\n".join(notes))


def print_peers(invocation: Invocation, peers: Sequence[Document]) -> None:
    from meshnode.cli.tables import print_table

    if not peers:
        say(f"No peers yet. To add one: {invocation.node_command('peer invite')}")
        return
    headings = ("peer", "role", "link", "round trip", "lag", "last seen", "clock offset", "version")
    print_table(headings, map(_row, peers))
    for peer in peers:
        if not peer["connected"] and not peer["via"]:
            say(safe_line(f"{peer['name']} is down: {peer['problem']}"))


def _row(peer: Document) -> list[object]:
    link = "up" if peer["connected"] else f"via {peer['via']}" if peer["via"] else "down"
    seen = "now" if link != "down" else "never"
    if link == "down" and peer["last_seen"]:
        ago_s = time.time() - datetime.fromisoformat(peer["last_seen"]).timestamp()
        seen = f"{rough_duration(max(ago_s, 0))} ago"
    round_trip, offset = peer["round_trip_ms"], peer["clock_offset_ms"]
    return [
        peer["name"],
        peer["role"] + (", ephemeral" if peer["ephemeral_s"] else ""),
        link,
        None if round_trip is None else f"{round_trip:.1f} ms",
        peer["lag"],
        seen,
        None if offset is None else f"{offset / 1000:+.3f} s",
        peer.get("version"),  # a node that still runs 0.1.0 does not report it
    ]
