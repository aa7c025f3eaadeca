"""Finds out who gets through the TLS of a node's port."""

import grpc

from meshnode.federation.channels import HANDSHAKE_S, SERVICE
from meshnode.model.addresses import Address
from meshnode.trust.cards import Card
from meshnode.trust.certificates import TLS_NAME, Leaf, to_pem

_OPTIONS = (
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)


def gets_in(address: Address, card: Card | None, leaf: Leaf | None) -> bool:
    """Without the node's card it speaks plain text, and without a leaf it shows no certificate.

    It calls a method that does not exist: only a caller who was let in learns that.
    """
    if card:
        pair = (leaf.key_pem, leaf.certificate_pem) if leaf else ()
        credentials = grpc.ssl_channel_credentials(to_pem([card.root]), *pair)
        channel = grpc.secure_channel(str(address), credentials, _OPTIONS)
    else:
        channel = grpc.insecure_channel(str(address), _OPTIONS)
    with channel:
        knock: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/Knock")
        try:
            knock(b"", timeout=2 * HANDSHAKE_S)
        except grpc.RpcError as error:
            return error.code() not in (
                grpc.StatusCode.UNAVAILABLE,
                grpc.StatusCode.DEADLINE_EXCEEDED,
            )
    return True
