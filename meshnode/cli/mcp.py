"""The MCP server that an agent's CLI starts."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any

from meshnode.cli.invocation import Invocation, command, tell
from meshnode.model.errors import InvalidError
from meshnode.model.home import Home


@command()
def mcp(invocation: Invocation) -> None:
    """Serve MCP on stdin and stdout, for the agent that is named or bound to this folder."""
    import asyncio

    # A thread reads stdin, and would keep an interrupted process alive.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.stdin is None or sys.stdout is None:
        raise InvalidError("MCP needs stdin and stdout, and one is closed. Start it with pipes.")
    if sys.stdin.isatty():
        tell("This speaks MCP to a program. To give it to an agent, see `meshnode install -h`.")

    from meshnode.doors.mcp.stdio import serve

    asyncio.run(serve(partial(_acting, invocation)))


def _acting(invocation: Invocation) -> dict[str, Any]:
    from meshnode.client.identity import named_agent

    home = Home.locate(invocation.folder)
    agent_id = named_agent(invocation.agent_id) or _bound_agent(home)
    if invocation.is_remote:
        return {"agent_id": agent_id}
    if not agent_id:
        raise InvalidError(
            "No agent is known for this session. Bind its folder to one with"
            f" `{home.command('install claude|codex|gemini --agent-id ID')}`, and call again. Or"
            " start `meshnode mcp` with --agent-id ID, or with MESHNODE_AGENT."
        )
    return {"agent_id": agent_id, "home": home.path}


def _bound_agent(home: Home) -> str | None:
    from meshnode.runners.bindings import agent_at

    try:
        return agent_at(home, Path.cwd())
    except OSError:  # the folder was removed
        return None
