"""Says when an agent should be told of mail, and sees to it that only one caller tells it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from meshnode.features.agents.queries import Directory
from meshnode.features.agents.service import LEASE_S, Presence, check_report
from meshnode.features.mail.acks import AckWriter
from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.features.mail.queries.pending import Kind, newest_senders, unshown
from meshnode.features.turns import unanswered
from meshnode.features.turns.loop_guard import LoopGuard
from meshnode.features.turns.unanswered import UnansweredWakes
from meshnode.model import limits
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
    Route,
    route,
)
from meshnode.record.changes import Changes
from meshnode.runtime.context import Document, NodeContext
from meshnode.wire.v1.api_pb2 import AgentState, Attend

SENDERS = 8

_MENTIONED, _TURNED, _STARTED = "mentioned", "turned", "started"


class _Rule(NamedTuple):
    state: str | None
    """What the occasion implies. None: the agent's state as it is."""
    decisions: tuple[str, ...]
    """Mail with one of these is due,"""
    once: str | None = None
    """unless it is behind this mark."""
    advances: tuple[str, ...] = ()
    guarded: bool = True
    spends: bool = True


_ANY = (INJECT, PRESENT, QUEUE)
_RULES: dict[int, _Rule] = {
    Attend.OCCASION_UNSPECIFIED: _Rule(None, ()),
    Attend.OCCASION_PROMPT: _Rule(ACTIVE, _ANY, None, (_MENTIONED,), guarded=False, spends=False),
    Attend.OCCASION_BOUNDARY: _Rule(
        ACTIVE, (INJECT, PRESENT), _MENTIONED, (_MENTIONED,), spends=False
    ),
    Attend.OCCASION_TURN_END: _Rule(IDLE, (WAKE_SESSION,), _TURNED, (_TURNED, _MENTIONED)),
    Attend.OCCASION_IDLE: _Rule(None, (WAKE_SESSION,), _TURNED, (_TURNED, _MENTIONED)),
    Attend.OCCASION_OFFLINE: _Rule(None, (START_SESSION,), _STARTED, (_STARTED,)),
    Attend.OCCASION_WORKER: _Rule(IDLE, (WAKE_SESSION,), None, (_TURNED,)),
    Attend.OCCASION_WAIT: _Rule(ACTIVE, _ANY, None, (_TURNED,)),
}
_REPEATED = (Attend.OCCASION_IDLE, Attend.OCCASION_OFFLINE)
"""These wake from outside a session. If the agent does not answer, its mail is due again."""
_ON_ITS_BEHALF = (Attend.OCCASION_IDLE, Attend.OCCASION_WORKER)


