"""The port that peers dial, with mutual TLS. A peer may link; an invite's key may only join."""

import logging
import math
import socket
from collections.abc import Awaitable, Callable, Iterable

import grpc

from meshnode.federation import channels
from meshnode.federation.driver import Driver
from meshnode.federation.streams import LINGER_S, GrpcStream
from meshnode.model import limits
from meshnode.model.addresses import Address
from meshnode.model.decoding import decode
from meshnode.model.errors import MeshnodeError, TooLargeError, UnavailableError
from meshnode.model.names import NodeKey
from meshnode.model.text import counted, safe_line
from meshnode.trust.certificates import Leaf, signer_of
from meshnode.trust.local import LocalTrust
from meshnode.trust.policy import Policy
from meshnode.wire.v1.link_pb2 import JoinRequest, JoinResponse

log = logging.getLogger(__name__)

REPEAT_S = 600.0
PERSISTENT_S = 3.0
"""Shorter runs of failed handshakes are ignored: they are normal until all nodes know of a join."""
LINES = 100
"""The most lines about refused calls within REPEAT_S, so that a caller cannot flood the log."""
JOINS = 256
"""The most concurrent Join calls. They are handled one by one, so the rest wait."""
JOIN_BYTES = 16 * limits.KIB
HANDOVERS = 512
"""How many of the nodes that were removed for absence may still dial in, to deliver their logs.

There is a limit because gRPC takes O(n²) to load n root certificates."""

Context = grpc.aio.ServicerContext[bytes, bytes]
Admit = Callable[[NodeKey, JoinRequest], Awaitable[JoinResponse]]
"""Handles a Join call, given the invite's key that TLS has authenticated."""


class RefusalLog:
    """Logs refused connections and calls, without a line for each attempt.

    gRPC does not report a failed TLS handshake. But it asks for the trusted roots before each
    handshake, and every node that passes makes one call, so the difference counts the failures.
    """

    def __init__(self, on_untrusted_callers: Callable[[bool], None] = lambda _: None) -> None:
        """Each `review` tells the callback whether untrusted callers keep failing handshakes."""
        self._on_untrusted_callers = on_untrusted_callers
        self.handshakes = 0
        """Incremented from gRPC's threads."""
        self.calls = 0
        self._handshakes_at_last_review = 0
        self._failed = 0
        self._reported = 0
        self._first_at = self._last_at = -math.inf
        self._quiet_until = 0.0
        self._causes: dict[str, str] = {}
        """The refusal last logged for each peer, so that a repeated one is not logged again."""
        self._lines = 0
        self._reset_lines_at = 0.0

    def review(self, now: float) -> None:
        """Call every second or so. Handshakes are judged one call late, to let them finish."""
        if now >= self._reset_lines_at:
            self._lines, self._reset_lines_at = 0, now + REPEAT_S
        self._count_failures(now)
        is_persistent = self._last_at >= self._first_at + PERSISTENT_S
        self._on_untrusted_callers(is_persistent and now <= self._last_at + PERSISTENT_S)

    def _count_failures(self, now: float) -> None:
        failed = self._handshakes_at_last_review - self.calls
        self._handshakes_at_last_review = self.handshakes
        if failed <= self._failed:
            return
        if now > self._last_at + PERSISTENT_S:
            self._first_at, self._reported = now, self._failed
        self._failed, self._last_at = failed, now
        if now >= max(self._first_at + PERSISTENT_S, self._quiet_until):
            count, self._reported = failed - self._reported, failed
            self._quiet_until = now + REPEAT_S
            log.warning(
                "refused %s in the TLS handshake: a node that is not trusted here, or another"
                " program, is dialling this port. `meshnode status` on such a node says so.",
                counted(count, "connection"),
            )

    def on_stream_ended(self, peer_name: str, refusal: str | None) -> None:
        if refusal is None:
            self._causes.pop(peer_name, None)
        elif self._causes.get(peer_name) != refusal:
            self._causes[peer_name] = refusal
            self.note(f"no link with {peer_name}, which dialled in: {refusal}")

    def note(self, refusal: str) -> None:
        self._lines += 1
        if self._lines <= LINES:
            log.warning("%s", safe_line(refusal))
        if self._lines == LINES:
            log.warning("more refused calls will not be logged for up to %d s", REPEAT_S)


