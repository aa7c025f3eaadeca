"""The console's one-time codes and its sessions. They are lost when the node stops."""

import hashlib
import secrets
from dataclasses import dataclass

from meshnode.api import table
from meshnode.api.agents import ConsoleLink
from meshnode.api.operation import serves
from meshnode.features.agents.queries import Directory
from meshnode.model.errors import InvalidError
from meshnode.runtime.context import NodeContext
from meshnode.runtime.service import Service
from meshnode.wire.v1.api_pb2 import OpenConsole

CODE_S = 300
SESSION_S = 12 * 3600
LOGINS = 64
"""The limit on unused codes, and also on sessions. At the limit, a new one ends the oldest."""


@dataclass(frozen=True, slots=True)
class Login:
    """A one-time code or a session."""

    digest: str
    """SHA-256 of its secret."""
    ends_at: float
    """A wall clock time, since that clock keeps running while a laptop sleeps."""
    agent_id: str = ""
    """The agent whose mail it may read and write, if any."""
    agent_key: bytes | None = None


class ConsoleLogins(Service):
    def __init__(self, context: NodeContext, directory: Directory) -> None:
        self._context = context
        self._now = context.driver.clock.wall
        self._directory = directory
        self._codes: dict[str, Login] = {}
        self._sessions: dict[str, Login] = {}

    @serves(table.OPEN_CONSOLE)
    async def make_link(self, caller: str, call: OpenConsole) -> ConsoleLink:
        """Makes a login link. Only the operator may: the console shows more than agents may see."""
        home, url, agent = self._context.home, self._context.endpoints["url"], call.agent_id
        if not url:
            raise InvalidError(
                "The console needs HTTP, which is off on this node, or found its address taken. Set"
                f" `listen` under [http] in {home.config} to a free one, such as"
                ' "127.0.0.1:9079", and restart the node.'
            )
        key = self._directory.require_key(agent) if agent else None
        return {
            "url": f"{url}/console/#code={self._issue(self._codes, CODE_S, agent, key)}",
            "agent_id": agent or None,
            "expires_in_s": CODE_S,
        }

    def spend(self, code: str) -> str | None:
        """Uses up the code and returns a new session's secret, or None if the code is invalid."""
        login = self._codes.pop(_digest(code), None)
        if login is None or not self._is_valid(login):
            return None
        return self._issue(self._sessions, SESSION_S, login.agent_id, login.agent_key)

    def find(self, secret: str) -> Login | None:
        session = self._sessions.get(_digest(secret))
        return session if session and self._is_valid(session) else None

    def is_live(self, session: Login) -> bool:
        return session.digest in self._sessions and self._is_valid(session)

    def end(self, session: Login) -> None:
        self._sessions.pop(session.digest, None)

    def _issue(self, kept: dict[str, Login], ttl_s: float, agent: str, key: bytes | None) -> str:
        for ended in [digest for digest, each in kept.items() if not self._is_valid(each)]:
            del kept[ended]
        if len(kept) >= LOGINS:
            del kept[next(iter(kept))]
        secret = secrets.token_hex(24)
        kept[_digest(secret)] = Login(_digest(secret), self._now() + ttl_s, agent, key)
        return secret

    def _is_valid(self, login: Login) -> bool:
        if self._now() >= login.ends_at:
            return False
        key = self._directory.key_of(login.agent_id)
        return not login.agent_id or (key is not None and key == login.agent_key)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
