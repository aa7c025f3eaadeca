"""Sets damaged entries aside, and repairs them from a peer's copy.

Nothing is thrown away: the damaged bytes stay in the table `damaged` until intact ones have come.
A seal is a position in a log, with the origin's signature of the chain's hash there.
"""

import logging

from meshnode.model import limits
from meshnode.model.names import LogName
from meshnode.record import views
from meshnode.record.integrity import (
    BODY,
    DAMAGED,
    HEADER,
    Flaw,
    Part,
    checked_runs,
    checksum,
    intact_header,
    matches_hash,
    seal_before,
    seal_from,
)
from meshnode.record.kinds import Admitted, Transaction
from meshnode.record.logs import Log
from meshnode.record.policy_tracker import PolicyTracker
from meshnode.record.sqlite import slots
from meshnode.replication.chain import Batch, extend, fits, signs_head
from meshnode.trust.admission import FORKED
from meshnode.trust.terms import Head

logger = logging.getLogger(__name__)


class DamageRepair:
    def __init__(self, tx: Transaction, trust: PolicyTracker) -> None:
        self._tx = tx
        self._db = tx.db
        self._logs = tx.logs
        self._trust = trust

    def wanted(self) -> dict[LogName, int]:
        """For each log with a damaged header or seal, the signed position to replay it from."""
        wanted = {}
        sql = "SELECT entry FROM damaged WHERE part != 'body' ORDER BY entry DESC"
        for (key,) in self._db.execute(sql).fetchall():
            log = self._logs.of_entry(key)
            wanted[log.name] = key - log.base
        bases = self._logs.by_name
        return {n: seal_before(self._db, n, bases[n].base, p).position for n, p in wanted.items()}

    def breaks_chain(self, log: Log) -> bool:
        """Whether a header or seal is damaged, so that a peer's intact copy may not match."""
        sql = "SELECT 1 FROM damaged WHERE entry BETWEEN ? AND ? AND part != 'body'"
        return self._db.execute(sql, log.keys).fetchone() is not None

    def inspect_at_start(self) -> None:
        """Check what a node relies on from its start: the heads, grants and revocations."""
        for log in self._logs.by_name.values():
            seal = seal_from(self._db, log.base, log.head.position)
            signed = seal is not None and signs_head(log.name, log.head, seal.signature)
            if log.head.position and not signed:
                self.inspect(log, log.head.position, log.head.position)
        sql = f"SELECT entry, {HEADER}, {BODY} FROM membership LEFT JOIN entries ON key = entry"
        for key, raw, stored, body in self._db.execute(sql).fetchall():
            header = intact_header(key, raw, stored)
            if header is None or not matches_hash(header, body):
                log = self._logs.of_entry(key)
                self.inspect(log, key - log.base, key - log.base)

    def inspect(self, log: Log, first: int, last: int) -> None:
        """Check these positions and the seal before them, and set aside what is damaged."""
        if log.head.position:
            # If the last seal is lost, insert an unsigned one, which the check reports as damaged.
            row = (log.base + log.head.position, log.head.hash)
            self._db.execute("INSERT OR IGNORE INTO seals VALUES (?, ?, x'')", row)
        first = max(1, seal_before(self._db, log.name, log.base, first).position)
        for positions, found in checked_runs(self._db, log.name, log.base, first):
            flaws = self._correct_checksums(log, positions, found)
            flaws = [flaw for flaw in flaws if not self._drop_redundant_seal(log, flaw)]
            if not any(flaw.part is not Part.BODY and not flaw.true_hash for flaw in flaws):
                sql = "DELETE FROM damaged WHERE entry BETWEEN ? AND ? AND part = 'signature'"
                span = (log.base + positions[0], log.base + positions[-1])
                self._tx.changes.damage_changed |= bool(self._db.execute(sql, span).rowcount)
            for flaw in flaws:
                self.set_aside(log, flaw)
            if positions[-1] >= last:
                break

    def set_aside(self, log: Log, flaw: Flaw) -> None:
        """Note a flaw in `damaged`, and stop showing the entry until a peer has repaired it."""
        db, key = self._db, log.base + flaw.position
        if flaw.true_hash:
            self._correct_seal(log, Head(flaw.position, flaw.true_hash))
            return
        sql = f"SELECT {HEADER}, {BODY}, held FROM entries WHERE key = ?"
        raw, stored, body, held = db.execute(sql, (key,)).fetchone() or (None, None, None, None)
        kept = {Part.HEADER: raw, Part.BODY: body}.get(flaw.part)
        sql = "INSERT OR IGNORE INTO damaged VALUES (?, ?, ?)"
        if db.execute(sql, (key, flaw.part.value, kept)).rowcount:
            logger.error(
                "the %s of a stored entry is damaged; asking peers for it", flaw.part.value
            )
            self._tx.changes.damage_changed = True
        if flaw.part is Part.SEAL:
            return
        for tables in self._tx.loaded.values():
            tables.on_damaged(key)
        db.execute("DELETE FROM missing WHERE entry = ?", (key,))
        if flaw.part is Part.HEADER:
            # If this is a refused grant, drop its spare copy. Otherwise the copy could take effect,
            # because `Logs.membership_of` counts an entry marked DAMAGED as admitted.
            if held not in (None, DAMAGED, FORKED):
                db.execute("DELETE FROM membership WHERE entry = ?", (key,))
            db.execute(
                """INSERT INTO entries (key, header, checksum, held, body)
                   VALUES (?1, x'', -1, ?2, (SELECT x'' FROM placed WHERE entry = ?1))
                   ON CONFLICT (key) DO UPDATE SET held = ?2""",
                (key, DAMAGED),
            )
        elif header := intact_header(key, raw, stored):
            db.execute("UPDATE entries SET body = NULL WHERE key = ?", (key,))
            slots.release(db, [key])
            if held is None:
                views.add(self._tx, log, [Admitted(key, header, b"")])
                self._tx.changes.bodies_wanted = True

    def on_body(self, key: int) -> None:
        """Called when an intact body has been stored for the entry."""
        sql = "DELETE FROM damaged WHERE entry = ? AND part = 'body'"
        self._tx.changes.damage_changed |= bool(self._db.execute(sql, (key,)).rowcount)

    def repair(self, batch: Batch) -> None:
        """Replace damaged headers and seals with a peer's, if those fit this copy of the log."""
        log = self._logs.by_name.get(batch.log)
        if log is None:
            return
        sql = "SELECT entry, part FROM damaged WHERE entry BETWEEN ? AND ? ORDER BY entry"
        flaws = self._db.execute(sql, (log.base + batch.first, log.base + batch.last)).fetchall()
        for key, part in flaws:
            if part == Part.HEADER.value and self._is_our_branch(log, key - log.base, batch):
                self._restore_header(log, key - log.base, batch)
                self._tx.changes.damage_changed = True
        if self._chain_at(log, batch) == batch.head.hash:
            bad_seals = [(key,) for key, part in flaws if part == Part.SEAL.value]
            self._db.executemany("DELETE FROM seals WHERE entry = ?", bad_seals)
            row = (log.base + batch.last, batch.head.hash, batch.signature)
            self._db.execute("REPLACE INTO seals VALUES (?, ?, ?)", row)
            self._correct_seal(log, batch.head)
            self._tx.changes.damage_changed = True
        self.inspect(log, batch.first, min(batch.last, log.head.position))

    def _correct_checksums(self, log: Log, positions: range, flaws: list[Flaw]) -> list[Flaw]:
        """If the headers match their signature, correct their checksums. Returns the flaws left."""
        failed = [flaw.position for flaw in flaws if flaw.part is Part.HEADER]
        if not failed or not (stored := self._logs.batch_from(log, positions[0])).is_authentic:
            return flaws
        for position in failed:
            kind = self._tx.kinds.get(stored.fields[position - stored.first].kind)
            if kind and kind.is_numbered:
                # A cursor may have skipped the entry. Setting it aside gives it a new number.
                self.set_aside(log, Flaw(position, Part.HEADER))
            self._restore_header(log, position, stored)
        self._tx.changes.damage_changed = True
        return next(checked_runs(self._db, log.name, log.base, positions[0]))[1]

    def _drop_redundant_seal(self, log: Log, flaw: Flaw) -> bool:
        """Delete a damaged seal and return True, if the next seal covers it within one batch."""
        if flaw.part is not Part.SEAL or flaw.true_hash:
            return False
        following = seal_from(self._db, log.base, flaw.position + 1)
        start = seal_before(self._db, log.name, log.base, flaw.position)
        if following is None or following.head.position - start.position > limits.BATCH_ENTRIES:
            return False
        headers = self._logs.headers(log, start.position + 1, following.head.position)
        head = Head(following.head.position, extend(start.hash, headers))
        if not (fits(headers, ()) and signs_head(log.name, head, following.signature)):
            return False
        self._db.execute("DELETE FROM seals WHERE entry = ?", (log.base + flaw.position,))
        return True

    def _chain_at(self, log: Log, batch: Batch) -> bytes | None:
        """The chain's hash at the batch's end, computed from the stored headers."""
        start = seal_before(self._db, log.name, log.base, batch.first)
        headers = self._logs.headers(log, start.position + 1, batch.last)
        return extend(start.hash, headers) if batch.last <= log.head.position else None

    def _is_our_branch(self, log: Log, position: int, batch: Batch) -> bool:
        """Whether the chain matches our next seal when the peer's headers replace ours."""
        seal, theirs = seal_from(self._db, log.base, position), batch.after(position - 1)
        if seal is None:
            return False
        end = seal.head.position
        headers = [
            *theirs.headers[: end - position + 1],
            *self._logs.headers(log, batch.last + 1, end),
        ]
        head = Head(end, extend(theirs.previous, headers))
        return head == seal.head or signs_head(log.name, head, seal.signature)

    def _restore_header(self, log: Log, position: int, batch: Batch) -> None:
        key, index = log.base + position, position - batch.first
        raw, header = batch.headers[index], batch.fields[index]
        row = (raw, checksum(key, raw), key)
        self._db.execute("UPDATE entries SET header = ?, checksum = ? WHERE key = ?", row)
        self._db.execute("DELETE FROM damaged WHERE entry = ? AND part = 'header'", (key,))
        # If the whole row was lost, restore `erased`, so that the body is not fetched again.
        if (kind := self._tx.kinds.get(header.kind)) and kind.was_erased(self._tx, key, header):
            self._db.execute("UPDATE entries SET erased = 1 WHERE key = ?", (key,))
        body = self._db.execute(f"SELECT {BODY} FROM entries WHERE key = ?", (key,)).fetchone()
        if body and matches_hash(header, body[0]):
            self._logs.note_membership(key, header)
        self._trust.rejudge(log)

    def _correct_seal(self, log: Log, head: Head) -> None:
        self._db.execute(
            "UPDATE seals SET hash = ? WHERE entry = ?", (head.hash, log.base + head.position)
        )
        if head.position == log.head.position:
            log.head = head
        self._trust.rejudge(log)  # A cut may have been compared with the wrong hash.
