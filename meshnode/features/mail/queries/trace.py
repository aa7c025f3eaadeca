"""Reads what this node knows of one message."""

from collections.abc import Callable

from meshnode.features.mail.tables.inboxes import ACKED, KEPT, NEW
from meshnode.model.names import NodeKey, origin_of, owner_of
from meshnode.model.routing import OFFLINE
from meshnode.record.queries import RecordQueries, Stored
from meshnode.record.sqlite.database import LOW_MASK
from meshnode.trust.policy import Policy
from meshnode.wire.v1 import link_pb2
from meshnode.wire.v1.link_pb2 import Cursor, Sighting, TraceQuery
from meshnode.wire.v1.log_pb2 import KIND_MESSAGE, Header

WhyNoTurn = Callable[[str, int, int], str | None]
"""Given an agent and a message's reply depth and number, says why that message starts no turn."""


class TraceQueries(RecordQueries):
    reader = "peers"

    async def find_message(self, id_: bytes, hint: Cursor | None = None) -> Stored | None:
        """An entry that carries the message: an admitted one with its body, if there is one."""

        def among(*entries: Stored | None) -> Stored | None:
            messages = (each for each in entries if each and each.header.kind == KIND_MESSAGE)
            return next((each for each in messages if each.header.object_id == id_), None)

        return (
            among(*await self._select("SELECT entry FROM messages WHERE id = ?", id_))
            or among(*await self._select("SELECT entry FROM erasures WHERE id = ?", id_))
            or among(await self.entry_at(hint.log, hint.after + 1) if hint else None)
            or among(*await self.find_held(KIND_MESSAGE, id_))
        )

    async def acks_of(self, agent: str, id_: bytes) -> list[tuple[NodeKey, Header]]:
        """The agent's acks of this message, including "shown", each with the node that wrote it."""
        sql = """SELECT entry FROM acks JOIN inboxes ON inboxes.id = inbox
                 WHERE acks.id = ? AND agent = ?"""
        return [(origin_of(each.log), each.header) for each in await self._select(sql, id_, agent)]

    async def sighting(
        self, query: TraceQuery, why_no_turn: WhyNoTurn, policy: Policy, is_shown: bool = False
    ) -> Sighting:
        """This node's answer to a trace query, from a peer or from itself.

        `is_shown` says that the message was shown here, though the store does not know it yet.
        """
        entry = await self.find_message(query.message_id, query.entry)
        if entry is None:
            return Sighting(query_id=query.query_id)
        if entry.held:
            custody = link_pb2.CUSTODY_HELD
        elif entry.erased:
            custody = link_pb2.CUSTODY_ERASED
        else:
            custody = link_pb2.CUSTODY_STORED if entry.has_body else link_pb2.CUSTODY_HEADER
        place = Cursor(log=entry.log, after=entry.position - 1)
        sighting = Sighting(
            query_id=query.query_id, custody=custody, reason=entry.held, entry=place
        )
        sql = (
            "SELECT recipient_state, stage, depth, key, failure FROM messages WHERE id = ? LIMIT 1"
        )
        for state, stage, depth, key, failure in await self._fetch(sql, (query.message_id,)):
            sighting.recipient_state = state or OFFLINE
            sighting.shown = is_shown
            if stage == NEW and not is_shown:
                agent = owner_of(entry.header.namespace) or ""
                sighting.no_turn = why_no_turn(agent, depth, key & LOW_MASK) or ""
            elif stage >= KEPT:
                sighting.no_turn = (
                    "Its host is catching up, and keeps it back in case its ack is on the way."
                    " `meshnode status` there says how much is left."
                )
            if failure and stage != ACKED and _may_read(policy, query, entry.header):
                sighting.failure = failure
        return sighting

    async def _select(self, sql: str, *parameters: object) -> list[Stored]:
        return await self.entries([key for (key,) in await self._fetch(sql, parameters)])


def _may_read(policy: Policy, query: TraceQuery, header: Header) -> bool:
    """Whether the asking node may read this inbox, and so a worker's failure, which can quote mail.

    This is false for a relayed query, which names no reader because relays see the answer.
    """
    term = policy.peers.get(NodeKey(query.reader))
    return query.reader == policy.me or (term is not None and term.scope.may_read(header.namespace))
