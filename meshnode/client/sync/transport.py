# Generated from meshnode/client/aio/transport.py by `make client`. Do not edit.
"""How a client's requests reach its node: over the local socket or over HTTP."""

from typing import TYPE_CHECKING, Protocol

from meshnode.client.connection import SocketTransport
from meshnode.client.identity import Identity
from meshnode.wire.v1.api_pb2 import Request, Response

if TYPE_CHECKING:
    from meshnode.client.endpoint import Endpoint


class Call(Protocol):
    def __call__(self, request: Request, /) -> Response: ...


class Transport(Protocol):
    @property
    def agent_id(self) -> str: ...

    @property
    def retry_s(self) -> float:
        """The pause between attempts to reach a node that is restarting."""

    @property
    def interruptions(self) -> int:
        """How often `close` has ended the calls in progress. A wait stops when this grows."""

    def identify(self) -> None:
        """Make sure that `agent_id` can be read, even if only the node knows it."""

    def call(self, request: Request) -> Response:
        """Raises the node's error, if it answers with one."""

    def wait(self, request: Request) -> Response:
        """Like `call`, for a long poll. If it is cancelled, the node marks no mail as shown."""

    def as_operator(self) -> "Transport":
        """A new transport to the same node, which acts as the operator and not as an agent."""

    def close(self) -> None: ...


def transport_to(node: "Identity | Endpoint") -> Transport:
    if isinstance(node, Identity):
        return SocketTransport(node)
    from meshnode.client.remote.sync import HttpTransport

    return HttpTransport(node)
