"""Asks every reachable node what it knows of a message.

Each node answers with a signed `Sighting`, which returns along the path of the query.
"""

from typing import NamedTuple

from meshnode.model.decoding import decode
from meshnode.model.names import NodeKey
from meshnode.replication.chain import ProtocolError
from meshnode.replication.effects import LookUpMessage, SightingReceived
from meshnode.replication.gossip import short_key
from meshnode.replication.quorum import REASON_CHARS
from meshnode.replication.state import Link, State
from meshnode.trust.keys import Purpose, is_signed
from meshnode.wire.v1.link_pb2 import Frame, Sighting, TraceQuery, TraceReply
from meshnode.wire.v1.trust_pb2 import Signed

REMEMBER_S = 5.0
MAX_QUERIES = 64
"""How many queries one peer may send within `REMEMBER_S`."""
QUERY_BYTES = 64 * 1024
REPLY_BYTES = 8 * 1024


class _Query(NamedTuple):
    asker: NodeKey
    until: float
    answered: set[bytes]


class Tracing:
    def __init__(self, state: State) -> None:
        self._state = state
        self._queries: dict[bytes, _Query] = {}

    def on_query(self, asker: NodeKey, query: TraceQuery, now: float) -> None:
        """Answers a query from a linked peer or this node, and forwards it to unasked peers."""
        state = self._state
        self._queries = {id_: each for id_, each in self._queries.items() if each.until > now}
        recent = sum(each.asker == asker for each in self._queries.values())
        if query.query_id in self._queries or (recent >= MAX_QUERIES and asker != state.me):
            return
        if query.ByteSize() > QUERY_BYTES or len(query.query_id) > 32:
            raise ProtocolError("it sent a trace query that is past the limit")
        self._queries[query.query_id] = _Query(asker, now + REMEMBER_S, set())
        if query.reader != asker:
            query.ClearField("reader")  # a peer may not ask with another node's right to read
        state.effects.append(LookUpMessage(query))
        asked = {*query.asked, short_key(state.me)}
        unasked = [link for link in state.links.values() if short_key(link.peer) not in asked]
        onward = TraceQuery(
            query_id=query.query_id,
            message_id=query.message_id,
            entry=query.entry,
            reader=query.reader if asker == state.me else b"",
            asked=sorted(asked.union(short_key(link.peer) for link in unasked)),
        )
        if onward.ByteSize() <= QUERY_BYTES:
            for link in unasked:
                state.send(link, Frame(trace_query=onward))

    def on_looked_up(self, sighting: Sighting) -> None:
        sighting.reason = sighting.reason[:REASON_CHARS]
        content = sighting.SerializeToString()
        signed = Signed(content=content, signature=self._state.key.sign(Purpose.SIGHTING, content))
        self._route(TraceReply(query_id=sighting.query_id, node=self._state.me, sighting=signed))

    def on_reply(self, link: Link, reply: TraceReply) -> None:
        signed = reply.sighting
        if reply.ByteSize() > REPLY_BYTES:
            raise ProtocolError("it sent a trace reply that is past the limit")
        if not is_signed(reply.node, Purpose.SIGHTING, signed.content, signed.signature):
            raise ProtocolError("it sent a trace reply that its author did not sign")
        if decode(Sighting, signed.content).query_id != reply.query_id:
            raise ProtocolError("it sent a trace reply that belongs to another query")
        query = self._queries.get(reply.query_id)
        fresh = query and query.asker != link.peer and reply.node not in query.answered
        if query and fresh and reply.node in self._state.policy.peers:
            query.answered.add(reply.node)
            self._route(reply)

    def _route(self, reply: TraceReply) -> None:
        state = self._state
        asker = self._queries[reply.query_id].asker if reply.query_id in self._queries else None
        if asker == state.me:
            sighting = decode(Sighting, reply.sighting.content)
            state.effects.append(SightingReceived(NodeKey(reply.node), sighting))
        elif asker in state.links:
            state.send(state.links[asker], Frame(trace_reply=reply))
