"""Whether the last state that an agent reported was `idle`, beyond its lease and the node's life.

A session at a permission prompt reports nothing more, so its lease lapses. It must not then pass
for idle because something waits on its behalf. The mark is a file, so that a hook can keep it true
while the node is stopped.
"""

from contextlib import suppress

from meshnode.model.home import Home
from meshnode.model.routing import IDLE


def note_state(home: Home, agent_id: str, state: str) -> None:
    mark = home.busy_mark(agent_id)
    with suppress(OSError):  # with a full disk, the lease still says it
        if state == IDLE:
            mark.unlink(missing_ok=True)
        elif not mark.exists():
            mark.touch(0o600)


def is_at_rest(home: Home, agent_id: str) -> bool:
    """Also if it has never reported a state."""
    return not home.busy_mark(agent_id).exists()
