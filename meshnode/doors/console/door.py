"""Serves the page's files to anyone, and its data to a session."""

from importlib.resources import files

from starlette.types import Receive, Scope, Send

from meshnode.doors.console.routes import ConsoleRequest, routes, session_ended
from meshnode.doors.http import replies
from meshnode.doors.http.errors import UnauthenticatedError
from meshnode.doors.http.replies import Reply
from meshnode.doors.http.request import DoorState
from meshnode.doors.http.routes import Route
from meshnode.model.errors import NotFoundError, excerpt

_DATA = "/console/data"
_MEDIA_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}


class ConsoleDoor:
    def __init__(self, state: DoorState) -> None:
        self._state = state
        self._logins = state.services.agents.console_logins
        self._files = _read_page()
        self._routes: dict[tuple[str, str], Route] = {
            (each.method, _DATA + each.path): each for each in routes
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["operation"] = "console"
        method, path = scope["method"], scope["path"]
        reply: Reply | None
        if method in ("GET", "HEAD") and path in self._files:
            reply = self._files[path]
        elif (method, path) == ("POST", f"{_DATA}/login"):
            reply = self._log_in(_bearer(scope))
        elif route := self._routes.get((method, path)):
            reply = await route.run(self._authenticate(scope, receive, send))
        else:
            raise NotFoundError(f"The console has no {method} {excerpt(path)}. Open /console/.")
        if reply:
            await reply.send(send)

    def _log_in(self, code: str) -> Reply:
        if secret := self._logins.spend(code):
            return replies.of({"session": secret})
        raise UnauthenticatedError("This link has been used, has expired, or is not this node's.")

    def _authenticate(self, scope: Scope, receive: Receive, send: Send) -> ConsoleRequest:
        session = self._logins.find(_bearer(scope))
        if session is None:
            raise session_ended()
        scope["connection"].is_known = True
        http = scope["http"] = ConsoleRequest(self._state, scope, receive, send, session)
        return http


def _bearer(scope: Scope) -> str:
    value: bytes = dict(scope["headers"]).get(b"authorization", b"")
    return value.decode("latin-1").removeprefix("Bearer ")


def _read_page() -> dict[str, Reply]:
    """Reads all files at once, so that no path from a request ever reaches the file system."""
    served = {
        f"/console/{each.name}": Reply(200, [each.read_bytes()], media_type=media_type)
        for each in (files("meshnode.doors.console") / "page").iterdir()
        if (media_type := _MEDIA_TYPES.get(each.name.rpartition(".")[2]))
    }
    served["/console/"] = served.pop("/console/index.html")
    served["/console"] = Reply(308, [b""], [(b"location", b"console/")], "text/plain")
    return served
