"""Decides when an agent should be told of its mail, and lets only one caller tell it.

Hooks, workers and watchers call `attend` with an occasion, such as the end of a turn. If mail is
due on that occasion, the call claims it (marks it as announced), and the caller must then tell the
agent.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from meshnode.api import table
from meshnode.api.mail import AgentStatus, Attention, DueMail
from meshnode.api.operation import OPERATOR, serves
from meshnode.features.agents.service import LEASE_S, AgentService, check_report
from meshnode.features.mail.kinds import MailChanges
from meshnode.features.mail.queries.pending import MailGroup, PendingQueries
from meshnode.features.mail.service import MailService
from meshnode.features.turns.announcements import (
    GIVEN_SESSION,
    GIVEN_TURN,
    MENTIONED,
    Announcements,
)
from meshnode.features.turns.loop_guard import LoopGuard
from meshnode.features.turns.routing import WakeRouter
from meshnode.model import limits
from meshnode.model.concurrency import wait_at_most
from meshnode.model.errors import InvalidError
from meshnode.model.mail import POLICY_NAMES, PRIORITY_NAMES, Arrival
from meshnode.model.routing import (
    ACTIVE,
    IDLE,
    INJECT,
    OFFLINE,
    PRESENT,
    QUEUE,
    START_SESSION,
    WAKE_SESSION,
    Budget,
    Route,
    route,
)
from meshnode.record.changes import Changes
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.wire.v1.api_pb2 import AgentState, Attend

MAX_SENDERS = 8
"""The most senders that one answer names."""


class _Rule(NamedTuple):
    """Which mail is due on one occasion, and what claiming it changes."""

    state: str | None
    """The agent's state that the occasion implies, or None to use its actual state."""
    decisions: tuple[str, ...]
    """Mail is due if it is routed to one of these decisions."""
    after_mark: str | None = None
    """A key of `Announcements.marks`. Mail up to that number was announced, and is not due."""
    advances: tuple[str, ...] = ()
    """The marks that a claim moves up to the claimed mail."""
    guarded: bool = True
    """Whether the loop guard can keep mail from being due."""
    spends: bool = True
    """Whether a claim counts as a turn in the loop guard's budget."""


_ANY = (INJECT, PRESENT, QUEUE)
_RULES: dict[int, _Rule] = {
    Attend.OCCASION_UNSPECIFIED: _Rule(None, ()),
    Attend.OCCASION_PROMPT: _Rule(ACTIVE, _ANY, None, (MENTIONED,), guarded=False, spends=False),
    Attend.OCCASION_BOUNDARY: _Rule(
        ACTIVE, (INJECT, PRESENT), MENTIONED, (MENTIONED,), spends=False
    ),
    Attend.OCCASION_TURN_END: _Rule(IDLE, (WAKE_SESSION,), GIVEN_TURN, (GIVEN_TURN, MENTIONED)),
    Attend.OCCASION_IDLE: _Rule(None, (WAKE_SESSION,), GIVEN_TURN, (GIVEN_TURN, MENTIONED)),
    Attend.OCCASION_OFFLINE: _Rule(None, (START_SESSION,), GIVEN_SESSION, (GIVEN_SESSION,)),
    Attend.OCCASION_WORKER: _Rule(IDLE, (WAKE_SESSION,), None, (GIVEN_TURN,)),
    Attend.OCCASION_WAIT: _Rule(ACTIVE, _ANY, None, (GIVEN_TURN,)),
}
_REPEATED = (Attend.OCCASION_IDLE, Attend.OCCASION_OFFLINE)
"""Occasions that wake from outside a session. If the agent does not answer, mail is due again."""
_READY_TO_WAKE = (Attend.OCCASION_IDLE, Attend.OCCASION_WORKER)
"""A caller that waits on one of these can wake the agent, which therefore counts as idle."""


