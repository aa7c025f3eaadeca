"""What a feature gives the record: its kinds of entry, and the tables that are derived from them.

The record stores, judges and repairs entries of any kind, and calls a `Kind` for whatever depends
on the kind. It knows only grants and revocations itself, because they decide the policy by which
every entry is judged. Who may read a body depends on its namespace and not on its kind (see
`Scope.may_read`), so that nodes agree on it whichever kinds they know.
"""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, cast

from meshnode.model.names import NodeKey
from meshnode.record.changes import Cache, Changes
from meshnode.record.logs import Log, Logs
from meshnode.record.sqlite.reserve import Need
from meshnode.trust.admission import MembershipRules, Rules
from meshnode.trust.records import MEMBERSHIP_KINDS, decode_membership
from meshnode.wire.v1.log_pb2 import Header

T = TypeVar("T", bound="Tables")
C = TypeVar("C", bound=Cache)


@dataclass(slots=True)
class Admitted:
    """An admitted entry, as its kind receives it."""

    entry: int
    """Its key in the table `entries`."""
    header: Header
    body: bytes
    """Empty if this node does not have the body."""
    content: Any = None
    """What `Kind.decode` made of the body."""
    erased: bool = False
    """The body is gone for good. If `apply` sets this, a missing body is not fetched."""


class Transaction:
    """The commit in progress, as kinds and tables see it."""

    logs: Logs

    def __init__(self, db: sqlite3.Connection, me: NodeKey, kinds: Mapping[int, "Kind"]) -> None:
        self.db = db
        self.kinds = kinds
        self.me = me
        self.now_ms = 0
        self.changes = Changes()
        self.is_rebuilding = False
        """True while a rebuild applies and flushes entries that were all applied before."""
        self.caches: dict[type[Cache], Cache] = {}
        self.loaded: dict[type[Tables], Tables] = {}
        """In the order of flushing. Tables come after those that their constructor asks for."""

    def tables(self, which: type[T]) -> T:
        if which not in self.loaded:
            self.loaded[which] = which(self)
        return cast(T, self.loaded[which])

    def cache(self, which: type[C]) -> C:
        return cast(C, self.caches.setdefault(which, which()))

    def flush(self) -> None:
        for tables in self.loaded.values():
            tables.flush()


class Tables:
    """The write side of some of a feature's tables. Override only what the tables need.

    An instance may keep state in memory. After a failed commit it is replaced by a new one.
    """

    steps: ClassVar[Sequence[str]] = ()
    """SQL scripts that create and change the tables. Each runs once, in order, and never changes.

    The tables of release 1 have none, because `sqlite/migrations.py` creates them.
    """
    name: ClassVar[str]
    """Needed with `steps`. The store counts the steps that have run under this name."""
    by_entry: ClassVar[Sequence[str]] = ()
    """Tables with a column `entry`. A rebuild empties them, except for rows of damaged entries."""
    derived: ClassVar[Sequence[str]] = ()
    """Tables that a rebuild empties completely."""
    listing: ClassVar[Sequence[str]] = ()
    """Tables that list entries. `verify` reports any admitted entry with a body that none lists."""
    checks: ClassVar[Mapping[str, str]] = {}
    """For `verify`: descriptions of faults, each with a query that counts the faulty rows."""
    timestamps: ClassVar[Sequence[tuple[str, str, str]]] = ()
    """The times that retention counts from, as a table, a column and a condition on the rows.

    Those that a wrong clock has put in the future are corrected.
    """

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._db = tx.db

    def fill_caches(self) -> None:
        """Called once, when the store has opened."""

    def flush(self) -> None:
        """Called at the end of each commit, to write what is pending and add to its changes."""

    def entries_due(self) -> list[tuple[Header, bytes]]:
        """Headers and bodies that this node should append to its own log, as one batch."""
        return []

    def erase_due(self, before_ms: int) -> int:
        """One bounded step of retention. Returns how many things it erased; 0 if none is due."""
        return 0

    def on_damaged(self, entry: int) -> None:
        """An entry of any kind has become unreadable. By default it keeps its effect."""

    def on_orphaned(self, first: int, last: int) -> Mapping[int, tuple[bytes, bytes]]:
        """Called before the entries with these keys are replaced by the other branch of a fork.

        Each is held or damaged. A damaged one may still have an effect, which must be undone here.
        The keys will be used again, so the record then deletes their rows in the `by_entry` tables.
        Returns, by entry, the object id and version to file in `orphans` for a later erasure.
        """
        return {}

    def before_rebuild(self) -> None:
        """Called before any table is emptied, to save what cannot be derived from the entries."""

    def before_replay(self) -> None:
        """Called in a rebuild when the tables have been emptied."""

    def after_replay(self) -> None:
        """Called in a rebuild when every admitted entry has been applied again."""


