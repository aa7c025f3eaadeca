"""The unread message that was sent first, in each inbox. It need not be the first to arrive."""

from collections.abc import Sequence

from meshnode.store.database import LOW_BITS, LOW_MASK, Fetch, in_lists
from meshnode.store.integrity import HEADER, sound_header
from meshnode.wire.v1.log_pb2 import Header

_FIRST_AFTER = f"""(SELECT min(m.entry) FROM messages m INDEXED BY messages_unread_by_entry
    WHERE m.stage < 2 AND m.key >> {LOW_BITS} = +{{}} AND m.entry > {{}})"""


async def oldest_unread(fetch: Fetch, agents: Sequence[str]) -> dict[str, Header]:
    """By agent. Clocks rise within a log, so only the first unread header of each log is read."""
    oldest: dict[str, Header] = {}
    for marks, chunk in in_lists(agents):
        rows = await fetch(
            f"""WITH RECURSIVE firsts (agent, inbox, entry) AS (
                    SELECT agent, i.id, {_FIRST_AFTER.format("i.id", 0)}
                    FROM inboxes i WHERE agent IN ({marks})
                    UNION ALL
                    SELECT agent, inbox, {_FIRST_AFTER.format("inbox", f"f.entry | {LOW_MASK}")}
                    FROM firsts f WHERE f.entry IS NOT NULL
                ) SELECT agent, key, {HEADER} FROM firsts CROSS JOIN entries ON key = entry""",
            chunk,
        )
        for agent, *stored in rows:
            header = sound_header(*stored)
            if header and header.clock <= oldest.get(agent, header).clock:
                oldest[agent] = header
    return oldest
