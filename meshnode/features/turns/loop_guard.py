"""The loop guard, which keeps agents from waking each other without end.

Mail starts no turn for an agent that is paused or has used its budget of turns, or in a
conversation with too many replies in a row. The agent can still read that mail.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from meshnode.api import table
from meshnode.api.mail import Paused, Pauses
from meshnode.api.operation import OPERATOR, serves
from meshnode.features.agents.kinds import Registrations
from meshnode.features.agents.queries import Directory
from meshnode.features.mail.kinds import MailNotes
from meshnode.features.mail.queries.pending import PendingQueries
from meshnode.federation.driver import Timer
from meshnode.model import limits
from meshnode.model.concurrency import call_each
from meshnode.model.errors import NotFoundError, excerpt
from meshnode.model.globs import matches_agent
from meshnode.model.names import check_agent_id
from meshnode.model.routing import Budget
from meshnode.model.text import counted
from meshnode.model.times import rough_duration
from meshnode.record.sqlite.reserve import Need
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.wire.v1.api_pb2 import Pause

HOST = ""
"""The name under which a pause of the whole host is stored."""


class LoopGuard(Service):
    def __init__(self, context: NodeContext, directory: Directory, budget: Budget) -> None:
        self._context = context
        self._directory = directory
        self._budget = budget
        self._queries = context.store.queries(PendingQueries)
        self._paused = self._queries.paused()
        self._turns: dict[str, deque[float]] = {}
        """When each agent's last turns began."""
        self.watchers: list[Callable[[str], None]] = []
        """Called with an agent whose turns the guard may have stopped blocking."""
        self.resume_watchers: list[Callable[[str], None]] = []
        """Called before `watchers`, if the cause is `meshnode resume`."""
        self._refills: dict[str, Timer] = {}
        """For each agent that has used its budget, the timer for its next free turn."""

    def is_paused(self, agent: str) -> bool:
        return agent in self._paused or HOST in self._paused

    def allows(self, agent: str, depth: int = 0) -> bool:
        if depth and depth > self.max_depth(agent):
            return False
        return not (self.is_paused(agent) or self._until_refill_s(agent))

    def max_depth(self, agent: str) -> int:
        return limits.DEPTH if matches_agent(self._budget.exempt, agent) else self._budget.depth

    def why_no_turn(self, agent: str, depth: int = 0) -> str | None:
        """Returns the cause and the remedy if the guard allows no turn."""
        if HOST in self._paused:
            return "This host is paused, so mail starts no turns. To go on: meshnode resume --host"
        remedy = f"meshnode resume --agent-id {agent}"
        if agent in self._paused:
            return f"{agent} is paused, so mail starts no turns for it. To go on: {remedy}"
        if depth > self.max_depth(agent):
            return (
                f"The loop guard starts no turn for {agent} in a conversation past its budget of"
                f" {counted(self._budget.depth, 'reply', 'replies')} in a row. If it is no loop,"
                f" raise guard.depth in config.toml, or run: {remedy}"
            )
        if left_s := self._until_refill_s(agent):
            return (
                f"The loop guard starts no turn for {agent}, which has used its budget of"
                f" {counted(self._budget.turns, 'turn')} in"
                f" {rough_duration(self._budget.window_s)}. The next is free in"
                f" {rough_duration(left_s)}. If it is no loop, raise guard.turns in"
                f" config.toml, or run: {remedy}"
            )
        return None

    def spend(self, agent: str) -> None:
        if matches_agent(self._budget.exempt, agent):
            return
        clock = self._context.driver.clock
        self._turns.setdefault(agent, deque(maxlen=self._budget.turns)).append(clock.monotonic())
        if left_s := self._until_refill_s(agent):
            if earlier := self._refills.get(agent):  # otherwise timers pile up after refunds
                earlier.cancel()
            on_refill = partial(call_each, self.watchers, agent)
            self._refills[agent] = clock.call_later(left_s + 0.01, on_refill)

    def refund(self, agent: str) -> None:
        if turns := self._turns.get(agent):
            turns.pop()

    @serves(table.PAUSE)
    async def pause_or_resume(self, caller: str, call: Pause) -> Paused:
        store, name = self._context.store, call.agent_id
        if name and not self._directory.local(check_agent_id(name)):
            raise NotFoundError(
                self._directory.lives_elsewhere(name)
                or f"{name} is not registered on this node. A pause holds on one host: see"
                " `meshnode agents list`, and run this on the agent's own."
            )
        if call.resume:
            named = [name] if name else store.cache(Registrations)
            agents = list(filter(self._directory.local, named))
            depth = self._budget.depth
            await store.run(
                lambda ledger: ledger.tables(MailNotes).resume(name, agents, depth), Need.CONTROL
            )
            self._paused.discard(name)
            for agent in agents:
                self._turns.pop(agent, None)
                call_each(self.resume_watchers, agent)
                call_each(self.watchers, agent)
        else:
            await store.run(lambda ledger: ledger.tables(MailNotes).pause(name), Need.CONTROL)
            self._paused.add(name)
        return {"agent_id": name or None, "paused": self.is_paused(name), **self.pauses()}

    async def alerts(self, caller: str) -> list[str]:
        """An agent is not told of the conversations and failures of others."""
        stopped = sorted({*self._paused, *filter(self._until_refill_s, self._turns)})
        alerts = list(dict.fromkeys(filter(None, map(self.why_no_turn, stopped))))
        for deep in await self._queries.too_deep(self._budget.depth):
            if caller not in (OPERATOR, deep.agent):
                continue
            if self._directory.key_of(deep.agent) and self.max_depth(deep.agent) < limits.DEPTH:
                cause = self.why_no_turn(deep.agent, limits.DEPTH)
                alerts.append(
                    f"{deep.agent} has {counted(deep.messages, 'message')} waiting, the newest in"
                    f" conversation {excerpt(deep.detail)}. {cause}"
                )
        for failed in await self._queries.failed():
            if caller not in (OPERATOR, failed.agent):
                continue
            alerts.append(
                f"{failed.agent} could not handle {counted(failed.messages, 'message')}, now"
                f" deferred. The newest is {failed.newest_id.hex()}: {failed.detail.rstrip('.')}."
                " Fix the worker and start `meshnode run` again, or ack the mail."
            )
        return alerts

    def pauses(self) -> Pauses:
        return {"host_paused": HOST in self._paused, "paused_agents": sorted(self._paused - {HOST})}

    def _until_refill_s(self, agent: str) -> float:
        turns = self._turns.get(agent)
        if not turns or len(turns) < self._budget.turns:
            return 0.0
        return max(turns[0] + self._budget.window_s - self._context.driver.clock.monotonic(), 0.0)
