"""The port's limits, without a network."""

import asyncio
from unittest.mock import Mock, patch

import pytest

from meshnode.federation import pacing, server, streams
from meshnode.wire.v1.link_pb2 import Envelope, Frame, JoinResponse, Piece


def test_other_work_runs_between_the_turns_of_a_long_envelope():
    frames = [Frame(credit=number) for number in range(3 * streams.SLICE_FRAMES + 1)]
    incoming, heard, events = [None, Envelope(frames=frames).SerializeToString()], [], []

    async def read():
        return incoming.pop()

    def receive(_, part):
        heard.extend(part)
        events.append("turn")
        asyncio.get_running_loop().call_soon(events.append, "other work")

    async def run():
        driver = Mock(receive_frames=receive, state=Mock(sources={}))
        driver.decode = lambda _, data: Envelope.FromString(data).frames
        await streams.GrpcStream(read, None).run(driver, b"")

    asyncio.run(run())
    assert heard == frames and events == ["turn", "other work"] * 4


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("size", [1, 120, 127, 128, 16_376, 16_384, pacing.LARGEST_PIECE_BYTES])
def test_a_piece_is_encoded_as_protobuf_would(size, is_last):
    content = b"x" * size
    expected = Envelope(frames=[Frame(piece=Piece(content=content, last=is_last))])
    assert pacing.enveloped_piece(memoryview(content), is_last) == expected.SerializeToString()


def test_a_peer_that_does_not_read_loses_its_link():
    async def run():
        stream = streams.GrpcStream(asyncio.Event().wait, lambda _: asyncio.Event().wait())
        envelope = bytes(pacing.ENVELOPE_BYTES)
        for _ in range(streams.QUEUED_BYTES // len(envelope) + 2):
            stream.send(envelope)
        return await stream.run(Mock(decode=lambda *_: ()), b"")

    assert "does not read" in asyncio.run(run())


def test_joins_are_bounded_in_size_and_number():
    async def run():
        admitted = asyncio.Event()

        async def admit(*_):
            await admitted.wait()
            return JoinResponse()

        port = server.FederationServer(None, None, Mock(), admit)
        requests = [bytes(server.JOIN_BYTES + 1), *[b""] * (server.JOINS + 1)]
        calls = [asyncio.create_task(port._join(each, Mock())) for each in requests]
        await calls[-1]
        admitted.set()
        return [*await asyncio.gather(*calls), await port._join(b"", Mock())]

    with patch.object(server, "_caller"):
        large, *waiting, extra, later = (
            JoinResponse.FromString(a).refusal for a in asyncio.run(run())
        )
    assert "larger" in large and "Try again" in extra and not any([*waiting, later])


def test_refused_calls_cannot_fill_the_log(caplog):
    log = server.RefusalLog()
    log.review(0.0)
    for number in range(10 * server.LINES):
        log.on_stream_ended("b", f"reason {number}")
    assert len(caplog.messages) == server.LINES + 1
    log.review(server.REPEAT_S)
    log.note("news")
    assert caplog.messages[-1] == "news"
