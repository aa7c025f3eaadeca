"""Reads of mail by conversation."""

from typing import NamedTuple

from meshnode.model.names import inbox_of
from meshnode.store.database import LOW_MASK, Fetch
from meshnode.store.integrity import HEADER, sound_header
from meshnode.store.mail_reads import as_id, keys_of

_SCAN_ROWS = 1000
_NAME = "coalesce(m.conversation, lower(hex(m.id)))"
_MEMBERS = """SELECT key, entry, stage FROM messages INDEXED BY messages_by_conversation
              WHERE conversation = ?3 AND key BETWEEN ?1 AND ?2
              UNION ALL SELECT key, entry, stage FROM messages INDEXED BY messages_by_id
              WHERE id = ?4 AND conversation IS NULL AND key BETWEEN ?1 AND ?2"""
_ALL_KEYS = (0, 2**63 - 1)


class Summary(NamedTuple):
    name: str
    last_key: int
    received: int
    unread: int


async def latest(fetch: Fetch, agent: str, before: int | None, limit: int) -> list[Summary]:
    """The conversations in an inbox whose last number is below `before`, the latest first."""
    low, high = await keys_of(fetch, agent)
    sql = f"""SELECT {_NAME}, key FROM messages m WHERE key BETWEEN ?1 AND ?3 AND NOT EXISTS (
                  SELECT 1 FROM messages INDEXED BY messages_by_conversation
                  WHERE conversation = {_NAME} AND key > m.key AND key <= ?2
              ) ORDER BY key DESC LIMIT ?4"""
    last = high if before is None else low + min(before, LOW_MASK) - 1
    found = []
    for name, key in await fetch(sql, (low, high, last, limit)):
        counts = f"SELECT count(*), total(stage < 2) FROM ({_MEMBERS})"
        [(received, unread)] = await fetch(counts, (low, high, name, as_id(name)))
        found.append(Summary(name, key, received, int(unread)))
    return found


async def members(fetch: Fetch, agent: str, name: str) -> list[tuple[int, int]]:
    """Clock and key of what the agent has received or sent in a conversation, in that order."""
    sql = f"""SELECT m.key, entry, {HEADER} FROM ({_MEMBERS} ORDER BY key LIMIT {_SCAN_ROWS}) m
              JOIN entries e ON e.key = entry ORDER BY m.key"""
    (low, high), found = _ALL_KEYS, []
    while rows := await fetch(sql, (low, high, name, as_id(name))):
        low = rows[-1][0] + 1
        for key, *stored in rows:
            header = sound_header(*stored)
            if header and (header.sender == agent or header.namespace == inbox_of(agent)):
                found.append((header.clock, key))
    return sorted(found)
