"""Which service answers each request, and who may ask."""

import json
from contextlib import nullcontext

from meshnode.api.operation import Slot, Style, served_by
from meshnode.api.table import TABLE
from meshnode.features.services import Services
from meshnode.model import limits
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.runtime.context import Document
from meshnode.runtime.default_quorum import set_default_quorum
from meshnode.wire.v1.api_pb2 import Report, Request, Response

OPERATOR = ""
"""The caller's name when it signed with the node's key."""

MEMORY_READS = ("get_memory", "list_memories", "history", "find_memories")
MEMORY_WRITES = ("store_memories", "edit_memory", "delete_memory")
_FOR_AGENTS = (
    "notify",
    "inbox",
    "ack",
    "agent_state",
    "attend",
    "threads",
    "change_interest",
    *MEMORY_WRITES,
)
_FOR_OPERATOR = (
    "change_agent",
    "change_token",
    "change_peer",
    "invite",
    "join",
    "inspect",
    "pause",
    "set_quorum",
    "open_console",
)


class Calls:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._methods = {r: m for each in services.all for r, m in served_by(each).items()}

    def check(self, caller: str, kind: str | None) -> None:
        if caller == OPERATOR and kind in _FOR_AGENTS:
            raise DeniedError("Only an agent can do that. Say which, with --agent-id.")
        if caller != OPERATOR and kind in _FOR_OPERATOR:
            raise DeniedError("Only the node's operator can do that, with the node's key.")

    async def answer(self, caller: str, request: Request, turn: Slot = nullcontext) -> Response:
        """Every call but `notify`, which needs no task. Those that cost much take a `turn`."""
        kind = request.WhichOneof("call")
        self.check(caller, kind)
        if (row := TABLE.find(request)) and row in self._methods:
            method, style = self._methods[row]
            call = getattr(request, row.proto)
            if style is Style.WITH_SLOT:
                answer = await method(caller, call, turn)
            else:
                async with turn() if row.large else nullcontext():
                    answer = await method(caller, call)
            return row.respond(answer)
        costly = kind in ("report", "trace", "threads") or (kind == "ack" and not request.ack.ids)
        async with turn() if costly else nullcontext():
            return Response(document=json.dumps(await self._document(caller, kind, request)))

    async def status(self, caller: str) -> Document:
        status, own = await self.services.status.status(), self.services.context.endpoints
        guard = self.services.turns.pauses()
        alerts = status["alerts"]
        for service in self.services.all:
            alerts += await service.alerts(caller)
        return {**status, **own, **guard, "alerts": alerts}

    async def _document(self, caller: str, kind: str | None, request: Request) -> Document:
        services = self.services
        match kind:
            case "report":
                return await self._report(caller, request.report.topic)
            case "set_quorum":
                return set_default_quorum(services.context, request.set_quorum.quorum)
            case "open_console":
                url = services.context.endpoints["url"]
                return services.agents.console_logins.make_link(url, request.open_console.agent_id)
            case "change_agent":
                return await services.agents.change(request.change_agent)
            case "change_token":
                return await services.agents.api_keys.change(request.change_token)
            case "change_peer":
                return await services.membership.change(request.change_peer)
            case "invite":
                return await services.membership.invites.make(request.invite)
            case "join":
                return await services.membership.joining.join(request.join.token)
            case "inspect":
                if any(mark.position > limits.POSITION for mark in request.inspect.entries):
                    raise InvalidError("No log has such a position. Run `meshnode verify` again.")
                return await services.maintenance.inspect(request.inspect)
        raise _unknown()

    async def _report(self, caller: str, topic: int) -> Document:
        services = self.services
        match topic:
            case Report.TOPIC_STATUS:
                return await self.status(caller)
            case Report.TOPIC_AGENTS:
                return services.agents.directory.report()
            case Report.TOPIC_PEERS:
                return services.status.peers()
            case Report.TOPIC_HELD:
                return await services.status.held()
        raise _unknown()


def _unknown() -> InvalidError:
    return InvalidError(
        "This node does not know that call. If it is older than its client, restart it."
    )
