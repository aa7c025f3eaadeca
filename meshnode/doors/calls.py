"""Which service answers each request, and who may ask."""

from contextlib import nullcontext

from meshnode.api.operation import Slot, Style, served_by
from meshnode.api.table import TABLE
from meshnode.features.services import Services
from meshnode.model.errors import DeniedError, InvalidError
from meshnode.runtime.context import Document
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
        raise _unknown()

    async def status(self, caller: str) -> Document:
        return dict(await self.services.status.status(caller, Report()))


def _unknown() -> InvalidError:
    return InvalidError(
        "This node does not know that call. If it is older than its client, restart it."
    )
