"""Names of nodes, logs, agents and namespaces."""

import hashlib
import re
from functools import lru_cache
from typing import NewType

from meshnode.model.errors import InvalidError, excerpt

NodeKey = NewType("NodeKey", bytes)
"""A node's Ed25519 public key, which is its identity."""

LogName = NewType("LogName", bytes)
"""The key of the log's origin, which is the node that writes it, then a random id."""

KEY_BYTES = 32
LOG_ID_BYTES = 16
LOG_NAME_BYTES = KEY_BYTES + LOG_ID_BYTES

INBOX_PREFIX = "_inbox/"
AGENTS_NAMESPACE = "_agents"
MESH_NAMESPACE = "_mesh"
PROBE_TYPE = "doctor"
"""The type of the probe agent, which `meshnode doctor` acts as. Listings leave it out."""

_AGENT_ID = re.compile(r"(?!/)(?!.*\.\.)[A-Za-z0-9_:@./-]{1,128}")
_NODE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def origin_of(log: LogName) -> NodeKey:
    return NodeKey(log[:KEY_BYTES])


def fingerprint(key: bytes) -> str:
    """A short hash of a key, for people to compare."""
    return hashlib.sha256(key).hexdigest()[:32]


def inbox_of(agent_id: str) -> str:
    return INBOX_PREFIX + agent_id


def owner_of(namespace: str) -> str | None:
    """The agent whose inbox this is, or None for any other namespace."""
    return namespace[len(INBOX_PREFIX) :] if namespace.startswith(INBOX_PREFIX) else None


def is_agent_id(text: str) -> bool:
    return len(text) <= 128 and _AGENT_ID.fullmatch(text) is not None


@lru_cache(maxsize=1024)
def check_agent_id(text: str) -> str:
    if not is_agent_id(text):
        raise InvalidError(
            f"{excerpt(text)} is not an agent id. Use 1 to 128 letters, digits or _ : @ . / -,"
            " with no '..' and no leading '/', such as ai:alice."
        )
    return text


def check_node_name(text: str) -> str:
    if not _NODE_NAME.fullmatch(text):
        raise InvalidError(
            f"{excerpt(text)} is not a node name. Use 1 to 63 letters, digits or _ . -,"
            " starting with a letter or digit, such as node-a."
        )
    return text


def plain_probe_id(node_fingerprint: str) -> str:
    return f"doctor:{node_fingerprint[:8]}"


def is_probe(agent: str, node_fingerprint: str) -> bool:
    """Whether the agent is the node's probe. Its id may have a prefix or suffix, to fit a scope."""
    return plain_probe_id(node_fingerprint) in agent
