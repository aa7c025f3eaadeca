"""`console`."""

import os
import sys

import click

from meshnode.cli.invocation import Document, Invocation, command, tell, warn
from meshnode.model.home import Home, write_private


@command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
def console(invocation: Invocation, no_open: bool) -> None:
    """Open the node's web console, through a link that works once.

    With --agent-id, it also has that agent's inbox.
    """
    from meshnode.client.identity import named_agent
    from meshnode.wire.v1.api_pb2 import OpenConsole, Request

    call = OpenConsole(agent_id=named_agent(invocation.agent_id))
    result = invocation.call(Request(open_console=call))
    invocation.show(result, result["url"])
    if invocation.json:
        return
    tell(_terms(result))
    if no_open or not _open_in_browser(invocation.home, result["url"]):
        tell(_tunnel_advice(result["url"]))


def _terms(result: Document) -> str:
    agent = result["agent_id"]
    inbox = f"It opens the inbox of {agent} too." if agent else "For an inbox, add --agent-id ID."
    return f"This link works once, within {result['expires_in_s'] // 60} minutes. {inbox}"


def _tunnel_advice(url: str) -> str:
    from urllib.parse import urlsplit

    place = urlsplit(url)
    return (
        f"From another machine: ssh -N -L {place.port}:{place.netloc} THIS-HOST, and open the link"
        f" there, with 127.0.0.1:{place.port} as its address."
    )


def _open_in_browser(home: Home, url: str) -> bool:
    """Every local user can read a browser's arguments, so it gets a private file that leads on."""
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
    """Without one, `webbrowser` would start a text browser, which cannot run the page."""
    if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return True
    return sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
