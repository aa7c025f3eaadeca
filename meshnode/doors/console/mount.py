"""Mounts the console in the HTTP app, and imports it at its first request."""

from starlette.types import ASGIApp, Receive, Scope, Send

from meshnode.doors.http import replies
from meshnode.doors.http.replies import Headers, Reply
from meshnode.doors.http.request import DoorState
from meshnode.model.errors import MeshnodeError

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    b" base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    b" require-trusted-types-for 'script'; trusted-types 'none'"
)


class ConsoleMount:
    headers: Headers = (
        (b"content-security-policy", _POLICY),
        (b"referrer-policy", b"no-referrer"),
        (b"cross-origin-resource-policy", b"same-origin"),
    )

    def __init__(self, state: DoorState) -> None:
        self._state = state
        self._door: ASGIApp | None = None

    def is_public(self, path: str) -> bool:
        """No path needs an API key, since the console authenticates by its own sessions."""
        return True

    def refusal(self, error: MeshnodeError) -> Reply:
        return replies.of_error(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._door is None:
            from meshnode.doors.console.door import ConsoleDoor

            self._door = ConsoleDoor(self._state)
        await self._door(scope, receive, send)
