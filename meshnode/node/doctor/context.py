"""What the checks have learnt so far, which later checks depend on."""

from collections.abc import Iterable
from dataclasses import dataclass

from meshnode.client.health import Delivery
from meshnode.features.agents.tables import all_registrations
from meshnode.features.membership.queries import PeerAccess, read_peer_access
from meshnode.model.home import Home
from meshnode.model.names import fingerprint
from meshnode.node.doctor.findings import CheckSkippedError
from meshnode.record.sqlite.read_only import read_store
from meshnode.replication.writer import HAS_LEFT
from meshnode.runtime.context import Document


@dataclass(frozen=True, slots=True)
class Reports:
    """The node's reports: its status, its former peers, and the entries that it refuses."""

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
    def is_excluded(self) -> bool:
        """Whether this node was removed from the mesh, or revoked."""
        has_left = HAS_LEFT in self.status["alerts"]
        return has_left or self.status["role"] in ("removed", "revoked")


@dataclass(slots=True)
class CheckContext:
    home: Home
    has_home: bool = False
    has_key: bool = False
    has_trust: bool = False
    has_config: bool = False
    has_store: bool = False
    """The store exists and can be read, in this version's format or an older one."""
    running: bool = False
    gathered: Reports | None = None
    delivery: Delivery | None = None
    """What became of the test message that the `send` check sent."""

    def require_home(self) -> Home:
        if not self.has_home:
            raise CheckSkippedError("There is no home to look at.", "home")
        return self.home

    def reports(self, *, live: bool = False) -> Reports:
        """The reports of the running node or, unless `live`, from the store of a stopped one."""
        self.require_home()
        if self.gathered is None or (live and not self.running):
            raise CheckSkippedError("The node could not be asked.", "node")
        return self.gathered

    def own_agents(self) -> list[str]:
        """The agents with a current key here. Unlike the reports, it lists doctor's probe agent."""
        me = self.reports().status["fingerprint"]
        everyone = read_store(self.home.store, all_registrations)
        return [
            agent
            for agent, by_node in sorted(everyone.items())
            if any(fingerprint(node) == me and not each.revoked for node, each in by_node.items())
        ]

    def peer_access(self) -> PeerAccess:
        """What the peers last allowed this node, and whether something untrusted is dialling it."""
        self.reports()
        return read_peer_access(self.home.store)

    def restart_commands(self) -> tuple[str, str]:
        return self.home.command("down"), self.home.command("up")


def most_privileged(peers: Iterable[Document]) -> Document:
    """The best peer to run `peer allow` on: an admin's change applies to the whole mesh."""
    return min(peers, key=lambda peer: (peer["role"] != "root", peer["role"] != "admin"))


def unique_name(node: Document) -> str:
    """A name that works on any host, whatever the node is called there."""
    return f"{node['name'].partition('~')[0]}~{node['fingerprint'][:8]}"