@dataclass(slots=True)
class _Told:
    """How far one agent has been told of its inbox, in message numbers."""

    marks: dict[str, int] = field(default_factory=dict)
    before: dict[int, dict[str, int]] = field(default_factory=dict)
    """For each occasion, what its last claim replaced."""
    has_turned: bool = False
    """In this session."""
    has_read: bool = False
    """Since its last turn was claimed."""
    unanswered: bool = False
    wakes: dict[int, UnansweredWakes] = field(default_factory=dict)
    """By occasion, since the agent last read or reported a state."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    bell: asyncio.Event = field(default_factory=asyncio.Event)

    def lower(self, to: dict[str, int]) -> None:
        self.marks = {name: min(mark, to.get(name, mark)) for name, mark in self.marks.items()}

    def note_answer(self) -> None:
        self.unanswered = False
        if self.wakes:
            self.wakes.clear()
            self.ring()

    def ring(self) -> None:
        self.bell.set()
        self.bell = asyncio.Event()


class Attention:
    def __init__(
        self,
        context: NodeContext,
        directory: Directory,
        presence: Presence,
        guard: LoopGuard,
        acking: AckWriter,
        gate: ArrivalFeed,
    ) -> None:
        self._context = context
        self._directory = directory
        self._presence = presence
        self._guard = guard
        self._acking = acking
        self._gate = gate
        self._told: dict[str, _Told] = defaultdict(_Told)
        self._stalled: set[str] = set()
        """Agents that wait for the store to be written again."""
        context.store.no_turn = self._no_turn
        context.store.watchers.append(self._on_commit)
        acking.watchers.append(self._on_read)
        gate.watchers.append(self._on_arrivals)
        presence.watchers.append(self._ring)
        guard.watchers.append(self._ring)
        guard.resumptions.append(self._on_resumed)

    async def report(self, agent: str, report: AgentState) -> Document:
        check_report(report)
        await self._take(agent, report)
        return self._standing(agent)

    async def attend(self, agent: str, call: Attend) -> Document:
        if call.occasion not in _RULES:
            raise InvalidError("This node does not know that occasion. Upgrade it.")
        check_report(call.report)
        report, ends_turn = call.report, call.occasion == Attend.OCCASION_TURN_END
        goes_on = False
        try:
            await self._take(agent, report, ends_turn)
            notice = await self._wait(agent, call)
            goes_on = notice["due"] and not call.peek
        finally:
            # Only now: a turn that goes on must not pass through idle, where another would start.
            if ends_turn and report.state:
                state, lease_ms = (ACTIVE, 0) if goes_on else (report.state, report.lease_ms)
                self._presence.report(agent, state, report.session_id, lease_ms)
        return {**notice, **self._standing(agent)}

    def alerts(self, caller: str) -> Iterator[str]:
        """The operator, whose name is empty, hears of every agent."""
        now = asyncio.get_running_loop().time()
        for agent, told in sorted(self._told.items()):
            for wakes in told.wakes.values() if caller in ("", agent) else ():
                if alert := wakes.alert(agent, now):
                    yield alert

    async def _wait(self, agent: str, call: Attend) -> Document:
        told = self._told[agent]
        if call.give_back:
            self._give_back(agent, call.occasion)
            call = Attend(report=call.report)
        now = asyncio.get_running_loop().time
        deadline = now() + min(call.wait_ms / 1000, limits.WAIT_S)
        with self._presence.waiting(agent) if call.occasion in _ON_ITS_BEHALF else nullcontext():
            while True:
                bell, looked_at = told.bell, now()
                async with told.lock:
                    notice = await self._look(agent, call)
                if notice["due"] or notice["session_over"] or now() >= deadline:
                    return notice
                wakes = told.wakes.get(call.occasion)
                times = (wakes.urgent_at, wakes.next_at) if wakes else ()
                look_at = min([deadline, *(each for each in times if each > looked_at)])
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(look_at):
                        await bell.wait()

    async def _take(self, agent: str, report: AgentState, ends_turn: bool = False) -> None:
        told = self._told[agent]
        if told.has_read and (ends_turn or report.state == IDLE):
            # It did not ignore its mail, so what it has not got to, past a page say, is due again.
            told.has_read = False
            told.lower({_TURNED: 0})
        if report.state:
            told.note_answer()
        if report.state and not ends_turn:
            self._presence.report(agent, report.state, report.session_id, report.lease_ms)
        if report.begins:
            async with told.lock:
                await self._acking.forget_shown(agent)
                # Not `_STARTED`: a session that ignores its mail must not be started for ever.
                told.lower({_MENTIONED: 0, _TURNED: 0})
                told.has_turned = False
            told.ring()

    async def _look(self, agent: str, call: Attend) -> Document:
        fetch, guard, rule = self._context.store.fetch, self._guard, _RULES[call.occasion]
        count, senders = 0, []
        kinds: list[Kind] = []
        if rule.decisions and self._directory.counts_of(agent).unread:
            await self._acking.settled(agent)
            # A reader can see a commit before the gate has, and its mail would be told twice.
            through = self._directory.counts_of(agent).high_watermark
            count, kinds = await unshown(fetch, agent, through, guard.deepest(agent))
            if self._due(agent, call, kinds):
                senders = await newest_senders(fetch, agent)
        is_unanswered = self._told[agent].unanswered
        due = self._due(agent, call, kinds)  # after the last wait, so that it still holds
        if due and not call.peek:
            self._claim(agent, call.occasion, max(kind.newest for kind in due))
        depth = limits.DEPTH if any(kind.too_deep for kind in kinds) else 0
        return {
            "due": bool(due),
            "unshown_count": count,
            "unread_count": self._directory.counts_of(agent).unread,
            "senders": senders[:SENDERS],
            "urgent": not all(routed.debounced for routed in due.values()),
            "session_over": self._is_over(agent, call.report),
            "paused": guard.is_paused(agent),
            "held": None if due else guard.no_turn(agent, depth) or self._stall(agent),
            "unanswered": is_unanswered,
        }

    def _due(self, agent: str, call: Attend, kinds: list[Kind]) -> dict[Kind, Route]:
        rule, told, presence = _RULES[call.occasion], self._told[agent], self._presence
        if rule.guarded and (self._gate.holds(agent) or not self._guard.allows(agent)):
            return {}
        if self._is_over(agent, call.report) or (call.continued and not told.has_turned):
            return {}
        if rule.spends and self._stall(agent):
            self._stalled.add(agent)
            return {}
        outside = call.occasion == Attend.OCCASION_IDLE
        state = rule.state or (presence.reported_state if outside else presence.state_of)(agent)
        mark = told.marks.get(rule.once, 0) if rule.once else 0
        urgent_only, wakes = call.urgent_only, told.wakes.get(call.occasion)
        if wakes and wakes.was_delivered and call.occasion in _REPEATED:
            now = asyncio.get_running_loop().time()
            if wakes.is_repeat_due(now):
                mark = 0
            elif call.patient and now < wakes.urgent_at:
                return {}
            urgent_only |= call.patient and now < wakes.next_at
        routes = {
            kind: route(state, POLICY_NAMES[kind.policy], PRIORITY_NAMES[kind.priority])
            for kind in kinds
            if kind.newest > mark and not (kind.too_deep and rule.guarded)
        }
        return {
            kind: routed
            for kind, routed in routes.items()
            if routed.decision in rule.decisions and not (urgent_only and routed.debounced)
        }

    def _claim(self, agent: str, occasion: int, number: int) -> None:
        rule, told = _RULES[occasion], self._told[agent]
        before = told.before[occasion] = {name: told.marks.get(name, 0) for name in rule.advances}
        told.marks.update({name: max(mark, number) for name, mark in before.items()})
        if _TURNED in rule.advances:
            told.has_turned, told.has_read, told.unanswered = True, False, True
        if rule.spends:
            self._guard.spend(agent)
        if occasion in (*_REPEATED, Attend.OCCASION_TURN_END):
            now = asyncio.get_running_loop().time()
            # A turn that goes on may think for minutes before it has anything to report.
            alert_at = now + (unanswered.ALERT_S if occasion in _REPEATED else LEASE_S)
            wakes = told.wakes.setdefault(occasion, UnansweredWakes(now, now, alert_at))
            wakes.count, wakes.last_at, wakes.was_delivered = wakes.count + 1, now, True

    def _give_back(self, agent: str, occasion: int) -> None:
        told = self._told[agent]
        if occasion in told.before:
            told.lower(told.before.pop(occasion))
            if wakes := told.wakes.get(occasion):
                wakes.was_delivered = False
            if _RULES[occasion].spends:
                told.unanswered = False
                self._guard.refund(agent)
            told.ring()

    def _stall(self, agent: str) -> str | None:
        """Mail that cannot be marked as shown would start one turn after another."""
        if (failure := self._context.store.failure) and self._acking.has_lost_shown(agent):
            return f"No turn starts while this node cannot record what {agent} reads: {failure}"
        return None

    def _no_turn(self, agent: str, depth: int, number: int) -> str | None:
        if cause := self._guard.no_turn(agent, depth) or self._stall(agent):
            return cause
        if self._presence.state_of(agent) == OFFLINE:
            return None  # `resume` would start nothing, and a new session gets the mail anyway
        if (told := self._told.get(agent)) and number <= told.marks.get(_TURNED, 0):
            return (
                f"{agent} has had its turn for this mail, and has not read it yet. New mail or a"
                f" new session gives it another, and so does: meshnode resume --agent-id {agent}"
            )
        return None

    def _is_over(self, agent: str, report: AgentState) -> bool:
        presence, session = self._presence, report.session_id
        if report.state or not session:
            return False
        return presence.is_displaced(agent, session) or presence.reported_state(agent) == OFFLINE

    def _standing(self, agent: str) -> Document:
        state, session = self._presence.state_of(agent), self._presence.session_of(agent)
        return {"agent_id": agent, "state": state, "session_id": session}

    def _on_arrivals(self, agent: str, arrivals: Sequence[Arrival]) -> None:
        if told := self._told.get(agent):
            if arrivals and told.marks:  # mail that is unread again keeps its old number
                told.lower(dict.fromkeys(told.marks, min(each.number for each in arrivals) - 1))
            told.ring()

    def _on_read(self, agent: str) -> None:
        if told := self._told.get(agent):
            told.has_read = True
            told.note_answer()

    def _on_commit(self, changes: Changes) -> None:
        for agent, counts in changes.inboxes.items():
            if not counts.unread and (told := self._told.get(agent)):
                told.wakes.clear()  # its mail has expired, or was acked on another host
        while self._stalled and not self._context.store.failure:
            self._ring(self._stalled.pop())

    def _on_resumed(self, agent: str) -> None:
        if told := self._told.get(agent):
            told.marks.clear()
            told.note_answer()

    def _ring(self, agent: str) -> None:
        if told := self._told.get(agent):
            told.ring()
