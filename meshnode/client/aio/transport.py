"""How a client's requests reach its node: over the local socket or over HTTP."""

from typing import TYPE_CHECKING, Protocol

from meshnode.client.identity import Identity
from meshnode.client.pipeline import AsyncSocketTransport
from meshnode.wire.v1.api_pb2 import Request, Response

if TYPE_CHECKING:
    from meshnode.client.endpoint import Endpoint


class AsyncCall(Protocol):
    async def __call__(self, request: Request, /) -> Response: ...


class AsyncTransport(Protocol):
    @property
    def agent_id(self) -> str: ...

    @property
    def retry_s(self) -> float:
        """The pause between attempts to reach a node that is restarting."""

    @property
    def interruptions(self) -> int:
        """How often `close` has ended the calls in progress. A wait stops when this grows."""

    async def identify(self) -> None:
        """Make sure that `agent_id` can be read, even if only the node knows it."""

    async def call(self, request: Request) -> Response:
        """Raises the node's error, if it answers with one."""

    async def wait(self, request: Request) -> Response:
        """Like `call`, for a long poll. If it is cancelled, the node marks no mail as shown."""

    def as_operator(self) -> "AsyncTransport":
        """A new transport to the same node, which acts as the operator and not as an agent."""

    async def close(self) -> None: ...


def transport_to(node: "Identity | Endpoint") -> AsyncTransport:
    if isinstance(node, Identity):
        return AsyncSocketTransport(node)
    from meshnode.client.remote.aio import AsyncHttpTransport

    return AsyncHttpTransport(node)
