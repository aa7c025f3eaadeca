"""A door behind the guard with its own headers and its own form of errors, and A2A's paths."""

from typing import Protocol

from starlette.types import Receive, Scope, Send

from meshnode.doors.http import replies
from meshnode.doors.http.replies import Headers, Reply
from meshnode.model.errors import MeshnodeError, NotFoundError

A2A_CARD = "/.well-known/agent-card.json"
A2A_PREFIX = "/a2a/v1"


def is_annexed(path: str) -> bool:
    return path.startswith("/a2a/") or path in (A2A_CARD, "/a2a")


class Annex(Protocol):
    headers: Headers
    """For every answer, the guard's refusals included."""

    def is_public(self, path: str) -> bool: ...

    def refusal(self, error: MeshnodeError) -> Reply: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...


class Closed:
    """While A2A is off its routes do not exist, for callers with a key and without."""

    headers: Headers = ()

    def is_public(self, path: str) -> bool:
        return True

    def refusal(self, error: MeshnodeError) -> Reply:
        return replies.of_error(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotFoundError(
            "This node does not serve A2A. Its operator can set `enabled = true` and a"
            " `public_url` under [a2a] in config.toml, and restart it."
        )
