"""The route /mcp. It imports the MCP SDK only when the first request comes."""

import asyncio
import secrets
import sys
from typing import TYPE_CHECKING, Any

from meshnode.api.operation import Door
from meshnode.doors.http import http_limits, json_body, replies
from meshnode.doors.http.replies import GoneError, Reply
from meshnode.doors.http.request import HttpRequest
from meshnode.doors.http.routes import Routes
from meshnode.model.errors import InvalidError, TooLargeError

if TYPE_CHECKING:
    from meshnode.doors.mcp.streamable import Streamable


_SESSION = b"mcp-session-id"
_PARSE_ERROR = -32700
_SWITCH_S = 0.0002

_Session = tuple[str, str, str]
"""The key's id, the acting agent, and the session id if the client has one."""


class McpRoute:
    """Keeps nothing between requests, so that a client need not notice a restart of the node.

    Before the protocol's 2026 version, a client cancels a call by sending its id in another
    request. A session id is given out only to tell apart the calls of different clients.
    """

    def __init__(self) -> None:
        self._loading: asyncio.Future[Streamable] | None = None
        self._under_way: dict[_Session, dict[HttpRequest, object]] = {}
        self.routes = Routes()
        self.routes.add("POST", "/mcp")(self.mcp)
        self.routes.add("DELETE", "/mcp")(self.end_mcp_session)

    async def mcp(self, http: HttpRequest) -> Reply:
        http.door = Door.MCP
        body = await http.body(http_limits.JSON_BYTES)
        try:
            method, id_, cancelled = _envelope(await json_body.parse(body))
        except TooLargeError:
            raise
        except InvalidError as refusal:
            error = {"code": _PARSE_ERROR, "message": str(refusal)}
            return replies.of({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        session = _session_of(http)
        calls = self._under_way.setdefault(session, {})
        if method == "notifications/cancelled" and cancelled is not None:
            for each in [each for each, its_id in calls.items() if its_id == cancelled]:
                each.abandon(GoneError("The call was cancelled."))
        calls[http] = id_
        try:
            reply = await (await self._loaded()).answer(http, body)
        finally:
            del calls[http]
            if not calls:
                del self._under_way[session]
        if method == "initialize" and reply.status == 200:
            reply = reply._replace(headers=[(_SESSION, secrets.token_hex(16).encode())])
        return reply

    async def end_mcp_session(self, http: HttpRequest) -> Reply:
        if not http.header(_SESSION):
            raise InvalidError("Say which session ends, in the header Mcp-Session-Id.")
        for each in self._under_way.get(_session_of(http), ()):
            each.abandon(GoneError("The session was ended."))
        return replies.of({})

    async def _loaded(self) -> "Streamable":
        self._loading = self._loading or asyncio.get_running_loop().run_in_executor(None, _load)
        return await asyncio.shield(self._loading)


def _load() -> "Streamable":
    """Imports the SDK. That takes a second, so it runs in a thread.

    It shortens the switch interval meanwhile: at each I/O, the loop waits that long for the GIL.
    """
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_S)
    try:
        from meshnode.doors.mcp.streamable import Streamable

        return Streamable()
    finally:
        sys.setswitchinterval(usual_s)


def _session_of(http: HttpRequest) -> _Session:
    return http.key.id, http.caller, http.header(_SESSION)


def _envelope(message: Any) -> tuple[object, object, object]:
    """Returns the method, the id, and the id to cancel. The SDK refuses what is malformed."""
    if not isinstance(message, dict):
        return None, None, None
    params = message.get("params")
    referred = params.get("requestId") if isinstance(params, dict) else None
    return message.get("method"), message.get("id"), referred
