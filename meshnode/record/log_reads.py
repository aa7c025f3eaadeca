"""Reads for peers. Whatever is read is checked against its signature before it is served."""

from collections.abc import Sequence
from itertools import accumulate, groupby

from meshnode.model import limits
from meshnode.model.entries import decode_header, hash_body
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.record.entries import is_servable
from meshnode.record.integrity import (
    BODY,
    BODY_BYTES,
    HEADER,
    is_sound_body,
    sound_header,
)
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Fetch, Suspect
from meshnode.replication.chain import Batch, fits, genesis
from meshnode.replication.effects import Missing
from meshnode.trust.scope import Scope
from meshnode.trust.terms import Head
from meshnode.wire.v1.link_pb2 import Body
from meshnode.wire.v1.log_pb2 import Header

_MISSING_PAGE = 512

_MISSING_NAMESPACES = """
WITH RECURSIVE each(namespace) AS (
    SELECT min(namespace) FROM missing WHERE namespace >= ?
    UNION ALL
    SELECT (SELECT min(namespace) FROM missing WHERE namespace > each.namespace)
    FROM each WHERE namespace IS NOT NULL
) SELECT namespace FROM each WHERE namespace IS NOT NULL
"""


async def base_of(fetch: Fetch, log: bytes) -> int | None:
    rows = await fetch("SELECT id FROM logs WHERE name = ?", (log,))
    return rows[0][0] << LOW_BITS if rows else None


async def read_batch(
    fetch: Fetch, suspect: Suspect, peer: NodeKey, log: LogName, after: int
) -> Batch | None:
    """The entries past a position, up to the furthest seal that fits a batch."""
    base = await base_of(fetch, log)
    if base is None or after >= limits.POSITION:
        return None
    first, end = base + after + 1, base + min(after + limits.BATCH_ENTRIES, limits.POSITION)
    sizes = await fetch(
        f"""SELECT coalesce(length(header), 0), coalesce({BODY_BYTES}, 0), entry
            FROM entries LEFT JOIN seals ON entry = key WHERE key BETWEEN ? AND ? ORDER BY key""",
        (first, end),
    )
    totals = accumulate(header + body for header, body, _ in sizes)
    seals = [(total, seal) for total, (_, _, seal) in zip(totals, sizes, strict=True) if seal]
    if not seals:
        sql = "SELECT 1 FROM seals WHERE entry BETWEEN ? AND ? LIMIT 1"
        if sizes or await fetch(sql, (first, base | LOW_MASK)):  # a row is lost
            suspect(log, after + 1, end - base)
        return None
    last = max(
        (seal for total, seal in seals if total <= limits.BATCH_HEADER_BYTES), default=seals[0][1]
    )
    # Bodies that do not fit are left out, and the peer asks for them.
    with_bodies = sum(
        total <= limits.BATCH_BODY_BYTES for total in accumulate(b for _, b, _ in sizes)
    )

    *before, (_, hash_, signature) = await fetch(
        """SELECT entry, CAST(hash AS BLOB), CAST(signature AS BLOB) FROM seals WHERE entry IN
           ((SELECT max(entry) FROM seals WHERE entry BETWEEN ? AND ?), ?) ORDER BY entry""",
        (base, first - 1, last),
    )
    start = Head(before[0][0] - base, before[0][1] or b"") if before else genesis(log)
    rows = await fetch(
        f"""SELECT CAST(header AS BLOB), held IS NOT NULL,
                   CASE WHEN key >= ? AND key < ? THEN {BODY} END
            FROM entries WHERE key BETWEEN ? AND ? ORDER BY key""",
        (first, first + with_bodies, base + start.position + 1, last),
    )
    headers = [raw for raw, _, _ in rows]
    fields = list(map(decode_header, headers))
    own = origin_of(log) == peer
    bodies = [_served(h, held, body, own) for h, (_, held, body) in zip(fields, rows, strict=True)]
    head = Head(last - base, hash_)
    batch = Batch(log, start.position + 1, start.hash, headers, fields, bodies, head, signature)
    authentic = batch.is_authentic and fits(headers[after - start.position :], ())
    if not authentic or any(
        stored is not None and not held and not body
        for (_, held, stored), body in zip(rows, bodies, strict=True)
    ):
        suspect(log, batch.first, batch.last)
    return batch.after(after) if authentic else None


async def read_bodies(
    fetch: Fetch, suspect: Suspect, peer: NodeKey, wanted: Sequence[Body]
) -> list[tuple[Body, str]]:
    """An answer for each, with its namespace, for as many as fit a frame."""
    found: list[tuple[Body, str]] = []
    size = 0
    for run in _runs(wanted):
        log, base = LogName(run[0].log), await base_of(fetch, run[0].log)
        keys = [
            0 if base is None or b.position > limits.POSITION else base + b.position for b in run
        ]
        marks = ",".join("?" * len(keys))
        sql = f"SELECT key, {BODY_BYTES} FROM entries WHERE key IN ({marks})"
        lengths: dict[int, int | None] = dict(await fetch(sql, keys))
        totals = list(accumulate(((lengths.get(key) or 0) for key in keys), initial=size))
        count = sum(total <= limits.BATCH_BODY_BYTES for total in totals[1:])
        if not count:
            break
        sql = f"""SELECT key, {HEADER}, held IS NOT NULL, erased, {BODY}
                  FROM entries WHERE key IN ({marks[: 2 * count - 1]})"""
        rows = {key: rest for key, *rest in await fetch(sql, keys[:count])}
        for asked, key in zip(run[:count], keys, strict=False):
            raw, checksum, held, erased, body = rows.get(key, (None, None, False, None, None))
            header = sound_header(key, raw, checksum) or Header()
            if not is_sound_body(header, body):
                suspect(log, asked.position, asked.position)
            content = _served(header, held, body, origin_of(log) == peer)
            answer = Body(log=log, position=asked.position, content=content, erased=bool(erased))
            answer.awaited = bool(header.body_hash) and not (content or erased)
            found.append((answer, header.namespace))
        size = totals[count]
        if count < len(run):
            break
    return found


async def find_missing(
    fetch: Fetch, peer: NodeKey, access: Scope, after: tuple[str, int]
) -> list[Missing]:
    """A page of the missing bodies that the peer would serve, and has not called erased."""
    sql = f"""SELECT entry, name FROM missing JOIN logs ON logs.id = entry >> {LOW_BITS}
              WHERE namespace = ? AND entry > ? AND NOT EXISTS
                  (SELECT 1 FROM erased_at e WHERE e.entry = missing.entry AND peer = ?)
              ORDER BY entry LIMIT {_MISSING_PAGE}"""
    for (namespace,) in await fetch(_MISSING_NAMESPACES, (after[0],)):
        if not namespace or access.may_read(namespace):
            rows = await fetch(sql, (namespace, after[1] if namespace == after[0] else 0, peer))
            if rows:
                return [Missing((namespace, key), log, key & LOW_MASK) for key, log in rows]
    return []


def _served(header: Header, held: bool, body: bytes | None, to_origin: bool) -> bytes:
    if body and (to_origin or is_servable(header, held)) and hash_body(body) == header.body_hash:
        return body
    return b""


def _runs(bodies: Sequence[Body]) -> list[list[Body]]:
    return [list(run) for _, run in groupby(bodies, key=lambda body: body.log)]
