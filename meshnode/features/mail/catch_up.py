"""Tracks a catch-up: the time in which this node fetches the entries that it has missed.

A peer's claims are the log positions that it said it had when its link opened. Entries up to those
positions are the backlog. Until all have arrived, the unread mail among them is kept back (hidden
from its recipient), so that mail whose ack is still on its way starts no work. Older unread mail is
kept back too, if another host, or this one before a restore, may have acked it. The wait ends early
only after a long time without progress.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

from meshnode.features.agents.kinds import Registrations
from meshnode.features.mail.backlog import Backlog, Claims, highest
from meshnode.features.mail.kinds import InboxCache, Inboxes
from meshnode.features.mail.queries.inbox import InboxQueries
from meshnode.federation.driver import Driver, Timer
from meshnode.model.concurrency import until
from meshnode.model.errors import MeshnodeError
from meshnode.model.mail import InboxCounts
from meshnode.model.names import LogName, NodeKey, origin_of
from meshnode.model.text import counted
from meshnode.model.times import rough_duration
from meshnode.record.changes import Changes
from meshnode.record.ledger import Ledger, ReserveJob
from meshnode.record.sqlite.reserve import Need
from meshnode.record.store import Store
from meshnode.replication.effects import BacklogHeard, LinkId, Notice
from meshnode.replication.state import Link, LinkChanged

log = logging.getLogger(__name__)

FIRST_ANSWER_S = 60.0
"""How long a node that has just started waits for any peer, if an agent has another host too."""
STALL_S = 600.0
"""A catch-up that makes no progress for this long is given up."""
ABSENCE_S = 86_400.0
"""Replaces `STALL_S` while the disk is full, or a peer that probably has acks is not linked."""
ALERT_S = 60.0
"""A stall of this length gets an alert. A stall is also recorded this often."""
BRIEF_S = 1.0
"""A read waits if a catch-up, or the release of its kept mail, began less than this long ago."""

_FRESH_S = 30.0
"""Entries this recent do not count as progress, or else live writes would prolong a false claim."""
_REVIEW_S = 0.5


class CatchUp:
    def __init__(self, driver: Driver, store: Store) -> None:
        self._driver = driver
        self._state = driver.state
        self._store = store
        self._inboxes = store.cache(InboxCache)
        self._backlog: Backlog | None = None
        self._saved: Backlog | None = None
        """The backlog that the store has recorded, or is about to record."""
        self._is_restored = False
        self._missing: dict[LogName, int] = {}
        """How many entries each log still lacks."""
        self._watermarks: dict[str, int] = {}
        """The highest message number of each inbox when the catch-up began."""
        self._maybe_acked: set[str] = set()
        """Agents whose earlier mail is kept back too, because it may have been acked elsewhere."""
        self._given_up: dict[LinkId, Mapping[LogName, int]] = {}
        """What each link still claimed when a catch-up was given up."""
        self._is_releasing = False
        self._has_old_entries = False
        """Whether a commit since the last review has brought entries that are not fresh."""
        self._members = len(store.policy.members)
        self._stalled_s = self._absent_s = 0.0
        """The same times as in `Backlog`, but not rounded."""
        self._began_at = self._reviewed_at = self._reads_wait_until = 0.0
        self._timer: Timer | None = None

    def start(self) -> None:
        """Resumes an unfinished catch-up. Call it before the node links with its peers."""
        store = self._store
        self._driver.watchers.append(self._on_notice)
        store.subscribe(Changes, self._on_commit)
        backlog, self._is_restored = store.queries(InboxQueries).catch_up()
        others = store.policy.peers.keys()
        hosts = {self._state.me, *others} if self._is_restored and others else others
        maybe_acked = [a for a in self._agents_on(hosts, in_force=True) if self._counts(a).unread]
        if backlog or maybe_acked or self._is_restored:
            backlog = self._begin(backlog or Backlog())
            self._backlog = replace(backlog, is_unanswered=True) if maybe_acked else backlog
            self._save(self._backlog, maybe_acked)
            self._review()

    @property
    def is_under_way(self) -> bool:
        return self._backlog is not None

    async def wait_if_brief(self, agent: str) -> None:
        """Waits up to `BRIEF_S` for the agent's kept mail, since most catch-ups are that short."""
        if self._counts(agent).kept:
            self._review()
            left_s = self._reads_wait_until - self._driver.clock.monotonic()
            await until(lambda: not self._counts(agent).kept, left_s)

    def warning(self, agent: str) -> str | None:
        """What to tell a reader of this agent's inbox about the catch-up, if anything."""
        kept, missing = self._counts(agent).kept, sum(self._missing.values())
        if not (kept or (missing and self._driver.clock.monotonic() > self._began_at + BRIEF_S)):
            return None
        to_go = f", with {counted(missing, 'entry', 'entries')} to go" if missing else ""
        if not kept:
            return f"This node is catching up with its peers{to_go}, so older mail may be missing."
        return (
            f"This node is catching up with its peers{to_go}. Until then it keeps back"
            f" {counted(kept, 'message')} whose acks may be on their way. What is still unread"
            " afterwards is delivered as usual."
        )

    def alert(self) -> str | None:
        """Returns an alert if a catch-up has stalled while it keeps mail back."""
        kept = sum(counts.kept for counts in self._inboxes.values())
        if not (kept and self._backlog) or self._waited_s < ALERT_S:
            return None
        claims, name_of = self._backlog.claims, self._store.policy.name_of
        names = sorted(
            name_of(peer) for peer in claims if self._missing.keys() & claims[peer].keys()
        )
        left_s = max(self._left_s(self._backlog), 0)
        remedy = (
            f" If {names[0]} is gone for good: meshnode peer remove {names[0]}" if names else ""
        )
        return (
            f"The catch-up has had nothing from {', '.join(names) or 'any peer'} for"
            f" {rough_duration(self._waited_s)}, and keeps back {counted(kept, 'message')} whose"
            f" acks may be on their way. It gives up in {rough_duration(left_s)}."
            f" `meshnode inbox --all` lists that mail.{remedy}"
        )

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, BacklogHeard):
            self._review()  # at once, so that the backlog is recorded before its entries arrive
        elif isinstance(notice, LinkChanged) and self._backlog:
            self._review_in(0)

    def _on_commit(self, changes: Changes) -> None:
        members, self._members = self._members, len(self._store.policy.members)
        if self._backlog and not changes.failure:
            now_s = self._driver.clock.wall()
            self._has_old_entries |= any(abs(c / 1e6 - now_s) > _FRESH_S for c in changes.clocks)
            if self._members > members and self._backlog.claims:  # a new member brings new logs
                self._backlog = replace(self._backlog, is_unanswered=True)
            self._review_in(0)  # after the replica has been told of the commit

    def _review_in(self, delay_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._driver.clock.call_later(delay_s, self._review)

    def _review(self) -> None:
        """Updates the backlog from the links, and ends the catch-up if it is done or timed out."""
        links = self._state.links.values()
        claims = self._claims(links)
        missing = self._count_missing(highest(claims.values()))
        if not (missing or self._backlog):
            return
        backlog = self._backlog or self._begin(Backlog())
        has_advanced = any(missing.get(name, 0) < count for name, count in self._missing.items())
        self._count_stall(backlog, has_advanced and self._has_old_entries)
        self._missing, self._has_old_entries = missing, False

        origins = set(map(origin_of, missing))
        maybe_acked = self._agents_on(origins)
        has_new_origin = not all(map(self._state.logs.get, origins))
        is_asking = any(each.unanswered_follows and each.id not in self._given_up for each in links)
        self._backlog = backlog = Backlog(
            claims,
            is_asking if links else backlog.is_unanswered and bool(self._store.policy.peers),
            backlog.acks_are_likely or has_new_origin or bool(maybe_acked),
            self._stalled_s // ALERT_S * ALERT_S,
            self._absent_s // ALERT_S * ALERT_S,
        )
        self._review_in(_REVIEW_S)
        if not (missing or backlog.is_unanswered or self._awaits_first_dial()):
            self._release()
        elif self._left_s(backlog) <= 0:
            self._give_up(links)
        else:
            self._save(backlog, [agent for agent in maybe_acked if agent not in self._maybe_acked])

    def _begin(self, backlog: Backlog) -> Backlog:
        self._began_at = self._reviewed_at = self._driver.clock.monotonic()
        self._reads_wait_until = self._began_at + BRIEF_S
        self._stalled_s, self._absent_s = backlog.stalled_s, backlog.absent_s
        self._watermarks = {a: counts.high_watermark for a, counts in self._inboxes.items()}
        self._maybe_acked.clear()
        return backlog

    def _count_stall(self, backlog: Backlog, has_advanced: bool) -> None:
        """Adds up the time without progress, except while suspended or receiving a large batch."""
        before, self._reviewed_at = self._reviewed_at, self._driver.clock.monotonic()
        is_arriving = any(
            link.partial
            and link.arriving_until > before
            and not link.wanted.isdisjoint(self._missing)
            for link in self._state.links.values()
        )
        passed_s = min(self._reviewed_at - before, 2 * _REVIEW_S)
        is_absent = self._is_absent(backlog)
        if has_advanced:
            # Progress from other peers does not restart the timeout for one that stays away.
            self._stalled_s, self._absent_s = 0.0, self._absent_s if is_absent else 0.0
        elif is_absent:
            self._absent_s += passed_s
        elif not is_arriving:
            self._stalled_s += passed_s

    def _claims(self, links: Collection[Link]) -> Claims:
        """Each peer's claims. They outlast its link, until the peer lowers them or is removed."""
        state, earlier = self._state, self._backlog.claims if self._backlog else {}
        claims = {peer: dict(earlier[peer]) for peer in earlier if peer in state.policy.peers}
        for link in links:
            positions = claims.setdefault(link.peer, {})
            if not link.unanswered_follows:
                for name, position in positions.items():
                    positions[name] = min(position, state.peer_position(link, name))
            given_up = self._given_up.get(link.id, {})
            for name, position in (*link.opening.items(), *link.awaited.items()):
                if position > given_up.get(name, 0):
                    positions[name] = max(position, positions.get(name, 0))
            for name in link.diverged:
                positions.pop(name, None)
        # For a log that is still being written, believe only the node that writes it.
        writers = {link.writing: link.peer for link in links if not link.unanswered_follows}
        writers[self._driver.replica.writer.log] = state.me
        return {
            peer: believed
            for peer, positions in claims.items()
            if (believed := {n: p for n, p in positions.items() if writers.get(n, peer) == peer})
        }

    def _count_missing(self, goals: dict[LogName, int]) -> dict[LogName, int]:
        state = self._state
        return {
            name: count
            for name, goal in goals.items()
            if (have := state.head(name).position) < goal
            and (count := min(goal, state.limit(name)) - have) > 0
        }

    def _agents_on(self, nodes: Collection[NodeKey], *, in_force: bool = False) -> list[str]:
        """Local agents that are also registered on those nodes. `in_force` skips revoked keys."""
        return [
            agent
            for agent, hosts in self._store.cache(Registrations).items()
            if self._state.me in hosts
            and any(node in nodes and not (in_force and hosts[node].revoked) for node in hosts)
        ]

    def _awaits_first_dial(self) -> bool:
        """Whether a peer that is still being dialled may have acks that the other peers lack."""
        dialled = self._state.first_dials
        return bool(dialled and (self._is_restored or self._agents_on(dialled)))

    def _is_absent(self, backlog: Backlog) -> bool:
        """Whether the disk is full, or no linked peer has missing entries that may hold acks."""
        if self._store.failure:
            return True
        linked = (backlog.claims.get(peer, {}) for peer in self._state.links)
        return backlog.acks_are_likely and bool(set(self._missing).difference(*linked))

    def _left_s(self, backlog: Backlog) -> float:
        """The time until the catch-up is given up, if nothing changes."""
        if self._is_absent(backlog):
            return ABSENCE_S - self._absent_s
        most_s = STALL_S if backlog.claims or self._is_restored else FIRST_ANSWER_S
        return most_s - self._stalled_s

    def _save(self, backlog: Backlog, maybe_acked: Collection[str]) -> None:
        if backlog == self._saved and not maybe_acked:
            return
        self._saved = backlog
        self._maybe_acked.update(maybe_acked)
        watermarks = {agent: self._watermarks.get(agent, 0) for agent in maybe_acked}

        def job(ledger: Ledger) -> None:
            ledger.tables(Inboxes).note_backlog(backlog)
            for agent, through in watermarks.items():
                ledger.tables(Inboxes).keep(agent, through)

        def done(result: object) -> None:
            if isinstance(result, MeshnodeError):  # the next review tries again
                self._saved = None
                self._maybe_acked.difference_update(maybe_acked)

        self._store.submit(ReserveJob(job, Need.CLEANUP), done)

    def _give_up(self, links: Collection[Link]) -> None:
        """Ignores these links' claims from here on. A peer that links again is believed again."""
        log.warning(
            "the catch-up is given up after %s without progress", rough_duration(self._waited_s)
        )
        self._given_up = {
            link.id: highest([link.opening, link.awaited])
            for link in links
            if link.opening or link.awaited or link.unanswered_follows
        }
        self._backlog, self._missing = Backlog(), {}
        self._release()

    def _release(self) -> None:
        """Releases kept mail in small steps, so that live mail or a new claim can come between."""
        if self._is_releasing:
            return
        if self._saved:
            self._reads_wait_until = self._driver.clock.monotonic() + BRIEF_S
        self._is_releasing, self._saved = True, None

        def done(is_over: object) -> None:
            self._is_releasing = False
            if is_over is True and not self._saved:
                self._backlog, self._is_restored = None, False

        job = ReserveJob(lambda ledger: ledger.tables(Inboxes).release(), Need.CLEANUP)
        self._store.submit(job, done)

    @property
    def _waited_s(self) -> float:
        return self._stalled_s + self._absent_s

    def _counts(self, agent: str) -> InboxCounts:
        return self._inboxes.get(agent) or InboxCounts()
