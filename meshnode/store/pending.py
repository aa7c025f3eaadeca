"""Reads of the mail that an agent has yet to see or to handle."""

from typing import NamedTuple

from meshnode.store.database import LOW_BITS, LOW_MASK, Fetch
from meshnode.store.inboxes import NEW, SHOWN
from meshnode.store.integrity import HEADER, Suspect, sound_header
from meshnode.store.mail_notes import MARKED
from meshnode.store.mail_reads import Listed, Selection, keys_of, read_keys
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED

_UNREAD = "messages INDEXED BY messages_unread WHERE stage < 2 AND key BETWEEN ?1 AND ?2"
_MARKED = f"messages INDEXED BY messages_marked WHERE {MARKED} AND key BETWEEN ?1 AND ?2"
_SENDERS_FROM_ROWS = 64


class Kind(NamedTuple):
    """Unshown messages that are routed alike."""

    policy: int
    priority: int
    too_deep: bool
    newest: int
    """A message's number."""


class Stuck(NamedTuple):
    agent: str
    messages: int
    newest_id: bytes
    detail: str


async def unshown(fetch: Fetch, agent: str, through: int, deepest: int) -> tuple[int, list[Kind]]:
    """How many there are up to that number, and their kinds."""
    low, _ = await keys_of(fetch, agent)
    (count, *_), *rows = await fetch(
        f"""SELECT count(*), 0, 0, 0 FROM {_UNREAD} AND stage = {NEW}
            UNION ALL SELECT * FROM (
                SELECT 0, 0, 0, key FROM {_UNREAD} AND stage = {NEW}
                AND NOT (policy OR priority OR depth) ORDER BY key DESC LIMIT 1)
            UNION ALL SELECT policy, priority, depth > ?3, max(key) FROM {_MARKED}
                AND stage = {NEW} GROUP BY 1, 2, 3""",
        (low, low + through, deepest),
    )
    return count, [Kind(each[0], each[1], bool(each[2]), each[3] & LOW_MASK) for each in rows]


async def newest_senders(fetch: Fetch, agent: str) -> list[str]:
    """Of unshown mail."""
    sql = f"""SELECT entry, {HEADER} FROM (
                  SELECT key AS place, entry FROM {_UNREAD} AND stage = {NEW}
                  ORDER BY key DESC LIMIT {_SENDERS_FROM_ROWS}
              ) JOIN entries ON key = entry ORDER BY place DESC"""
    headers = (sound_header(*row) for row in await fetch(sql, await keys_of(fetch, agent)))
    return list(dict.fromkeys(header.sender for header in headers if header))


async def read_batch(
    fetch: Fetch, select: Selection, suspect: Suspect
) -> tuple[list[Listed], bool]:
    """Mail that was shown and never acked is taken along, unless it was deferred."""
    bounds, wanted = await keys_of(fetch, select.agent), select.limit + 1
    neglected = f"stage = {SHOWN} AND status < {ACK_STATUS_DEFERRED}"
    queries = (
        f"""SELECT key FROM {_MARKED} AND priority AND (stage = {NEW} OR {neglected})
            ORDER BY priority DESC, key LIMIT ?3""",
        f"""SELECT key FROM {_UNREAD} AND NOT priority AND stage = {NEW}
            UNION ALL SELECT key FROM {_UNREAD} AND NOT priority AND {neglected}
            ORDER BY key LIMIT ?3""",
    )
    keys = [key for sql in queries for (key,) in await fetch(sql, (*bounds, wanted))]
    page, taken = await read_keys(fetch, keys[: select.limit], suspect)
    return page, taken < len(keys)


async def too_deep(fetch: Fetch, deepest: int) -> list[Stuck]:
    """For each inbox. The detail is the newest one's conversation."""
    rows = f"messages_marked WHERE {MARKED} AND stage = {NEW} AND depth > ?"
    return await _stuck(fetch, "coalesce(conversation, lower(hex(id)))", rows, deepest)


async def failed(fetch: Fetch) -> list[Stuck]:
    """For each inbox. The detail is the newest one's failure."""
    return await _stuck(fetch, "failure", "messages_failed WHERE stage < 2 AND failure IS NOT NULL")


async def _stuck(fetch: Fetch, detail: str, rows: str, *parameters: object) -> list[Stuck]:
    sql = f"""SELECT agent, messages, newest, detail FROM (
                  SELECT max(key) AS key, count(*) AS messages, id AS newest, {detail} AS detail
                  FROM messages INDEXED BY {rows} GROUP BY key >> {LOW_BITS}
              ) JOIN inboxes ON inboxes.id = key >> {LOW_BITS} ORDER BY agent"""
    return [Stuck(*row) for row in await fetch(sql, parameters)]
