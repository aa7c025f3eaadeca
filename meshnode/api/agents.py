"""The JSON answers about agents, their API keys and the console's logins."""

from typing import Any

from typing_extensions import TypedDict


class KnownAgent(TypedDict):
    agent_id: str
    agent_type: str
    nodes: list[str]
    state: str
    session_id: str | None
    namespaces: list[str]
    key_revoked: bool


class Agents(TypedDict):
    agents: list[KnownAgent]


class ChangedAgent(TypedDict):
    agent_id: str
    agent_type: str
    namespaces: list[str]
    node: str
    key: str | None
    changed: bool
    warnings: list[str]


NewApiKey = dict[str, Any]
ApiKeys = dict[str, Any]
RevokedApiKey = dict[str, Any]
ConsoleLink = dict[str, Any]