class TurnService(Service):
    def __init__(
        self, context: NodeContext, agents: AgentService, mail: MailService, budget: Budget
    ) -> None:
        self._context = context
        self._presence = presence = agents.presence
        self._mail = mail
        self._queries = context.store.queries(PendingQueries)
        self.guard = guard = LoopGuard(context, agents.directory, budget)
        self.router = WakeRouter(context, presence, guard, mail)
        self._announced: dict[str, Announcements] = defaultdict(Announcements)
        self._stalled: set[str] = set()
        """Agents that get no turn until the store can be written again."""
        mail.tracer.why_no_turn = self._why_no_turn
        context.store.subscribe(MailChanges, self._on_mail_changes)
        context.store.subscribe(Changes, self._end_stalls)
        mail.read_watchers.append(self._on_read)
        mail.arrivals.watchers.append(self._on_arrivals)
        presence.watchers.append(self._signal)
        guard.watchers.append(self._signal)
        guard.resume_watchers.append(self._on_resumed)

    @serves(table.SET_STATE)
    async def set_state(self, agent: str, report: AgentState) -> AgentStatus:
        check_report(report)
        await self._apply_report(agent, report)
        return self._state_of(agent)

    @serves(table.ATTEND)
    async def attend(self, agent: str, call: Attend) -> Attention:
        if call.occasion not in _RULES:
            raise InvalidError("This node does not know that occasion. Upgrade it.")
        check_report(call.report)
        report, ends_turn = call.report, call.occasion == Attend.OCCASION_TURN_END
        continues = False
        try:
            await self._apply_report(agent, report, ends_turn)
            notice = await self._wait(agent, call)
            continues = notice["due"] and not call.peek
        finally:
            # The state is set last. If an agent whose turn continues were idle even for a moment,
            # another caller would start a second turn.
            if ends_turn and report.state:
                state, lease_ms = (ACTIVE, 0) if continues else (report.state, report.lease_ms)
                self._presence.report(agent, state, report.session_id, lease_ms)
        return {
            **notice,
            **self._state_of(agent),
            "decision": self.router.decision_for_poll(agent),
            "catching_up": self._mail.catch_up.warning(agent),
        }

    async def alerts(self, caller: str) -> list[str]:
        now = asyncio.get_running_loop().time()
        return [
            alert
            for agent, announced in sorted(self._announced.items())
            if caller in (OPERATOR, agent)
            for wakes in announced.wakes.values()
            if (alert := wakes.alert(agent, now))
        ]

    async def _wait(self, agent: str, call: Attend) -> DueMail:
        announced = self._announced[agent]
        if call.give_back:
            self._give_back(agent, call.occasion)
            call = Attend(report=call.report)
        now = asyncio.get_running_loop().time
        deadline = now() + min(call.wait_ms / 1000, limits.WAIT_S)
        with self._presence.waiting(agent) if call.occasion in _READY_TO_WAKE else nullcontext():
            while True:
                changed, checked_at = announced.changed, now()
                async with announced.lock:
                    notice = await self._check_mail(agent, call)
                if notice["due"] or notice["session_over"] or now() >= deadline:
                    return notice
                wakes = announced.wakes.get(call.occasion)
                times = (wakes.urgent_at, wakes.next_at) if wakes else ()
                check_at = min([deadline, *(each for each in times if each > checked_at)])
                await wait_at_most(check_at - now(), changed.wait())

    async def _apply_report(self, agent: str, report: AgentState, ends_turn: bool = False) -> None:
        announced = self._announced[agent]
        if announced.has_read and (ends_turn or report.state == IDLE):
            # The agent did read mail, so any that it left, such as a later page, is due again.
            announced.has_read = False
            announced.lower_marks({GIVEN_TURN: 0})
        if report.state:
            announced.note_answer()
        if report.state and not ends_turn:
            self._presence.report(agent, report.state, report.session_id, report.lease_ms)
        if report.begins:
            async with announced.lock:
                await self._mail.forget_shown(agent)
                # Resetting `GIVEN_SESSION` too would for ever restart a session that ignores mail.
                announced.lower_marks({MENTIONED: 0, GIVEN_TURN: 0})
                announced.had_turn = False
            announced.signal()

    async def _check_mail(self, agent: str, call: Attend) -> DueMail:
        guard, rule = self.guard, _RULES[call.occasion]
        count, senders = 0, []
        groups: list[MailGroup] = []
        if rule.decisions and self._mail.counts_of(agent).unread:
            await self._mail.shown.flush(agent)
            # A query can see a commit before `_on_arrivals` does. `through` leaves out that mail,
            # which would otherwise be announced twice.
            through = self._mail.counts_of(agent).high_watermark
            count, groups = await self._queries.unshown(agent, through, guard.max_depth(agent))
            if self._due(agent, call, groups):
                senders = await self._queries.newest_senders(agent)
        is_unanswered = self._announced[agent].is_turn_unanswered
        due = self._due(agent, call, groups)  # again, since the state can change during an await
        if due and not call.peek:
            self._claim(agent, call.occasion, max(group.newest for group in due))
        depth = limits.DEPTH if any(group.too_deep for group in groups) else 0
        return {
            "due": bool(due),
            "unshown_count": count,
            "unread_count": self._mail.counts_of(agent).unread,
            "senders": senders[:MAX_SENDERS],
            "urgent": not all(routed.debounced for routed in due.values()),
            "session_over": self._is_session_over(agent, call.report),
            "paused": guard.is_paused(agent),
            "held": None if due else guard.why_no_turn(agent, depth) or self._why_stalled(agent),
            "unanswered": is_unanswered,
        }

    def _due(self, agent: str, call: Attend, groups: list[MailGroup]) -> dict[MailGroup, Route]:
        rule, announced, presence = _RULES[call.occasion], self._announced[agent], self._presence
        is_delayed = self._mail.arrivals.is_delaying(agent)
        if rule.guarded and (is_delayed or not self.guard.allows(agent)):
            return {}
        if self._is_session_over(agent, call.report) or (call.continued and not announced.had_turn):
            return {}
        if rule.spends and self._why_stalled(agent):
            self._stalled.add(agent)
            return {}
        is_idle_wake = call.occasion == Attend.OCCASION_IDLE
        state_of = presence.reported_state if is_idle_wake else presence.state_of
        state = rule.state or state_of(agent)
        mark = announced.marks.get(rule.after_mark, 0) if rule.after_mark else 0
        urgent_only, wakes = call.urgent_only, announced.wakes.get(call.occasion)
        if wakes and wakes.was_delivered and call.occasion in _REPEATED:
            now = asyncio.get_running_loop().time()
            if wakes.is_repeat_due(now):
                mark = 0
            elif call.patient and now < wakes.urgent_at:
                return {}
            urgent_only |= call.patient and now < wakes.next_at
        routes = {
            group: route(state, POLICY_NAMES[group.policy], PRIORITY_NAMES[group.priority])
            for group in groups
            if group.newest > mark and not (group.too_deep and rule.guarded)
        }
        return {
            group: routed
            for group, routed in routes.items()
            if routed.decision in rule.decisions and not (urgent_only and routed.debounced)
        }

    def _claim(self, agent: str, occasion: int, number: int) -> None:
        rule, announced = _RULES[occasion], self._announced[agent]
        before = announced.marks_before[occasion] = {
            name: announced.marks.get(name, 0) for name in rule.advances
        }
        announced.marks.update({name: max(mark, number) for name, mark in before.items()})
        if GIVEN_TURN in rule.advances:
            announced.had_turn, announced.has_read, announced.is_turn_unanswered = True, False, True
        if rule.spends:
            self.guard.spend(agent)
        if occasion in _REPEATED:
            announced.note_wake(occasion)
        elif occasion == Attend.OCCASION_TURN_END:
            # A turn that continues may think for minutes before it has anything to report.
            announced.note_wake(occasion, alert_after_s=LEASE_S)

    def _give_back(self, agent: str, occasion: int) -> None:
        announced = self._announced[agent]
        if occasion in announced.marks_before:
            announced.lower_marks(announced.marks_before.pop(occasion))
            if wakes := announced.wakes.get(occasion):
                wakes.was_delivered = False
            if _RULES[occasion].spends:
                announced.is_turn_unanswered = False
                self.guard.refund(agent)
            announced.signal()

    def _why_stalled(self, agent: str) -> str | None:
        """Says why no turn starts, if a failing store cannot mark the agent's mail as shown.

        Such mail stays new, so it would otherwise start one turn after another.
        """
        if (failure := self._context.store.failure) and agent in self._mail.shown.failed:
            return f"No turn starts while this node cannot record what {agent} reads: {failure}"
        return None

    def _why_no_turn(self, agent: str, depth: int, number: int) -> str | None:
        """Explains, for a trace, why the message with this depth and number starts no turn."""
        if cause := self.guard.why_no_turn(agent, depth) or self._why_stalled(agent):
            return cause
        if self._presence.state_of(agent) == OFFLINE:
            return None  # `resume` would start nothing, and a new session gets the mail anyway
        announced = self._announced.get(agent)
        if announced and number <= announced.marks.get(GIVEN_TURN, 0):
            return (
                f"{agent} has had its turn for this mail, and has not read it yet. New mail or a"
                f" new session gives it another, and so does: meshnode resume --agent-id {agent}"
            )
        return None

    def _is_session_over(self, agent: str, report: AgentState) -> bool:
        presence, session = self._presence, report.session_id
        if report.state or not session:
            return False
        return presence.is_displaced(agent, session) or presence.reported_state(agent) == OFFLINE

    def _state_of(self, agent: str) -> AgentStatus:
        state, session = self._presence.state_of(agent), self._presence.sessions.get(agent)
        return {"agent_id": agent, "state": state, "session_id": session}

    def _on_arrivals(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if announced := self._announced.get(agent):
            if arrivals and announced.marks:  # mail that is unread again keeps its old number
                first = min(each.number for each in arrivals)
                announced.lower_marks(dict.fromkeys(announced.marks, first - 1))
            announced.signal()

    def _on_read(self, agent: str) -> None:
        if announced := self._announced.get(agent):
            announced.has_read = True
            announced.note_answer()

    def _on_mail_changes(self, changes: MailChanges) -> None:
        for agent, counts in changes.inboxes.items():
            if not counts.unread and (announced := self._announced.get(agent)):
                announced.wakes.clear()  # no answer is needed: the mail has expired or was acked

    def _end_stalls(self, _: Changes) -> None:
        while self._stalled and not self._context.store.failure:
            self._signal(self._stalled.pop())

    def _on_resumed(self, agent: str) -> None:
        if announced := self._announced.get(agent):
            announced.marks.clear()
            announced.note_answer()

    def _signal(self, agent: str) -> None:
        if announced := self._announced.get(agent):
            announced.signal()
