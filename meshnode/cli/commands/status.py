"""`status`, `doctor` and `console`: ways to look at a node."""

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

import click

from meshnode.cli.context import CommandContext, Document
from meshnode.cli.lazy import identity, pb, table
from meshnode.cli.options import command
from meshnode.cli.output import echo, echo_err, print_table, warn
from meshnode.model.home import Home, write_private
from meshnode.model.text import counted, safe_line
from meshnode.model.times import rough_duration

if TYPE_CHECKING:
    from meshnode.api.mesh import Peer, Status

_LABELS = {"ok": "ok", "warn": "WARN", "fail": "FAIL", "skipped": "skipped"}
_INDENT = " " * 22


@command()
def status(context: CommandContext) -> None:
    """Show the node, its peers, and anything that needs attention."""
    result = context.call(table.STATUS, as_operator=True)
    context.show(result, lambda: _print_status(context, result))


def _print_status(context: CommandContext, status: "Status") -> None:
    echo(
        f"{status['name']} ({status['role']}), fingerprint {status['fingerprint']},"
        f" version {status['version']}\n"
        f"Listening: {status['listen']}. Quorum: {status['quorum']}."
        f" Hub: {'on' if status['hub'] else 'off'}. HTTP: {status['url'] or 'off'}\n"
    )
    print_peers(context, status["peers"])
    notes = []
    if count := status["to_catch_up"]:
        notes.append(f"Catching up: {counted(count, 'entry', 'entries')} to go.")
    if count := status["unreplicated"]:
        notes.append(f"Unreplicated: {counted(count, 'entry', 'entries')} written here.")
    if count := status["held"]:
        held = context.node_command("peer held")
        notes.append(f"Held: {counted(count, 'entry', 'entries')}. See: {held}")
    notes += (f"Alert: {safe_line(alert)}" for alert in status["alerts"])
    if notes:
        echo("\n" + "\n".join(notes))


def print_peers(context: CommandContext, peers: Sequence["Peer"]) -> None:
    if not peers:
        echo(f"No peers yet. To add one: {context.node_command('peer invite')}")
        return
    headings = ("peer", "role", "link", "round trip", "lag", "last seen", "clock offset", "version")
    print_table(headings, map(_peer_row, peers))
    for peer in peers:
        if not peer["connected"] and not peer["via"]:
            echo(safe_line(f"{peer['name']} is down: {peer['problem']}"))


def _peer_row(peer: "Peer") -> list[object]:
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
        peer.get("version"),  # a node of version 0.1.0 leaves this out
    ]


@command()
def doctor(context: CommandContext) -> None:
    """Check this node, from its files to a real send and wake, and say how to fix each fault.

    It repairs nothing. It exits 1 if a check fails, and 0 for warnings.
    """
    from meshnode.node.doctor.run import run_checks

    findings = [{"check": check, **asdict(result)} for check, result in run_checks(context.home)]
    ok = all(finding["level"] != "fail" for finding in findings)
    context.show({"ok": ok, "findings": findings}, lambda: _print_findings(findings))
    sys.exit(0 if ok else 1)


def _print_findings(findings: Sequence[Document]) -> None:
    """Adjacent checks that were skipped for the same cause are printed together."""
    outcome = itemgetter("level", "detail", "remedy")
    for (level, detail, remedy), alike in groupby(findings, outcome):
        first, *others = (finding["check"] for finding in alike)
        also = f" Nor checked: {', '.join(others)}." if others and level == "skipped" else ""
        echo(f"{_LABELS[level]:9}{first:13}{safe_line(detail)}{also}")
        if remedy:
            advice, *commands = remedy.split("\n")
            echo("\n".join((_INDENT + advice, *(f"{_INDENT}  {each}" for each in commands))))
    levels = Counter(finding["level"] for finding in findings)
    echo(
        f"\n{counted(levels['fail'], 'failure')}, {counted(levels['warn'], 'warning')},"
        f" {levels['skipped']} skipped."
    )


@command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
def console(context: CommandContext, no_open: bool) -> None:
    """Open the node's web console, through a link that works once.

    With --agent-id, it also has that agent's inbox.
    """
    request = pb.OpenConsole(agent_id=identity.named_agent(context.agent_id))
    result = context.call(table.OPEN_CONSOLE, request)
    context.show(result, result["url"])
    if context.json:
        return
    agent = result["agent_id"]
    inbox = f"It opens the inbox of {agent} too." if agent else "For an inbox, add --agent-id ID."
    echo_err(f"This link works once, within {result['expires_in_s'] // 60} minutes. {inbox}")
    if no_open or not _open_in_browser(context.home, result["url"]):
        echo_err(_tunnel_advice(result["url"]))


def _tunnel_advice(url: str) -> str:
    from urllib.parse import urlsplit

    place = urlsplit(url)
    return (
        f"From another machine: ssh -N -L {place.port}:{place.netloc} THIS-HOST, and open the link"
        f" there, with 127.0.0.1:{place.port} as its address."
    )


def _open_in_browser(home: Home, url: str) -> bool:
    """Passes the secret link in a private file, since any user can read a process's arguments."""
    import html
    import webbrowser

    if not _has_desktop():
        return False
    path, link = home.path.absolute() / "console.html", html.escape(url)
    page = (
        f'<!doctype html><meta charset="utf-8"><meta http-equiv="refresh" content="0;url={link}">'
        f'<title>meshnode</title><a href="{link}">Open the console</a>\n'
    )
    try:
        write_private(path, page.encode(), replace=True)
    except OSError as fault:
        warn(f"{path} could not be written: {fault.strerror}. Open the link yourself.")
        return False
    try:
        return webbrowser.open(path.as_uri())
    except (ValueError, webbrowser.Error) as fault:
        warn(f"No browser could be started: {fault}. Check BROWSER, or open the link yourself.")
        return False


def _has_desktop() -> bool:
    """Without a desktop, `webbrowser` would start a text browser, which cannot run the console."""
    if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return True
    return sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
