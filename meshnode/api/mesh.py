"""The JSON answers about this node, its peers and its store."""

from collections.abc import Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from meshnode.api.fields import Time
from meshnode.api.mail import Pauses


class NamedNode(TypedDict):
    name: str
    fingerprint: str
    role: str
    """The node's role, or else that it was removed or revoked."""


class ScopeLists(TypedDict):
    senders: Sequence[str]
    namespaces: Sequence[str]
    mail_to: Sequence[str]
    read: Sequence[str]


class Peer(NamedNode, ScopeLists):
    version: str | None
    connected: bool
    via: str | None
    """The node that relays for this peer, if there is no direct link to the peer."""
    problem: str | None
    lag: int | None
    round_trip_ms: float | None
    clock_offset_ms: float | None
    last_seen: Time | None
    addresses: list[str]
    trusted_by: str
    ephemeral_s: int


class FormerPeer(NamedNode):
    handover_until: Time | None


class Peers(TypedDict):
    peers: list[Peer]
    former: list[FormerPeer]


class ChangedPeer(NamedNode):
    """The four lists that make up its scope are left out if the peer was removed or revoked."""

    senders: NotRequired[Sequence[str]]
    namespaces: NotRequired[Sequence[str]]
    mail_to: NotRequired[Sequence[str]]
    read: NotRequired[Sequence[str]]
    warnings: list[str]
    mesh_wide: bool
    connected: NotRequired[bool]


class NewInvite(ScopeLists):
    token: str
    addresses: list[str]
    expires_at: Time
    uses: int
    role: str
    ephemeral_s: int
    warnings: list[str]


class Joined(ScopeLists):
    name: str
    inviter: str
    role: str
    running: bool
    advice: list[str]
    warnings: list[str]


class HeldEntry(TypedDict):
    id: str
    kind: str
    origin: str
    sender: str
    namespace: str
    reason: str | None


class Held(TypedDict):
    held: list[HeldEntry]
    count: int
    """How many entries are held (stored, but refused by a rule). `held` lists at most a page."""


class Inspected(TypedDict):
    pass


class Endpoints(TypedDict):
    listen: str
    """The address at which this node accepts peers, or "off"."""
    addresses: list[str]
    """The addresses that it tells its peers to dial."""
    hub: bool
    url: str | None
    """The URL of its HTTP door."""


class Status(NamedNode, Endpoints, Pauses):
    version: str
    pid: int
    cpu_s: float
    quorum: int
    peers: list[Peer]
    held: int
    unreplicated: int
    to_catch_up: int
    bytes_sent: int
    bytes_received: int
    alerts: list[str]


class HubStatus(TypedDict, total=False):
    """A node whose hub is off gives only `enabled`."""

    enabled: bool
    hub_id: str
    socket: str
    modes: dict[str, str | int]
    limits: dict[str, float]
    counters: dict[str, int]


class DiscoveredNode(TypedDict):
    name: str
    fingerprint: str
    addresses: list[str]
    enrolled: bool


class Discovered(TypedDict):
    nodes: list[DiscoveredNode]


class QuorumSet(TypedDict):
    quorum: int
    warnings: list[str]
