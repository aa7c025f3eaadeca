"""The unread message that was sent first, in each inbox. It need not be the first to arrive."""

from collections.abc import Sequence

from meshnode.record.integrity import HEADER, sound_header
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Fetch, in_lists
from meshnode.wire.v1.log_pb2 import Header


async def oldest_unread(fetch: Fetch, agents: Sequence[str]) -> dict[str, Header]:
    """By agent. Clocks rise within a log, so only the first unread header of each log is read.

    Finding those passes over all unread mail. An index would spare that, and slow every write.
    """
    oldest: dict[str, Header] = {}
    for marks, chunk in in_lists(agents):
        rows = await fetch(
            f"""SELECT agent, key, {HEADER} FROM (
                    SELECT agent, min(m.entry) AS entry
                    FROM inboxes i CROSS JOIN messages m INDEXED BY messages_unread
                    WHERE agent IN ({marks}) AND stage IN (0, 1) AND stage < 2
                    AND m.key BETWEEN i.id << {LOW_BITS} AND (i.id << {LOW_BITS}) + {LOW_MASK}
                    GROUP BY agent, m.entry >> {LOW_BITS}
                ) CROSS JOIN entries ON key = entry""",
            chunk,
        )
        for agent, *stored in rows:
            header = sound_header(*stored)
            if header and header.clock <= oldest.get(agent, header).clock:
                oldest[agent] = header
    return oldest