class Kind(Rules, ABC):
    """A kind of entry. `Rules` has the checks of its header, and says who may write it.

    It keeps no state. Its methods run inside a commit, and reach their tables through `tx`.
    """

    number: int
    """Its value of the enum `Kind` in log.proto."""
    tables: Sequence[type[Tables]] = ()
    rules_version = 1
    """Increase it when the kind admits what it refused before, so that entries are judged again.

    A new kind starts at 1, so that an upgraded node judges again the entries that it had refused
    as being of an unknown kind. The kinds of release 1 started at 0.
    """
    need = Need.ORDINARY
    """How much of the disk's reserve this node may use to write one."""
    applies_without_body = False
    """Whether `apply` also gets entries that have no body, or whose body is missing or erased."""
    in_slot = False
    """Whether the body is stored in a slot, from where it can be erased without a trace."""
    is_numbered = False
    """Whether readers use cursors. If so, a repaired entry is numbered anew, past every cursor."""

    def decode(self, log: Log, header: Header, body: bytes) -> object:
        """Check a body and return its content. Raise InvalidError to refuse it as malformed."""
        return None

    @abstractmethod
    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        """Write entries of one log, in order, to the tables.

        Logs come in any order, and the result must not depend on it. An entry that has kept its
        effect while it was damaged is applied again when it has been repaired.
        """

    @abstractmethod
    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        """Undo `apply`. This is also called for an entry that was left out for lack of its body."""

    def on_held(self, tx: Transaction, entry: int, header: Header) -> None:
        """Called when an entry is held (refused), or the reason changes. It may be malformed."""

    def on_released(self, tx: Transaction, entry: int) -> None:
        """Called when an entry that was held has been admitted, just before it is applied."""

    def is_routine(self, tx: Transaction, headers: Sequence[Header]) -> bool:
        """Whether applying these is sure to be quick enough to run on the event loop."""
        return False

    def is_gone_at_peer(self, tx: Transaction, entry: int, header: Header, erased: bool) -> bool:
        """Whether to stop asking a peer that lacks this body. `erased` is the peer's own claim."""
        return erased

    def was_erased(self, tx: Transaction, entry: int, header: Header) -> bool:
        """Whether the tables show that this body was erased. Asked when its row was lost."""
        return False


class _Membership(MembershipRules, Kind):
    """Grants and revocations have no view. The policy is derived from the entries themselves."""

    rules_version = 0
    need = Need.CONTROL

    def __init__(self, number: int) -> None:
        self.number = number

    def decode(self, log: Log, header: Header, body: bytes) -> object:
        return decode_membership(self.number, body)

    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        pass

    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        pass


class Registry:
    """The kinds that a node knows, and the tables that it keeps.

    The entries of a batch are applied kind by kind, in the order in which the kinds are given.
    """

    def __init__(self, *parts: Kind | type[Tables]) -> None:
        """A kind brings its own tables, so `parts` needs only those that belong to no kind."""
        self.parts = parts
        self.kinds: dict[int, Kind] = {number: _Membership(number) for number in MEMBERSHIP_KINDS}
        tables: list[type[Tables]] = []
        for part in parts:
            if not isinstance(part, Kind):
                tables.append(part)
            elif self.kinds.setdefault(part.number, part) is part:
                tables += part.tables
            else:
                raise ValueError(f"Two kinds of entry have the number {part.number}.")
        self.tables = tuple(dict.fromkeys(tables))
        self.steps = {each.name: each.steps for each in self.tables if each.steps}

    def need_of(self, headers: Iterable[Header]) -> Need:
        """How much of the disk's reserve a batch may use. A mix of needs counts as `CLEANUP`."""
        kinds = (self.kinds.get(header.kind) for header in headers)
        needs = {kind.need if kind else Need.ORDINARY for kind in kinds}
        return needs.pop() if len(needs) == 1 else Need.CLEANUP
