"""The list of features. To add one, add a line that builds its service.

A service gets the services that it uses as arguments, so it can use only those above it. It
declares its own operations, commit subscriptions, chores and alerts: see `runtime/service.py`.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from meshnode.features.agents.service import AgentService
from meshnode.features.interests.service import InterestService
from meshnode.features.mail.service import MailService
from meshnode.features.maintenance.service import MaintenanceService
from meshnode.features.membership.service import MembershipService
from meshnode.features.memory.service import MemoryService
from meshnode.features.status.service import StatusService
from meshnode.features.tasks.service import TaskService
from meshnode.features.turns.service import TurnService
from meshnode.model.addresses import Address
from meshnode.model.routing import Budget
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.trust.cards import Card
from meshnode.trust.certificates import Leaf

S = TypeVar("S", bound=Service)


class Settings(Protocol):
    """The parts of the node's configuration that features need."""

    @property
    def budget(self) -> Budget: ...
    @property
    def recall_model(self) -> str | None: ...
    @property
    def retention(self) -> float | None: ...


class Services:
    def __init__(
        self,
        context: NodeContext,
        leaf: Leaf,
        own_card: Callable[[Sequence[Address]], Card],
        settings: Settings,
    ) -> None:
        self.context = context
        self.all: list[Service] = []
        self.membership = self.add(MembershipService(context, leaf, own_card))
        self.agents = self.add(AgentService(context))
        directory = self.agents.directory
        self.mail = self.add(MailService(context, directory))
        self.all += (self.mail.sender, self.mail.tracer, self.mail.expiry)
        self.turns = TurnService(context, self.agents, self.mail, settings.budget)
        self.all += (self.turns.guard, self.turns)
        self.memory = self.add(MemoryService(context, directory, settings.recall_model))
        index = self.memory.search.index
        self.interests = self.add(InterestService(context, directory, index, self.mail))
        self.tasks = self.add(TaskService(context, self.agents, self.mail, self.memory))
        self.maintenance = self.add(MaintenanceService(context, settings.retention))
        self.status = self.add(
            StatusService(context, directory, self.membership, self.turns, self.all)
        )

    def add(self, service: S) -> S:
        """The node will serve its operations, run its chores, show its alerts and stop it."""
        self.all += [service, *service.parts]
        return service
