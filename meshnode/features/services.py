"""All the services of one node, built in order, for its doors to call."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from meshnode.features.agents.service import AgentService
from meshnode.features.interests.matcher import InterestMatcher
from meshnode.features.interests.service import InterestService
from meshnode.features.mail.acks import AckWriter
from meshnode.features.mail.arrivals import ArrivalFeed
from meshnode.features.mail.catch_up import CatchUp
from meshnode.features.mail.conversations import Conversations
from meshnode.features.mail.expiry import Expiry
from meshnode.features.mail.sender import MailSender
from meshnode.features.mail.service import InboxReader
from meshnode.features.mail.trace import MessageTracer
from meshnode.features.maintenance.service import MaintenanceService
from meshnode.features.membership.service import MembershipService
from meshnode.features.memory.reader import MemoryReadService
from meshnode.features.memory.search import MemorySearch
from meshnode.features.memory.service import MemoryWriter
from meshnode.features.status.service import StatusService
from meshnode.features.tasks.mail_tasks import TaskMail
from meshnode.features.tasks.memory_tasks import TaskMemories
from meshnode.features.tasks.service import TaskService
from meshnode.features.turns.loop_guard import LoopGuard
from meshnode.features.turns.routing import WakeRouter
from meshnode.features.turns.service import Attention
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
        gate: ArrivalFeed,
        leaf: Leaf,
        own_card: Callable[[Sequence[Address]], Card],
        settings: Settings,
    ) -> None:
        self.context = context
        self.all: list[Service] = []
        self.own_card = own_card
        self.membership = MembershipService(context, leaf, own_card)
        self.catch_up = catch_up = CatchUp(context.driver, context.store)
        if context.online:
            catch_up.start()

        self.agents = AgentService(context)
        directory, presence = self.agents.directory, self.agents.presence
        self.sending = MailSender(context, directory)
        self.acking = AckWriter(context, directory)
        self.reading = InboxReader(context, directory, self.acking, gate)
        self.conversations = Conversations(context)
        self.guard = LoopGuard(context, directory, settings.budget)
        self.routing = WakeRouter(context, directory, presence, self.guard, self.acking, gate)
        self.attention = Attention(context, directory, presence, self.guard, self.acking, gate)
        self.recalling = MemoryReadService(context, directory)
        self.remembering = MemoryWriter(context, self.recalling)
        self.finding = MemorySearch(context, self.recalling)
        self.interests = InterestService(context, directory, self.recalling)
        self.relevance = InterestMatcher(
            context, self.interests, self.finding.index, self.sending, catch_up
        )
        self.task_book = book = TaskService(context)
        self.task_mail = TaskMail(context, book, self.sending, self.acking)
        self.task_memories = TaskMemories(context, book, self.remembering, self.recalling)
        self.expiry = Expiry(context)
        self.maintenance = MaintenanceService(context)
        self.tracing = MessageTracer(context, directory)
        self.status = StatusService(context, directory, self.membership)

    def add(self, service: S) -> S:
        """From here on the node runs the service's chores, shows its alerts and stops it."""
        self.all.append(service)
        return service
