"""What the checks have learnt so far, for those that come after them."""

from collections.abc import Iterable
from dataclasses import dataclass

from meshnode.client.health import Delivery
from meshnode.features.agents.tables import AgentView
from meshnode.features.membership.queries import Reception, read_reception
from meshnode.model.home import Home
from meshnode.model.names import NodeKey, fingerprint
from meshnode.node.doctor.findings import UncheckedError
from meshnode.record.copies import read_store
from meshnode.replication.writer import HAS_LEFT
from meshnode.runtime.context import Document


@dataclass(frozen=True, slots=True)
class Reports:
    status: Document
    former: list[Document]
    held: Document

    @property
    def peers(self) -> list[Document]:
        return list(self.status["peers"])

    @property
    def linked(self) -> list[Document]:
        return [peer for peer in self.peers if peer["connected"]]

    @property
    def is_shut_out(self) -> bool:
        has_left = HAS_LEFT in self.status["alerts"]
        return has_left or self.status["role"] in ("removed", "revoked")


@dataclass(slots=True)
class Case:
    home: Home
    has_home: bool = False
    has_key: bool = False
    has_trust: bool = False
    has_config: bool = False
    has_store: bool = False
    """It is there and sound enough to be read, in this version's format or an older one."""
    running: bool = False
    known: Reports | None = None
    delivery: Delivery | None = None
    """Of the probe's message."""

    def need_home(self) -> Home:
        if not self.has_home:
            raise UncheckedError("There is no home to look at.", "home")
        return self.home

    def reports(self) -> Reports:
        """Of the running node, or from the store of a stopped one."""
        self.need_home()
        if self.known is None:
            raise _no_answer()
        return self.known

    def live(self) -> Reports:
        reports = self.reports()
        if not self.running:
            raise _no_answer()
        return reports

    def own_agents(self) -> list[str]:
        """Those with a key in force here. The store has the probe too, which no report lists."""
        me = self.reports().status["fingerprint"]
        everyone = read_store(self.home.store, lambda db: AgentView(db, NodeKey(b"")).everyone())
        return [
            agent
            for agent, by_node in sorted(everyone.items())
            if any(fingerprint(node) == me and not each.revoked for node, each in by_node.items())
        ]

    def reception(self) -> Reception:
        self.reports()
        return read_reception(self.home.store)

    def restart(self) -> tuple[str, str]:
        return self.home.command("down"), self.home.command("up")


def _no_answer() -> UncheckedError:
    return UncheckedError("The node could not be asked.", "node")


def highest(peers: Iterable[Document]) -> Document:
    """Where to run a `peer allow`: on an admin it changes an invited member for the whole mesh."""
    return min(peers, key=lambda peer: (peer["role"] != "root", peer["role"] != "admin"))


def unmistakable(node: Document) -> str:
    """A name that works on any host, whatever the node is called there."""
    return f"{node['name'].partition('~')[0]}~{node['fingerprint'][:8]}"