class FederationServer:
    def __init__(self, listen: Address, leaf: Leaf, driver: Driver, admit: Admit) -> None:
        self._listen = listen
        self._leaf = leaf
        self._driver = driver
        self._admit = admit
        self._roots: tuple[bytes, ...] = ()
        self._invites: tuple[NodeKey, ...] = ()
        self._joins = 0
        self.refusals = RefusalLog(driver.on_untrusted_callers)

    def trust(self, policy: Policy, local: LocalTrust) -> None:
        """Sets who may connect. A connection can outlive its trust, so each call is checked too."""
        self._invites = tuple(local.invites)
        departed = sorted(policy.departed.values(), key=lambda member: member.left_at_ms)
        self._roots = (
            *(policy.members[key].card.root for key in (policy.me, *policy.peers)),
            *(member.card.root for member in departed[-HANDOVERS:]),
            *(invite.root for invite in local.invites.values()),
        )

    async def __aenter__(self) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Link": grpc.stream_stream_rpc_method_handler(self._link),
            "Join": grpc.unary_unary_rpc_method_handler(self._join),
        }
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(channels.SERVICE, handlers)],
            options=channels.SERVER_OPTIONS,
        )
        credentials = channels.server_credentials(self._leaf, self._roots, self._on_handshake)
        try:
            check_free(self._listen)
            self._server.add_secure_port(str(self._listen), credentials)
        except (OSError, RuntimeError) as fault:
            raise UnavailableError(
                f"Cannot listen on {self._listen}: {getattr(fault, 'strerror', fault)}. Stop"
                " whatever uses that address, or change `listen` in config.toml."
            ) from None
        await self._server.start()

    async def __aexit__(self, *_: object) -> None:
        await self._server.stop(LINGER_S)

    def _on_handshake(self) -> tuple[bytes, ...]:
        self.refusals.handshakes += 1
        return self._roots

    async def _link(self, _requests: object, context: Context) -> None:
        self.refusals.calls += 1
        policy = self._driver.state.policy
        peer = _caller(context, (*policy.members, policy.me))
        if peer is None:
            self.refusals.note(f"refused a link from {context.peer()}: its key is not a member's")
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "this key is not a member's")
        stream = GrpcStream(context.read, context.write)
        reason = await stream.run(self._driver, peer)
        self.refusals.on_stream_ended(policy.name_of(peer), reason if stream.was_refused else None)

    async def _join(self, request: bytes, context: Context) -> bytes:
        self.refusals.calls += 1
        invite = _caller(context, self._invites)
        if invite is None:
            self.refusals.note(f"refused a join from {context.peer()}: its key is not an invite's")
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "this key is not an invite's")
        self._joins += 1
        try:
            if len(request) > JOIN_BYTES:
                raise TooLargeError("This request is larger than any node's. Upgrade the inviter.")
            if self._joins > JOINS:
                raise UnavailableError(f"{JOINS} other nodes are joining. Try again in a moment.")
            response = await self._admit(invite, decode(JoinRequest, request))
        except MeshnodeError as refusal:
            self.refusals.note(f"refused a join from {context.peer()}: {refusal}")
            response = JoinResponse(refusal=str(refusal))
        finally:
            self._joins -= 1
        return response.SerializeToString()


def _caller(context: Context, candidates: Iterable[bytes]) -> NodeKey | None:
    leaves = list(context.auth_context().get("x509_pem_cert", ()))
    return signer_of(leaves[0], candidates) if leaves else None


def check_free(address: Address) -> None:
    """Raises OSError if the port is taken. gRPC would give no reason, or bind only some IPs."""
    family, kind, _, _, where = socket.getaddrinfo(
        address.host, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )[0]
    with socket.socket(family, kind) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(where)
