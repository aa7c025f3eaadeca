"""All the services of one node, built in order, for its doors to call."""

from collections.abc import Callable, Sequence

from meshnode.federation.dialler import Dialler
from meshnode.model.addresses import Address
from meshnode.model.routing import Budget
from meshnode.services.acking import Acking
from meshnode.services.agents import Agents
from meshnode.services.attention import Attention
from meshnode.services.catch_up import CatchUp
from meshnode.services.console_logins import ConsoleLogins
from meshnode.services.conversations import Conversations
from meshnode.services.directory import Directory
from meshnode.services.expiry import Expiry
from meshnode.services.finding import Finding
from meshnode.services.gate import WakeGate
from meshnode.services.grants import Grants
from meshnode.services.guard import Guard
from meshnode.services.housekeeping import Housekeeping
from meshnode.services.interests import Interests
from meshnode.services.invites import Invites
from meshnode.services.joining import Joining
from meshnode.services.links import Links
from meshnode.services.parts import Parts
from meshnode.services.peers import Peers
from meshnode.services.presence import Presence
from meshnode.services.reading import Reading
from meshnode.services.recalling import Recalling
from meshnode.services.relevance import Relevance
from meshnode.services.remembering import Remembering
from meshnode.services.reports import Reports
from meshnode.services.routing import Routing
from meshnode.services.sending import Sending
from meshnode.services.task_mail import TaskMail
from meshnode.services.task_memories import TaskMemories
from meshnode.services.tasks import TaskBook
from meshnode.services.tokens import Tokens
from meshnode.services.tracing import Tracing
from meshnode.services.upkeep import Upkeep
from meshnode.services.whereabouts import Whereabouts
from meshnode.trust.cards import Card
from meshnode.trust.certificates import Leaf


class Services:
    def __init__(
        self,
        parts: Parts,
        gate: WakeGate,
        leaf: Leaf,
        own_card: Callable[[Sequence[Address]], Card],
        budget: Budget,
    ) -> None:
        self.parts = parts
        self.own_card = own_card
        self.whereabouts = Whereabouts(parts)
        self.links = Links(parts)
        self.dialler = Dialler(parts.driver, leaf, self.whereabouts.addresses_of)
        self.catch_up = catch_up = CatchUp(parts.driver, parts.store)
        if parts.online:
            catch_up.start()

        self.presence = presence = Presence(parts)
        self.directory = directory = Directory(parts, presence)
        self.tokens = Tokens(parts, directory)
        self.console_logins = ConsoleLogins(parts, directory)
        self.agents = Agents(parts, directory, self.tokens)
        self.sending = Sending(parts, directory)
        self.acking = Acking(parts, directory)
        self.reading = Reading(parts, directory, self.acking, gate)
        self.conversations = Conversations(parts)
        self.guard = Guard(parts, directory, budget)
        self.routing = Routing(parts, directory, presence, self.guard, self.acking, gate)
        self.attention = Attention(parts, directory, presence, self.guard, self.acking, gate)
        self.recalling = Recalling(parts, directory)
        self.remembering = Remembering(parts, self.recalling)
        self.finding = Finding(parts, self.recalling)
        self.interests = Interests(parts, directory, self.recalling)
        self.relevance = Relevance(
            parts, self.interests, self.finding.index, self.sending, catch_up
        )
        self.task_book = book = TaskBook(parts)
        self.task_mail = TaskMail(parts, book, self.sending, self.acking)
        self.task_memories = TaskMemories(parts, book, self.remembering, self.recalling)
        self.expiry = Expiry(parts)
        self.housekeeping = Housekeeping(parts)
        self.tracing = Tracing(parts, directory)

        grants = Grants(parts)
        self.peers = Peers(parts, grants, self.whereabouts, self.dialler)
        self.invites = Invites(parts, grants, own_card)
        self.joining = Joining(parts, grants, own_card)
        self.upkeep = Upkeep(parts, grants)
        self.reports = Reports(parts, directory, self.links, self.whereabouts, self.dialler)
