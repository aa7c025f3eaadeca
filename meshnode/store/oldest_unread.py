"""The message that has waited longest in each inbox."""

from collections.abc import Sequence

from meshnode.store.database import LOW_BITS, LOW_MASK, Fetch, in_lists
from meshnode.store.inboxes import NEW, SHOWN
from meshnode.store.integrity import HEADER, sound_header
from meshnode.wire.v1.log_pb2 import Header

_FIRST = f"""(SELECT entry FROM messages INDEXED BY messages_unread WHERE stage = {{}} AND stage < 2
    AND key BETWEEN i.id << {LOW_BITS} AND (i.id << {LOW_BITS}) + {LOW_MASK}
    ORDER BY key LIMIT 1)"""


async def oldest_unread(fetch: Fetch, agents: Sequence[str]) -> dict[str, Header]:
    """By agent, among the messages that come first in its inbox. No body is read."""
    oldest: dict[str, Header] = {}
    for marks, chunk in in_lists(agents):
        rows = await fetch(
            f"""SELECT i.agent, e.key, {HEADER} FROM inboxes i
                JOIN entries e ON e.key IN ({_FIRST.format(NEW)}, {_FIRST.format(SHOWN)})
                WHERE i.agent IN ({marks})""",
            chunk,
        )
        for agent, *stored in rows:
            if (header := sound_header(*stored)) and header.clock <= oldest.get(
                agent, header
            ).clock:
                oldest[agent] = header
    return oldest
