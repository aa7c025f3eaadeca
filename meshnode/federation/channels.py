"""The gRPC settings between nodes: the two calls, the channel options, and mutual TLS."""

import re
from collections.abc import Callable, Sequence

import grpc

from meshnode.model import limits
from meshnode.model.addresses import Address
from meshnode.replication.streams import FRAME_BYTES
from meshnode.trust.certificates import TLS_NAME, Leaf, to_pem

SERVICE = "meshnode.wire.v1.FederationService"
LINK = f"/{SERVICE}/Link"
JOIN = f"/{SERVICE}/Join"

HANDSHAKE_S = 6.0
IDLE_S = 30.0
"""How long a connection may stay open without a call."""
MESSAGE_BYTES = FRAME_BYTES
CALLS = 4
"""The most concurrent calls on one connection."""

_OPTIONS = (
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.max_send_message_length", MESSAGE_BYTES),
    # A ping waits behind the data, so on a slow link a short timeout would end a busy connection.
    # Replication detects dead links itself, and these timeouts only free their connections.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.ping_timeout_ms", 600_000),
    ("grpc.keepalive_timeout_ms", 600_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)

SERVER_OPTIONS = (
    *_OPTIONS,
    ("grpc.so_reuseport", 0),  # otherwise a second node could bind the port unnoticed
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.server_handshake_timeout_ms", int(HANDSHAKE_S * 1000)),
    ("grpc.max_concurrent_streams", CALLS),
    ("grpc.max_connection_idle_ms", int(IDLE_S * 1000)),
    # Anyone can open a socket, and must not use up the descriptors that local clients need.
    ("grpc.max_allowed_incoming_connections", limits.CONNECTIONS),
)

_CLIENT_OPTIONS = (
    *_OPTIONS,
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),  # so that no attempt inherits another's backoff
)


def open_channel(ips: Sequence[Address], root: bytes, leaf: Leaf) -> grpc.aio.Channel:
    """A channel to the first of these addresses that answers. It trusts only `root`."""
    credentials = grpc.ssl_channel_credentials(to_pem([root]), leaf.key_pem, leaf.certificate_pem)
    if any(":" in each.host for each in ips):
        # gRPC needs all addresses in one family, and dials an IPv4-mapped IPv6 address over IPv4.
        ips = [ip if ":" in ip.host else Address(f"::ffff:{ip.host}", ip.port) for ip in ips]
    target = f"ipv{6 if ':' in ips[0].host else 4}:{','.join(map(str, ips))}"
    return grpc.aio.secure_channel(target, credentials, _CLIENT_OPTIONS)


def server_credentials(
    leaf: Leaf, served: Sequence[bytes], roots: Callable[[], Sequence[bytes]]
) -> grpc.ServerCredentials:
    """Trusts the roots `served` at first. gRPC's threads call `roots` before each handshake."""

    def configuration() -> grpc.ServerCertificateConfiguration:
        pair = (leaf.key_pem, leaf.certificate_pem)
        return grpc.ssl_server_certificate_configuration([pair], to_pem(served))

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal served
        before, served = served, roots()
        return None if served == before else configuration()

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        if_changed,  # type: ignore[arg-type]  # the stubs forget that None means "unchanged"
        require_client_authentication=True,
    )


def explain(error: grpc.aio.AioRpcError) -> str:
    """Why a call failed: in plain words if gRPC's message is a known one, else as gRPC puts it."""
    details = error.details() or error.code().name
    causes = (cause for pattern, cause in _CAUSES if re.search(pattern, details, re.IGNORECASE))
    return next(causes, details[:300])


REFUSES_US = "it refused this node's certificate"
REFUSAL_ADVICE = (
    f"{REFUSES_US}: it has not enrolled this node, or has removed or revoked it. Give this node's"
    " `meshnode peer card` to `meshnode peer enroll` there, or join with an invite."
)

_HUNG_UP = "socket closed|connection reset|broken pipe|end of tcp stream"
_CAUSES = (
    ("connection refused", "nothing listens there"),
    (
        "certificate_verify_failed|wrong_version_number",
        "another node, or another program, answers there",
    ),
    ("unreachable|no route", "there is no route to it"),
    ("timeout|keepalive|timed out|deadline", "it stopped answering"),
    (f"(handshake|remote host).*({_HUNG_UP})", "it hung up before it said who it is"),
    # In TLS 1.3 the dialler's handshake is over before its certificate is judged, and gRPC sends
    # no alert. So a refusal looks like a hang-up between the handshake and the first frame.
    (f"unknown_ca|alert|failed to connect.*({_HUNG_UP})", REFUSES_US),
    (_HUNG_UP, "the other end hung up"),
)
