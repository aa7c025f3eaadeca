"""Reads that explain: what is held and why, and what became of a message."""

from collections.abc import Callable
from typing import NamedTuple

from meshnode.features.mail.tables.inboxes import ACKED, KEPT, NEW
from meshnode.model import limits
from meshnode.model.entries import decode_header
from meshnode.model.names import AGENTS_NAMESPACE, LogName, NodeKey, origin_of, owner_of
from meshnode.model.routing import OFFLINE
from meshnode.record.log_reads import base_of
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Fetch
from meshnode.trust.policy import Policy
from meshnode.wire.v1 import link_pb2
from meshnode.wire.v1.link_pb2 import Cursor, Sighting, TraceQuery
from meshnode.wire.v1.log_pb2 import KIND_AGENT, KIND_MESSAGE, Header

_ENTRY = f"""SELECT name, key & {LOW_MASK}, CAST(header AS BLOB), held, erased, body IS NOT NULL
             FROM entries JOIN logs ON logs.id = key >> {LOW_BITS}"""


class Stored(NamedTuple):
    log: LogName
    position: int
    header: Header
    held: str | None
    erased: bool
    has_body: bool


async def _entries(fetch: Fetch, where: str, *parameters: object) -> list[Stored]:
    rows = await fetch(f"{_ENTRY} WHERE {where}", parameters)
    return [
        Stored(log, position, decode_header(raw), held, bool(erased), bool(has_body))
        for log, position, raw, held, erased, has_body in rows
    ]


async def count_held(fetch: Fetch) -> int:
    rows = await fetch(
        "SELECT count(*) FROM entries INDEXED BY entries_held WHERE held IS NOT NULL"
    )
    return int(rows[0][0])


async def count_damaged(fetch: Fetch) -> int:
    return int((await fetch("SELECT count(DISTINCT entry) FROM damaged"))[0][0])


async def list_held(fetch: Fetch) -> list[Stored]:
    return await _entries(fetch, "held IS NOT NULL ORDER BY key LIMIT ?", limits.PAGE_ROWS)


async def held_agent(fetch: Fetch, agent: str) -> Stored | None:
    """A held record of this agent, which explains why it is unknown here."""
    where = "held IS NOT NULL AND instr(header, ?) AND instr(header, ?) LIMIT 100"
    found = await _entries(fetch, where, AGENTS_NAMESPACE.encode(), agent.encode())
    return next(
        (e for e in found if e.header.kind == KIND_AGENT and e.header.sender == agent), None
    )


async def find_message(fetch: Fetch, id_: bytes, hint: Cursor | None = None) -> Stored | None:
    """An entry that carries the message: an admitted one with its body, if there is one."""
    places: list[tuple[object, ...]] = [
        (f"key IN (SELECT entry FROM {view} WHERE id = ?)", id_)
        for view in ("messages", "erasures")
    ]
    if hint and (base := await base_of(fetch, hint.log)) and hint.after < limits.POSITION:
        places.append(("key = ?", base + hint.after + 1))
    places.append(("held IS NOT NULL AND instr(header, ?) LIMIT 100", id_))
    for where, parameter in places:
        for entry in await _entries(fetch, str(where), parameter):
            if entry.header.kind == KIND_MESSAGE and entry.header.object_id == id_:
                return entry
    return None


async def look(
    fetch: Fetch,
    query: TraceQuery,
    no_turn: Callable[[str, int, int], str | None],
    policy: Policy,
) -> Sighting:
    entry = await find_message(fetch, query.message_id, query.entry)
    if entry is None:
        return Sighting(query_id=query.query_id)
    if entry.held:
        custody = link_pb2.CUSTODY_HELD
    elif entry.erased:
        custody = link_pb2.CUSTODY_ERASED
    else:
        custody = link_pb2.CUSTODY_STORED if entry.has_body else link_pb2.CUSTODY_HEADER
    place = Cursor(log=entry.log, after=entry.position - 1)
    sighting = Sighting(query_id=query.query_id, custody=custody, reason=entry.held, entry=place)
    sql = "SELECT recipient_state, stage, depth, key, failure FROM messages WHERE id = ? LIMIT 1"
    for state, stage, depth, key, failure in await fetch(sql, (query.message_id,)):
        sighting.recipient_state = state or OFFLINE
        if stage == NEW:
            agent = owner_of(entry.header.namespace) or ""
            sighting.no_turn = no_turn(agent, depth, key & LOW_MASK) or ""
        elif stage >= KEPT:
            sighting.no_turn = (
                "Its host is catching up, and keeps it back in case its ack is on the way."
                " `meshnode status` there says how much is left."
            )
        if failure and stage != ACKED and _may_read(policy, query, entry.header):
            sighting.failure = failure
    return sighting


def _may_read(policy: Policy, query: TraceQuery, header: Header) -> bool:
    """A failure can quote mail. A relayed query names no reader, as any relay sees the answer."""
    term = policy.peers.get(NodeKey(query.reader))
    return query.reader == policy.me or (term is not None and term.scope.may_read(header.namespace))


async def acks_of(fetch: Fetch, agent: str, id_: bytes) -> list[tuple[NodeKey, Header]]:
    """The receipts and acks by which the agent named this message, and the node of each."""
    where = """key IN (SELECT entry FROM acks JOIN inboxes ON inboxes.id = inbox
                       WHERE acks.id = ? AND agent = ?)"""
    return [(origin_of(e.log), e.header) for e in await _entries(fetch, where, id_, agent)]
