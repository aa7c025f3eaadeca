"""The JSON answers about this node, its peers and its store."""

from typing import Any

from typing_extensions import TypedDict

Status = dict[str, Any]
Peers = dict[str, Any]
Held = dict[str, Any]
ChangedPeer = dict[str, Any]
NewInvite = dict[str, Any]
Joined = dict[str, Any]
Inspected = dict[str, Any]


class Endpoints(TypedDict):
    """Where this node can be reached."""

    listen: str
    """The address at which it accepts peers, or "off"."""
    addresses: list[str]
    """Those that it tells its peers to dial."""
    hub: bool
    url: str | None
    """The URL of its HTTP door."""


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
