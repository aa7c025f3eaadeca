"""Hash chains and the signed batches that carry them."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from meshnode.model import limits
from meshnode.model.entries import decode_header, hash_body
from meshnode.model.errors import TooLargeError
from meshnode.model.names import LOG_NAME_BYTES, LogName, origin_of
from meshnode.trust.keys import Purpose, SigningKey, is_signed
from meshnode.trust.terms import Head
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.log_pb2 import Header

TOO_LARGE = (
    "This write is past the limits of a batch: 1,024 entries, 2 MiB of bodies, and 16 KiB for a"
    " header. Nothing was stored. Split it."
)


class ProtocolError(Exception):
    """A peer has broken the protocol, which ends its link."""


def genesis(log: LogName) -> Head:
    """The head of a log that has no entries yet."""
    return Head(0, hashlib.sha256(b"meshnode/v1/log\0" + log).digest())


def extend(previous: bytes, headers: Iterable[bytes]) -> bytes:
    for header in headers:
        previous = hashlib.sha256(previous + header).digest()
    return previous


def signs_head(log: LogName, head: Head, signature: bytes) -> bool:
    return is_signed(origin_of(log), Purpose.BATCH, _signed_text(log, head), signature)


def _signed_text(log: LogName, head: Head) -> bytes:
    return log + head.position.to_bytes(8) + head.hash


@dataclass(frozen=True, slots=True)
class Batch:
    """Authentic entries. `headers` are the signed bytes, and `fields` the same, decoded."""

    log: LogName
    first: int
    previous: bytes
    headers: Sequence[bytes]
    fields: Sequence[Header]
    bodies: Sequence[bytes]
    """An entry whose body is absent has empty bytes here."""
    head: Head
    signature: bytes

    @classmethod
    def seal(
        cls, key: SigningKey, log: LogName, tip: Head, fields: list[Header], bodies: list[bytes]
    ) -> "Batch":
        """Signs new entries. A batch past the limits raises, because no peer would accept it."""
        headers = [header.SerializeToString() for header in fields]
        if not fits(headers, bodies) or tip.position + len(headers) > limits.POSITION:
            raise TooLargeError(TOO_LARGE)
        head = Head(tip.position + len(headers), extend(tip.hash, headers))
        signature = key.sign(Purpose.BATCH, _signed_text(log, head))
        return cls(log, tip.position + 1, tip.hash, headers, fields, bodies, head, signature)

    @classmethod
    def verify(cls, batch: log_pb2.Batch) -> "Batch":
        """Checks a batch from a peer. No other code may build a Batch from a peer's bytes."""
        log, headers, bodies = LogName(batch.log), batch.headers[:], batch.bodies[:]
        last = batch.first + len(headers) - 1
        if len(log) != LOG_NAME_BYTES or len(batch.previous) != 32 or len(bodies) != len(headers):
            raise ProtocolError("it sent a malformed batch")
        if not (1 <= batch.first <= last <= limits.POSITION and fits(headers, bodies)):
            raise ProtocolError("it sent a batch that is empty or past the limits")
        head = Head(last, extend(batch.previous, headers))
        if not signs_head(log, head, batch.signature):
            raise ProtocolError("it sent a batch that its origin did not sign")
        fields = list(map(decode_header, headers))
        for header, body in zip(fields, bodies, strict=True):
            if body and hash_body(body) != header.body_hash:
                raise ProtocolError("it sent a body that does not match its header")
        return cls(log, batch.first, batch.previous, headers, fields, bodies, head, batch.signature)

    @property
    def last(self) -> int:
        return self.head.position

    @property
    def size(self) -> int:
        return sum(map(len, self.headers)) + sum(map(len, self.bodies))

    @property
    def is_authentic(self) -> bool:
        """Whether headers that were read back from the disk still match their signature."""
        chained = extend(self.previous, self.headers) == self.head.hash
        return chained and signs_head(self.log, self.head, self.signature)

    def after(self, position: int) -> "Batch":
        """The entries past a position. The signature is of the head, so it stays valid."""
        skip = position + 1 - self.first
        if skip <= 0:
            return self
        return replace(
            self,
            first=position + 1,
            previous=extend(self.previous, self.headers[:skip]),
            headers=self.headers[skip:],
            fields=self.fields[skip:],
            bodies=self.bodies[skip:],
        )

    def with_bodies(self, keep: Callable[[str], bool]) -> "Batch":
        """A copy that has only the bodies whose namespaces `keep` accepts."""
        namespaces = [header.namespace for header in self.fields]
        kept = set(filter(keep, set(namespaces)))
        pairs = zip(namespaces, self.bodies, strict=True)
        return replace(self, bodies=[body if name in kept else b"" for name, body in pairs])

    def without_bodies(self) -> "Batch":
        return replace(self, bodies=[b""] * len(self.headers))

    def to_wire(self, into: log_pb2.Batch | None = None) -> log_pb2.Batch:
        """The batch as protobuf. To avoid a copy, pass a frame's `batch` field as `into`."""
        wire = log_pb2.Batch() if into is None else into
        wire.log, wire.first, wire.previous = self.log, self.first, self.previous
        wire.headers.extend(self.headers)
        wire.bodies.extend(self.bodies)
        wire.signature = self.signature
        return wire


def fits(headers: Sequence[bytes], bodies: Sequence[bytes]) -> bool:
    return (
        len(headers) <= limits.BATCH_ENTRIES
        and max(map(len, headers), default=0) <= limits.HEADER_BYTES
        and sum(map(len, headers)) <= limits.BATCH_HEADER_BYTES
        and sum(map(len, bodies)) <= limits.BATCH_BODY_BYTES
    )


def merge(batches: Sequence[Batch]) -> Batch:
    """Joins as many consecutive batches as fit into one. Only the last signature is needed."""
    taken, entries, size = 1, len(batches[0].headers), batches[0].size
    for batch in batches[1:]:
        entries, size = entries + len(batch.headers), size + batch.size
        if entries > limits.BATCH_ENTRIES or size > limits.BATCH_HEADER_BYTES:
            break
        taken += 1
    if taken == 1:
        return batches[0]
    parts = batches[:taken]
    return replace(
        parts[-1],
        first=parts[0].first,
        previous=parts[0].previous,
        headers=list(chain.from_iterable(part.headers for part in parts)),
        fields=list(chain.from_iterable(part.fields for part in parts)),
        bodies=list(chain.from_iterable(part.bodies for part in parts)),
    )


@dataclass(frozen=True, slots=True)
class Fork:
    """Proof that an origin signed two different entries for one position."""

    log: LogName
    position: int
    proof: bytes

    @classmethod
    def between(cls, one: Batch, other: Batch) -> "Fork | None":
        """The proof of a fork, or None unless both batches contain the first differing entry."""
        start, end = max(one.first, other.first), min(one.last, other.last)
        if one.log != other.log or start > end:
            return None
        ours, theirs = one.after(start - 1), other.after(start - 1)
        if ours.previous != theirs.previous:
            return None
        for position, a, b in zip(
            range(start, end + 1), ours.headers, theirs.headers, strict=False
        ):
            if a != b:
                proof = log_pb2.ForkProof(
                    one=one.after(position - 1).without_bodies().to_wire(),
                    other=other.after(position - 1).without_bodies().to_wire(),
                )
                return cls(one.log, position, proof.SerializeToString())
        return None

    @classmethod
    def verify(cls, proof: log_pb2.ForkProof) -> "Fork":
        if fork := cls.between(Batch.verify(proof.one), Batch.verify(proof.other)):
            return fork
        raise ProtocolError("it sent a fork proof that proves nothing")
