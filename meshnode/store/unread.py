"""How long mail has been waiting."""

from collections.abc import Sequence

from meshnode.store.database import LOW_BITS, LOW_MASK, Fetch, in_lists
from meshnode.store.inboxes import NEW, SHOWN
from meshnode.store.integrity import HEADER, sound_header

_FIRST = f"""(SELECT entry FROM messages INDEXED BY messages_unread WHERE stage = {{}} AND stage < 2
    AND key BETWEEN i.id << {LOW_BITS} AND (i.id << {LOW_BITS}) + {LOW_MASK}
    ORDER BY key LIMIT 1)"""


async def oldest_unread_clock(fetch: Fetch, agents: Sequence[str]) -> int | None:
    """Among the messages that come first in these inboxes."""
    clocks = []
    for marks, chunk in in_lists(agents):
        rows = await fetch(
            f"""SELECT e.key, {HEADER} FROM inboxes i
                JOIN entries e ON e.key IN ({_FIRST.format(NEW)}, {_FIRST.format(SHOWN)})
                WHERE i.agent IN ({marks})""",
            chunk,
        )
        clocks += [header.clock for row in rows if (header := sound_header(*row))]
    return min(clocks, default=None)
