"""Telling a subagent's tools from its parent's in Gemini CLI, whose events do not.

They come between the two events of the tool that runs the subagent. A file counts the subagents
that are running, with a byte for each.
"""

import os
from contextlib import suppress

from meshnode.runners.dialects import Moment
from meshnode.runners.hooks.events import Event
from meshnode.runners.hooks.session import Session

_DELEGATING_TOOL = "invoke_agent"
_BETWEEN_TURNS = (Moment.START, Moment.PROMPT, Moment.TURN_END, Moment.END)


def follow(session: Session, event: Event) -> Event:
    """While one runs, the end of a tool is no boundary: the parent's tool goes on."""
    tally = session.home.subagents(session.agent_id)
    with suppress(OSError):
        if event.moment in _BETWEEN_TURNS:  # a refused or cancelled tool has no second event
            tally.unlink()
        elif event.tool == _DELEGATING_TOOL and event.moment is Moment.BEFORE_TOOL:
            session.home.path.mkdir(0o700, parents=True, exist_ok=True)
            tally.touch(0o600)
            with tally.open("ab") as file:
                file.write(b".")
        elif event.moment is Moment.AFTER_TOOL:
            running = tally.stat().st_size
            if running and event.tool == _DELEGATING_TOOL:
                running -= 1
                os.truncate(tally, running)
            if running:
                return event._replace(moment=Moment.BEFORE_TOOL)
    return event
