"""Reads of mail by conversation."""

from typing import NamedTuple

from meshnode.features.mail.queries.inbox import as_id, keys_of
from meshnode.record.integrity import HEADER, sound_header
from meshnode.record.sqlite.database import LOW_MASK, Fetch

_SCAN_ROWS = 2000
"""In one query, since all agents share the reader."""
_NAME = "coalesce(conversation, lower(hex(id)))"
_COUNTS = """SELECT count(*), total(stage < 2) FROM (
                 SELECT stage FROM messages INDEXED BY messages_by_conversation
                 WHERE conversation = ?3 AND key BETWEEN ?1 AND ?2
                 UNION ALL SELECT stage FROM messages INDEXED BY messages_by_id
                 WHERE id = ?4 AND conversation IS NULL AND key BETWEEN ?1 AND ?2)"""

Place = tuple[int, int]
"""A message's clock and key."""


class Summary(NamedTuple):
    name: str
    last_key: int
    received: int
    unread: int


async def latest(fetch: Fetch, agent: str, before: int | None, limit: int) -> list[Summary]:
    """The conversations in an inbox whose last number is below `before`, the latest first."""
    low, high = await keys_of(fetch, agent)
    last = high if before is None else low + min(before, LOW_MASK) - 1
    newest = "SELECT coalesce(max(key), 0) FROM messages WHERE key BETWEEN ? AND ?"
    ends = f"""SELECT name, last FROM (
                   SELECT {_NAME} AS name, max(key) AS last FROM messages
                   WHERE key BETWEEN ?1 AND ?2 GROUP BY 1
               ) WHERE NOT EXISTS (
                   SELECT 1 FROM messages INDEXED BY messages_by_conversation
                   WHERE conversation = name AND key > last AND key <= ?3
               ) ORDER BY last DESC LIMIT ?4"""
    found: list[Summary] = []
    while len(found) < limit and (last := (await fetch(newest, (low, last)))[0][0]):
        first = max(last - _SCAN_ROWS, low)
        for name, key in await fetch(ends, (first, last, high, limit - len(found))):
            [(received, unread)] = await fetch(_COUNTS, (low, high, name, as_id(name)))
            found.append(Summary(name, key, received, int(unread)))
        last = first - 1
    return found


async def members(fetch: Fetch, agent: str, name: str, after: Place, limit: int) -> list[Place]:
    """What the agent has received or sent in a conversation, in the order of the clocks."""
    low, high = await keys_of(fetch, agent)
    named = """SELECT clock, key FROM messages INDEXED BY messages_in_thread
               WHERE conversation = ? AND (clock, key) > (?, ?)
               AND (sender = ? OR +key BETWEEN ? AND ?) ORDER BY clock, key LIMIT ?"""
    found = await fetch(named, (name, *after, agent, low, high, limit))
    opening = f"""SELECT m.key, entry, {HEADER} FROM messages m INDEXED BY messages_by_id
                  JOIN entries e ON e.key = entry WHERE id = ? AND conversation IS NULL"""
    for key, *stored in await fetch(opening, (as_id(name),)):
        header = sound_header(*stored)
        if header and (header.sender == agent or low <= key <= high):
            found.append((header.clock, key))
    return sorted(place for place in found if place > after)[:limit]
