"""The JSON answers about agents, their API keys and the console's logins."""

from typing import Literal

from typing_extensions import TypedDict

from meshnode.api.fields import Time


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


class ListedApiKey(TypedDict):
    id: str
    agent_id: str | None
    """None for an operator's key."""
    operator: bool
    created_at: Time


class ApiKeyList(TypedDict):
    tokens: list[ListedApiKey]


class NewApiKey(ListedApiKey):
    token: str
    """The secret. The node stores only its hash, so the secret is shown only this once."""


class RevokedApiKey(ListedApiKey):
    revoked: Literal[True]


class ConsoleLink(TypedDict):
    url: str
    agent_id: str | None
    expires_in_s: int
