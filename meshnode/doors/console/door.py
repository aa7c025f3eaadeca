"""Serves the web console: its files to anyone, and its data only to a logged-in session."""

from functools import cache
from importlib.resources import files

from starlette.types import Receive, Scope, Send

from meshnode.doors.http import replies
from meshnode.doors.http.replies import Headers, Reply, UnauthenticatedError
from meshnode.doors.http.request import DoorState
from meshnode.model.errors import MeshnodeError, NotFoundError, excerpt

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    b" base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    b" require-trusted-types-for 'script'; trusted-types 'none'"
)
_MEDIA_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}


class ConsoleDoor:
    headers: Headers = (
        (b"content-security-policy", _POLICY),
        (b"referrer-policy", b"no-referrer"),
        (b"cross-origin-resource-policy", b"same-origin"),
    )

    def __init__(self, state: DoorState) -> None:
        self._state = state
        self._logins = state.services.agents.console_logins

    def is_public(self, path: str) -> bool:
        """No path needs an API key, since the console authenticates by its own sessions."""
        return True

    def refusal(self, error: MeshnodeError) -> Reply:
        return replies.of_error(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from meshnode.doors.console import routes  # Most nodes never serve the console.

        scope["operation"] = "console"
        method, path = scope["method"], scope["path"]
        reply: Reply | None
        if method in ("GET", "HEAD") and path in _page_files():
            reply = _page_files()[path]
        elif (method, path) == ("POST", "/console/data/login"):
            reply = self._log_in(_bearer(scope))
        elif route := routes.BY_PATH.get((method, path)):
            if (session := self._logins.find(_bearer(scope))) is None:
                raise routes.session_ended()
            scope["connection"].is_known = True
            scope["http"] = routes.ConsoleRequest(self._state, scope, receive, send, session)
            reply = await route.run(scope["http"])
        else:
            raise NotFoundError(f"The console has no {method} {excerpt(path)}. Open /console/.")
        if reply:
            await reply.send(send)

    def _log_in(self, code: str) -> Reply:
        if secret := self._logins.spend(code):
            return replies.of({"session": secret})
        raise UnauthenticatedError("This link has been used, has expired, or is not this node's.")


def _bearer(scope: Scope) -> str:
    value: bytes = dict(scope["headers"]).get(b"authorization", b"")
    return value.decode("latin-1").removeprefix("Bearer ")


@cache
def _page_files() -> dict[str, Reply]:
    """Reads all files at once, so that no path from a request ever reaches the file system."""
    served = {
        f"/console/{each.name}": Reply(200, [each.read_bytes()], media_type=media_type)
        for each in (files("meshnode.doors.console") / "page").iterdir()
        if (media_type := _MEDIA_TYPES.get(each.name.rpartition(".")[2]))
    }
    served["/console/"] = served.pop("/console/index.html")
    served["/console"] = Reply(308, [b""], [(b"location", b"console/")], "text/plain")
    return served
