"""Reads of the mail that an agent has yet to see or to handle."""

from typing import NamedTuple

from meshnode.features.mail.queries.inbox import Listed, Selection, keys_of, read_keys
from meshnode.features.mail.tables.inboxes import NEW, SHOWN
from meshnode.features.mail.tables.notes import MARKED
from meshnode.model.mail import POLICIES, PRIORITIES
from meshnode.record.integrity import HEADER, sound_header
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Fetch, Suspect
from meshnode.wire.v1.log_pb2 import ACK_STATUS_DEFERRED

_UNREAD = "messages INDEXED BY messages_unread WHERE stage < 2 AND key BETWEEN ?1 AND ?2"
_MARKED = f"messages INDEXED BY messages_marked WHERE {MARKED} AND key BETWEEN ?1 AND ?2"
_DEEP = f"messages INDEXED BY messages_deep WHERE stage = {NEW} AND depth"
_SENDERS_FROM_ROWS = 64
_FEW_ROWS = 1000
_TURNING = (POLICIES["inject_next_turn"], POLICIES["wake"])

_COUNT = f"""
    SELECT CASE WHEN few < {_FEW_ROWS} THEN few ELSE
        (SELECT unread FROM inboxes WHERE id = ?1 >> {LOW_BITS})
        - (SELECT count(*) FROM messages INDEXED BY messages_unread
           WHERE stage = {SHOWN} AND stage < 2 AND key BETWEEN ?1 AND ?1 | {LOW_MASK})
        - (SELECT count(*) FROM messages INDEXED BY messages_unread
           WHERE stage = {NEW} AND stage < 2 AND key BETWEEN ?2 + 1 AND ?1 | {LOW_MASK}) END
    FROM (SELECT count(*) AS few FROM (
        SELECT 1 FROM {_UNREAD} AND stage = {NEW} LIMIT {_FEW_ROWS}))"""
"""Of unshown mail. A backlog is not counted row by row, as a worker asks before each batch."""

_NEWEST_MARKED = " UNION ALL ".join(
    f"""SELECT * FROM (
        SELECT policy, priority, 0, key FROM {_MARKED} AND stage = {NEW} AND policy = {policy}
        AND priority = {priority} AND depth <= ?3 ORDER BY key DESC LIMIT 1)"""
    for policy in POLICIES.values()
    for priority in PRIORITIES.values()
)


class Kind(NamedTuple):
    """Unshown messages that are routed alike."""

    policy: int
    priority: int
    too_deep: bool
    newest: int
    """A message's number. All that is too deep is one kind, and this only bounds it."""


class Stuck(NamedTuple):
    agent: str
    messages: int
    newest_id: bytes
    detail: str


async def unshown(fetch: Fetch, agent: str, through: int, deepest: int) -> tuple[int, list[Kind]]:
    """How many there are up to that number, and their kinds."""
    low, _ = await keys_of(fetch, agent)
    (count, *_), *rows = await fetch(
        f"""SELECT *, 0, 0, 0 FROM ({_COUNT}) UNION ALL {_NEWEST_MARKED}
            UNION ALL SELECT * FROM (
                SELECT policy, priority, 1, ?2 FROM {_DEEP} AND key >> {LOW_BITS} = ?1 >> {LOW_BITS}
                AND depth > ?3 AND +key <= ?2 LIMIT 1)""",
        (low, low + through, deepest),
    )
    if count:
        # Plain mail adds nothing if newer mail is due whenever it would be.
        above = max((key for p, _, deep, key in rows if p in _TURNING and not deep), default=low)
        plain = f"""SELECT 0, 0, 0, key FROM {_UNREAD} AND stage = {NEW}
                    AND NOT (policy OR priority OR depth) ORDER BY key DESC LIMIT 1"""
        rows += await fetch(plain, (above, low + through))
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
    stages = (f"stage = {NEW}", f"stage = {SHOWN} AND status < {ACK_STATUS_DEFERRED}")
    keys: list[int] = []
    for priority in sorted(PRIORITIES.values(), reverse=True):
        marked = [f"{_MARKED} AND policy = {policy}" for policy in POLICIES.values()]
        ranges = " UNION ALL ".join(
            f"SELECT key FROM {rows} AND priority = {priority} AND {stage}"
            for rows in (marked if priority else [_UNREAD])
            for stage in stages
        )
        if room := wanted - len(keys):
            keys += (
                key for (key,) in await fetch(f"{ranges} ORDER BY 1 LIMIT ?3", (*bounds, room))
            )
    page, taken = await read_keys(fetch, keys[: select.limit], suspect)
    return page, taken < len(keys)


async def too_deep(fetch: Fetch, deepest: int) -> list[Stuck]:
    """For each inbox. The detail is the newest one's conversation."""
    rows = f"inboxes i CROSS JOIN {_DEEP} AND key >> {LOW_BITS} = +i.id AND depth > ?"
    return await _stuck(fetch, "coalesce(conversation, lower(hex(messages.id)))", rows, deepest)


async def failed(fetch: Fetch) -> list[Stuck]:
    """For each inbox. The detail is the newest one's failure."""
    rows = "messages INDEXED BY messages_failed WHERE stage < 2 AND failure IS NOT NULL"
    return await _stuck(fetch, "failure", rows)


async def _stuck(fetch: Fetch, detail: str, rows: str, *parameters: object) -> list[Stuck]:
    sql = f"""SELECT agent, messages, newest, detail FROM (
                  SELECT max(key) AS key, count(*) AS messages, messages.id AS newest,
                      {detail} AS detail
                  FROM {rows} GROUP BY key >> {LOW_BITS}
              ) JOIN inboxes ON inboxes.id = key >> {LOW_BITS} ORDER BY agent"""
    return [Stuck(*row) for row in await fetch(sql, parameters)]
