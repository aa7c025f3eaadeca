"""A peer whose frames the test writes itself, to send a node what no real peer would."""

import os
import queue

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from meshnode.federation.channels import LINK
from meshnode.lab.mesh import PATIENCE_S
from meshnode.model.entries import hash_body, make_body
from meshnode.model.mail import message_id
from meshnode.model.names import inbox_of
from meshnode.node.homes import card_of
from meshnode.replication.chain import Batch, genesis
from meshnode.trust.certificates import TLS_NAME, Leaf, make_leaf, make_root, private_of, to_pem
from meshnode.wire.v1.link_pb2 import Envelope, Frame, Hello
from meshnode.wire.v1.log_pb2 import KIND_MESSAGE, Header, Mail


class FakePeer:
    def __init__(self, node, leaf):
        assert node.config.listen.ip.is_loopback
        pair = (leaf.key_pem, leaf.certificate_pem) if leaf else ()
        self._channel = grpc.secure_channel(
            str(node.config.listen),
            grpc.ssl_channel_credentials(to_pem([card_of(node.home).root]), *pair),
            [("grpc.ssl_target_name_override", TLS_NAME), ("grpc.enable_http_proxy", 0)],
        )
        self._outgoing = queue.SimpleQueue()
        envelopes = self._channel.stream_stream(LINK)(
            iter(self._outgoing.get, None), timeout=PATIENCE_S
        )
        self.frames = (f for data in envelopes for f in Envelope.FromString(data).frames)
        self.send(hello=Hello(version=1, oldest_version=1, instance=bytes(16)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._outgoing.put(None)
        self._channel.close()

    def send(self, **frame):
        self._outgoing.put(Envelope(frames=[Frame(**frame)]).SerializeToString())

    def expect(self, kind):
        return getattr(next(frame for frame in self.frames if frame.HasField(kind)), kind)


class LogWriter:
    """Writes a new log. `origin` is whose log it claims to be, if not the signer's."""

    def __init__(self, key, origin=None):
        self._key = key
        self._log = (origin or key.public) + os.urandom(16)
        self._tip = genesis(self._log)

    def batch(self, *entries):
        headers, bodies = map(list, zip(*entries, strict=True))
        batch = Batch.seal(self._key, self._log, self._tip, headers, bodies)
        self._tip = batch.head
        return batch.to_wire()

    def message(self, sender, recipient, text):
        return self.batch(mail_entry(sender, recipient, text))


def mail_entry(sender, recipient, text):
    body = make_body(Mail(dedupe_key=text, payload=text))
    header = Header(
        kind=KIND_MESSAGE,
        namespace=inbox_of(recipient),
        sender=sender,
        object_id=message_id(sender, recipient, text),
        body_hash=hash_body(body),
    )
    return header, body


def leaf_naming(victim, signer, field):
    """A leaf by `signer` whose subject or issuer is the name of the victim's root."""
    honest = make_leaf(signer)
    model = x509.load_pem_x509_certificate(honest.certificate_pem)
    names = {"subject_name": model.subject, "issuer_name": model.issuer}
    names[f"{field}_name"] = x509.load_der_x509_certificate(make_root(victim)).subject
    forged = x509.CertificateBuilder(
        **names,
        public_key=model.public_key(),
        serial_number=model.serial_number,
        not_valid_before=model.not_valid_before_utc,
        not_valid_after=model.not_valid_after_utc,
        extensions=list(model.extensions),
    ).sign(private_of(signer), None)
    return Leaf(honest.key_pem, forged.public_bytes(serialization.Encoding.PEM))
