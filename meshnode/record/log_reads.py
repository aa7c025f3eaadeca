"""Reads of the logs for peers. Headers and bodies are checked for damage before they are sent."""

from collections.abc import Sequence
from itertools import accumulate, groupby

from meshnode.model import limits
from meshnode.model.entries import decode_header, hash_body
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.record.entries import is_servable
from meshnode.record.integrity import BODY, BODY_BYTES, HEADER, intact_header, matches_hash
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK, Queries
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


class LogReads(Queries):
    reader = "peers"

    async def read_batch(self, peer: NodeKey, log: LogName, after: int) -> Batch | None:
        """The entries past a position, up to the furthest seal that fits a batch."""
        base = await self._base_of(log)
        if base is None or after >= limits.POSITION:
            return None
        first, end = base + after + 1, base + min(after + limits.BATCH_ENTRIES, limits.POSITION)
        sizes = await self._fetch(
            f"""SELECT coalesce(length(header), 0), coalesce({BODY_BYTES}, 0), entry
                FROM entries LEFT JOIN seals ON entry = key
                WHERE key BETWEEN ? AND ? ORDER BY key""",
            (first, end),
        )
        totals = accumulate(header + body for header, body, _ in sizes)
        seals = [(total, seal) for total, (_, _, seal) in zip(totals, sizes, strict=True) if seal]
        if not seals:
            sql = "SELECT 1 FROM seals WHERE entry BETWEEN ? AND ? LIMIT 1"
            if sizes or await self._fetch(sql, (first, base | LOW_MASK)):  # A row is lost.
                self._suspect(log, after + 1, end - base)
            return None
        last = max(
            (seal for total, seal in seals if total <= limits.BATCH_HEADER_BYTES),
            default=seals[0][1],
        )
        # Bodies that do not fit are left out, and the peer asks for them.
        with_bodies = sum(
            total <= limits.BATCH_BODY_BYTES for total in accumulate(b for _, b, _ in sizes)
        )

        *before, (_, hash_, signature) = await self._fetch(
            """SELECT entry, CAST(hash AS BLOB), CAST(signature AS BLOB) FROM seals WHERE entry IN
               ((SELECT max(entry) FROM seals WHERE entry BETWEEN ? AND ?), ?) ORDER BY entry""",
            (base, first - 1, last),
        )
        start = Head(before[0][0] - base, before[0][1] or b"") if before else genesis(log)
        rows = await self._fetch(
            f"""SELECT CAST(header AS BLOB), held IS NOT NULL,
                       CASE WHEN key >= ? AND key < ? THEN {BODY} END
                FROM entries WHERE key BETWEEN ? AND ? ORDER BY key""",
            (first, first + with_bodies, base + start.position + 1, last),
        )
        headers = [raw for raw, _, _ in rows]
        fields = list(map(decode_header, headers))
        own = origin_of(log) == peer
        bodies = [
            _to_send(h, held, body, own) for h, (_, held, body) in zip(fields, rows, strict=True)
        ]
        head = Head(last - base, hash_)
        batch = Batch(log, start.position + 1, start.hash, headers, fields, bodies, head, signature)
        authentic = batch.is_authentic and fits(headers[after - start.position :], ())
        if not authentic or any(
            stored is not None and not held and not body
            for (_, held, stored), body in zip(rows, bodies, strict=True)
        ):
            self._suspect(log, batch.first, batch.last)
        return batch.after(after) if authentic else None

    async def read_bodies(self, peer: NodeKey, wanted: Sequence[Body]) -> list[tuple[Body, str]]:
        """An answer and its namespace for each wanted body, for as many as fit a frame."""
        found: list[tuple[Body, str]] = []
        size = 0
        for _, bodies in groupby(wanted, key=lambda body: body.log):
            run = list(bodies)
            log, base = LogName(run[0].log), await self._base_of(run[0].log)
            keys = [
                0 if base is None or b.position > limits.POSITION else base + b.position
                for b in run
            ]
            marks = ",".join("?" * len(keys))
            sql = f"SELECT key, {BODY_BYTES} FROM entries WHERE key IN ({marks})"
            lengths: dict[int, int | None] = dict(await self._fetch(sql, keys))
            totals = list(accumulate(((lengths.get(key) or 0) for key in keys), initial=size))
            count = sum(total <= limits.BATCH_BODY_BYTES for total in totals[1:])
            if not count:
                break
            sql = f"""SELECT key, {HEADER}, held IS NOT NULL, erased, {BODY}
                      FROM entries WHERE key IN ({marks[: 2 * count - 1]})"""
            rows = {key: rest for key, *rest in await self._fetch(sql, keys[:count])}
            for asked, key in zip(run[:count], keys, strict=False):
                raw, checksum, held, erased, body = rows.get(key, (None, None, False, None, None))
                header = intact_header(key, raw, checksum) or Header()
                if not matches_hash(header, body):
                    self._suspect(log, asked.position, asked.position)
                content = _to_send(header, held, body, origin_of(log) == peer)
                answer = Body(
                    log=log, position=asked.position, content=content, erased=bool(erased)
                )
                answer.awaited = bool(header.body_hash) and not (content or erased)
                found.append((answer, header.namespace))
            size = totals[count]
            if count < len(run):
                break
        return found

    async def find_missing(
        self, peer: NodeKey, access: Scope, after: tuple[str, int]
    ) -> list[Missing]:
        """A page of the missing bodies that the peer would serve and has not reported as erased."""
        sql = f"""SELECT entry, name FROM missing JOIN logs ON logs.id = entry >> {LOW_BITS}
                  WHERE namespace = ? AND entry > ? AND NOT EXISTS
                      (SELECT 1 FROM erased_at e WHERE e.entry = missing.entry AND peer = ?)
                  ORDER BY entry LIMIT {_MISSING_PAGE}"""
        for (namespace,) in await self._fetch(_MISSING_NAMESPACES, (after[0],)):
            if not namespace or access.may_read(namespace):
                rows = await self._fetch(
                    sql, (namespace, after[1] if namespace == after[0] else 0, peer)
                )
                if rows:
                    return [Missing((namespace, key), log, key & LOW_MASK) for key, log in rows]
        return []

    async def _base_of(self, log: bytes) -> int | None:
        """The number to add to a position in this log to get the entry's key."""
        rows = await self._fetch("SELECT id FROM logs WHERE name = ?", (log,))
        return rows[0][0] << LOW_BITS if rows else None


def _to_send(header: Header, held: bool, body: bytes | None, to_origin: bool) -> bytes:
    """The body, or nothing if it is damaged or must not be passed on."""
    if body and (to_origin or is_servable(header, held)) and hash_body(body) == header.body_hash:
        return body
    return b""
