"""Paces what one link sends, so that a slow link shows progress and still carries acks.

gRPC delivers no part of a message until all of it has arrived, and sends messages strictly in
order. So a large frame travels in pieces, and the receiver confirms each one. The window, which
limits the unconfirmed bytes, is kept at what the link delivers in about half a second.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from meshnode.model import limits
from meshnode.replication.state import Link
from meshnode.wire.v1.link_pb2 import Envelope, Frame, Piece

ENVELOPE_BYTES = limits.MIB
"""Frames share an envelope up to this size. One larger frame travels alone."""
SMALL_BYTES = 4 * limits.KIB
"""This size takes half a second at 64 kbit/s."""
QUEUED_BYTES = 32 * limits.MIB
"""The most that is queued for a peer that does not read. Past it, the stream is closed."""
NOT_READING = "it does not read what it is sent"

FIRST_WINDOW_BYTES = 4 * SMALL_BYTES
LEAST_WINDOW_BYTES = 3 * SMALL_BYTES
LARGEST_PIECE_BYTES = 256 * limits.KIB
LEAST_PIECE_BYTES = 256
IDLE_S = 2.0
"""After this long with no piece in flight, the window starts from its first size again."""
QUICK_S = 0.1
"""While pieces are delayed less than this beyond the round trip, the window grows fourfold."""
DELAY_S = 0.5
YIELDING_DELAY_S = 0.15

_OVERTAKING = frozenset(
    ("ping", "stored", "credit", "piece_credit", "want", "unwant", "gossip")
) | {"trace_query", "trace_reply"}
"""These frames may skip the queue, because their order among the others does not matter."""


class Encoded(NamedTuple):
    """A frame as bytes."""

    data: bytes
    may_overtake: bool

    @classmethod
    def of(cls, frame: Frame) -> "Encoded":
        data = frame.SerializeToString()
        return cls(data, len(data) <= SMALL_BYTES and frame.WhichOneof("type") in _OVERTAKING)


class Stream(Protocol):
    def send(self, envelope: bytes) -> None: ...

    def close(self, reason: str) -> None:
        """Delivers what is queued, then ends the stream."""


class Pacer:
    def __init__(self, stream: Stream, link: Link, must_yield: Callable[[Link], bool]) -> None:
        """While `must_yield` is true the window is smaller, leaving the uplink to another link."""
        self._stream = stream
        self.link = link
        self._must_yield = must_yield
        self._waiting: deque[memoryview] = deque()
        self._waiting_bytes = 0
        self._unconfirmed: deque[tuple[int, float]] = deque()
        """The size and the sending time of each piece."""
        self._unconfirmed_bytes = 0
        self._window = FIRST_WINDOW_BYTES
        self._idle_at = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._unconfirmed)

    def send(self, frames: Sequence[Encoded], now: float) -> int:
        """Sends or queues the frames, and returns their size in bytes."""
        was_idle = not self._unconfirmed and now >= self._idle_at
        if was_idle:
            self._window = FIRST_WINDOW_BYTES
        # Small frames are sent whole, unless many small batches are already in flight.
        room = max(self._piece_bytes, SMALL_BYTES)
        if self.link.in_flight_bytes > self._window:
            room = 0
        # In protobuf, concatenated envelopes decode as one envelope with all their frames.
        envelope, size = b"", 0
        for data, may_overtake in frames:
            prefix = _prefix(Envelope.FRAMES_FIELD_NUMBER, len(data))
            added = len(prefix) + len(data)
            size += added
            fits = not self._waiting and len(envelope) + added <= room
            if fits or may_overtake or not self.link.takes_pieces:
                if envelope and len(envelope) + added > ENVELOPE_BYTES:
                    self._stream.send(envelope)
                    envelope = b""
                envelope = b"".join((envelope, prefix, data))
            else:
                self._waiting.append(memoryview(data))
                self._waiting_bytes += len(data)
        if envelope:
            self._stream.send(envelope)
        if self._waiting_bytes > QUEUED_BYTES:
            self._waiting.clear()
            self._stream.close(NOT_READING)
        elif self._waiting:
            if was_idle:
                if self._must_yield(self.link):
                    self._window = 2 * LEAST_PIECE_BYTES
                self._send_piece(LEAST_PIECE_BYTES, now)  # so that the peer sees a start at once
            self._fill_window(now)
        return size

    def on_credit(self, now: float) -> None:
        """Adjusts the window, once the peer has confirmed the oldest piece."""
        if not self._unconfirmed:
            return
        link, yielding = self.link, self._must_yield(self.link)
        size, sent_at = self._unconfirmed.popleft()
        self._unconfirmed_bytes -= size
        self._idle_at = now + IDLE_S
        link.least_round_trip_s = min(link.least_round_trip_s, now - sent_at)
        delay_s = now - sent_at - link.least_round_trip_s
        allowed_s = YIELDING_DELAY_S if yielding else DELAY_S
        growth = 3.0 if delay_s < QUICK_S else min(allowed_s / delay_s - 1, 0.25)
        least = LEAST_PIECE_BYTES if yielding else LEAST_WINDOW_BYTES
        self._window = min(max(self._window + int(growth * size), least), QUEUED_BYTES)
        self._fill_window(now)

    def close(self, reason: str, now: float) -> None:
        while self._waiting:
            self._send_piece(LARGEST_PIECE_BYTES, now)
        self._stream.close(reason)

    @property
    def _piece_bytes(self) -> int:
        return min(max(self._window // 4, LEAST_PIECE_BYTES), LARGEST_PIECE_BYTES)

    def _fill_window(self, now: float) -> None:
        while self._waiting and self._unconfirmed_bytes < self._window:
            self._send_piece(self._piece_bytes, now)

    def _send_piece(self, size: int, now: float) -> None:
        rest = self._waiting.popleft()
        is_last = len(rest) <= size
        if not is_last:
            self._waiting.appendleft(rest[size:])
        size = min(size, len(rest))
        self._waiting_bytes -= size
        self._unconfirmed.append((size, now))
        self._unconfirmed_bytes += size
        self._stream.send(enveloped_piece(rest[:size], is_last))


def enveloped_piece(content: memoryview, is_last: bool) -> bytes:
    """An encoded `Envelope` with one `Piece`. Protobuf would copy the content six times for it."""
    start = _prefix(Piece.CONTENT_FIELD_NUMBER, len(content))
    end = Piece(last=is_last).SerializeToString()
    for field in (Frame.PIECE_FIELD_NUMBER, Envelope.FRAMES_FIELD_NUMBER):
        start = _prefix(field, len(start) + len(content) + len(end)) + start
    return b"".join((start, content, end))


def _prefix(field: int, size: int) -> bytes:
    """What protobuf writes before a field of this many bytes: its tag and its size, as varints."""
    prefix = bytearray()
    for number in (field << 3 | 2, size):
        while number > 0x7F:
            prefix.append(number & 0x7F | 0x80)
            number >>= 7
        prefix.append(number)
    return bytes(prefix)
