"""One request of a console session."""

from starlette.types import Receive, Scope, Send

from meshnode.api.operation import OPERATOR, Door
from meshnode.doors.calls import Caller
from meshnode.doors.http.errors import UnauthenticatedError
from meshnode.doors.http.request import DoorState, HttpRequest
from meshnode.features.agents.api_keys import ApiKey
from meshnode.features.agents.console_logins import Login
from meshnode.model.errors import DeniedError
from meshnode.wire.v1.api_pb2 import Request, Response

_OPERATOR = Caller(OPERATOR, is_operator=True, door=Door.CONSOLE)
_READ_HEADERS = (b"content-length", b"content-encoding")
"""Not X-Agent-Id, with which a session that has no agent could name any."""


class Visit(HttpRequest):
    """`call` acts as the session's agent, and `look` reads as the operator."""

    door = Door.CONSOLE

    def __init__(
        self, shared: DoorState, scope: Scope, receive: Receive, send: Send, session: Login
    ) -> None:
        headers = {name: value for name, value in scope["headers"] if name in _READ_HEADERS}
        token = ApiKey(session.digest, session.digest, session.agent_id, [], 0)
        super().__init__(shared, scope, receive, send, headers, token)
        self.session = session

    def check_key(self) -> None:
        if not self.state.services.agents.console_logins.is_live(self.session):
            raise session_ended()

    def agent(self) -> str:
        if self.caller == OPERATOR:
            raise DeniedError(
                "This session has no inbox. Open one with `meshnode console --agent-id ID`."
            )
        return self.caller

    async def look(self, request: Request) -> Response:
        return await self.state.calls.answer(_OPERATOR, request, self.slot)


def session_ended() -> UnauthenticatedError:
    return UnauthenticatedError(
        "This session has ended: it expired or was logged out, the node restarted, or its agent's"
        " key changed."
    )
