"""Summaries of the mail that agents have yet to see or to handle."""

from collections.abc import Sequence
from typing import NamedTuple

from meshnode.features.mail.queries.inbox import NOT_PLAIN, UNREAD, InboxQueries
from meshnode.features.mail.tables.inboxes import NEW, SHOWN
from meshnode.model.mail import POLICIES, PRIORITIES
from meshnode.record.integrity import HEADER, intact_header
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, in_lists
from meshnode.wire.v1.log_pb2 import Header

_DEEP = f"messages INDEXED BY messages_deep WHERE stage = {NEW} AND depth"
_SENDERS_FROM_ROWS = 64
_FEW_ROWS = 1000
_STARTS_TURN = (POLICIES["inject_next_turn"], POLICIES["wake"])

_COUNT_UNSHOWN = f"""
    SELECT CASE WHEN few < {_FEW_ROWS} THEN few ELSE
        (SELECT unread FROM inboxes WHERE id = ?1 >> {LOW_BITS})
        - (SELECT count(*) FROM messages INDEXED BY messages_unread
           WHERE stage = {SHOWN} AND stage < 2 AND key BETWEEN ?1 AND ?1 | {LOW_MASK})
        - (SELECT count(*) FROM messages INDEXED BY messages_unread
           WHERE stage = {NEW} AND stage < 2 AND key BETWEEN ?2 + 1 AND ?1 | {LOW_MASK}) END
    FROM (SELECT count(*) AS few FROM (
        SELECT 1 FROM {UNREAD} AND stage = {NEW} LIMIT {_FEW_ROWS}))"""
"""A worker runs this before each batch, so a large count is found by subtracting from `unread`."""

_NEWEST_OF_GROUPS = " UNION ALL ".join(
    f"""SELECT * FROM (
        SELECT policy, priority, 0, key FROM {NOT_PLAIN} AND stage = {NEW} AND policy = {policy}
        AND priority = {priority} AND depth <= ?3 ORDER BY key DESC LIMIT 1)"""
    for policy in POLICIES.values()
    for priority in PRIORITIES.values()
)


class MailGroup(NamedTuple):
    """Unshown messages with the same policy and priority, which are routed alike."""

    policy: int
    priority: int
    too_deep: bool
    newest: int
    """The newest message's number. All too-deep mail is one group, where this is an upper bound."""


class Stuck(NamedTuple):
    """One agent's unread mail that needs an operator."""

    agent: str
    messages: int
    newest_id: bytes
    detail: str


class PendingQueries(InboxQueries):
    async def unshown(
        self, agent: str, through: int, max_depth: int
    ) -> tuple[int, list[MailGroup]]:
        """Counts and groups the unshown mail up to a number. `max_depth` is the loop guard's."""
        low, _ = self._key_range(agent)
        (count, *_), *rows = await self._fetch(
            f"""SELECT *, 0, 0, 0 FROM ({_COUNT_UNSHOWN}) UNION ALL {_NEWEST_OF_GROUPS}
                UNION ALL SELECT * FROM (
                    SELECT policy, priority, 1, ?2 FROM {_DEEP}
                    AND key >> {LOW_BITS} = ?1 >> {LOW_BITS}
                    AND depth > ?3 AND +key <= ?2 LIMIT 1)""",
            (low, low + through, max_depth),
        )
        if count:
            # Mail with all defaults matters only if it is newer than any that can start a turn.
            above = max(
                (key for p, _, deep, key in rows if p in _STARTS_TURN and not deep), default=low
            )
            plain = f"""SELECT 0, 0, 0, key FROM {UNREAD} AND stage = {NEW}
                        AND NOT (policy OR priority OR depth) ORDER BY key DESC LIMIT 1"""
            rows += await self._fetch(plain, (above, low + through))
        return count, [
            MailGroup(each[0], each[1], bool(each[2]), each[3] & LOW_MASK) for each in rows
        ]

    async def newest_senders(self, agent: str) -> list[str]:
        """The senders of the newest unshown mail, the latest first."""
        sql = f"""SELECT entry, {HEADER} FROM (
                      SELECT key AS place, entry FROM {UNREAD} AND stage = {NEW}
                      ORDER BY key DESC LIMIT {_SENDERS_FROM_ROWS}
                  ) JOIN entries ON key = entry ORDER BY place DESC"""
        headers = (intact_header(*row) for row in await self._fetch(sql, self._key_range(agent)))
        return list(dict.fromkeys(header.sender for header in headers if header))

    def unread_policies(self, agent: str, max_depth: int, rows: int) -> set[int]:
        """The policies among the first `rows` unread messages, except those that are too deep."""
        sql = """SELECT DISTINCT policy FROM (
                     SELECT policy, depth FROM messages INDEXED BY messages_unread
                     WHERE stage IN (0, 1) AND stage < 2 AND key BETWEEN ? AND ? LIMIT ?
                 ) WHERE depth <= ?"""
        return {row[0] for row in self._look_up(sql, (*self._key_range(agent), rows, max_depth))}

    def paused(self) -> set[str]:
        return {name for (name,) in self._look_up("SELECT agent FROM pauses")}

    async def oldest_unread(self, agents: Sequence[str]) -> dict[str, Header]:
        """For each agent, the unread message that was sent first, whenever it arrived.

        Timestamps rise within a log, so only the first unread header of each log is read. Finding
        those scans all unread mail. An index would avoid that, but slow down every write.
        """
        oldest: dict[str, Header] = {}
        for marks, chunk in in_lists(agents):
            rows = await self._fetch(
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
                header = intact_header(*stored)
                if header and header.clock <= oldest.get(agent, header).clock:
                    oldest[agent] = header
        return oldest

    async def too_deep(self, max_depth: int) -> list[Stuck]:
        """Mail past the depth limit. The detail is the newest message's conversation."""
        rows = f"inboxes i CROSS JOIN {_DEEP} AND key >> {LOW_BITS} = +i.id AND depth > ?"
        return await self._stuck("coalesce(conversation, lower(hex(messages.id)))", rows, max_depth)

    async def failed(self) -> list[Stuck]:
        """Mail that a worker could not handle. The detail is the newest message's failure."""
        rows = "messages INDEXED BY messages_failed WHERE stage < 2 AND failure IS NOT NULL"
        return await self._stuck("failure", rows)

    async def _stuck(self, detail: str, rows: str, *parameters: object) -> list[Stuck]:
        sql = f"""SELECT agent, messages, newest, detail FROM (
                      SELECT max(key) AS key, count(*) AS messages, messages.id AS newest,
                          {detail} AS detail
                      FROM {rows} GROUP BY key >> {LOW_BITS}
                  ) JOIN inboxes ON inboxes.id = key >> {LOW_BITS} ORDER BY agent"""
        return [Stuck(*row) for row in await self._fetch(sql, parameters)]
