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
HubStatus = dict[str, Any]
Discovered = dict[str, Any]


class QuorumSet(TypedDict):
    quorum: int
    warnings: list[str]
