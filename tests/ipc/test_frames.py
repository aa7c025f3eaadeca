import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshnode.ipc.frames import FrameReader, frame
from meshnode.ipc.server import to_failure
from meshnode.model.errors import InvalidError, TooLargeError
from meshnode.wire.v1.api_pb2 import Login


@given(st.lists(st.binary(max_size=40)), st.integers(1, 50))
def test_frames_survive_any_cutting(signatures, step):
    stream = b"".join(frame(Login(signature=each)) for each in signatures)
    reader, read = FrameReader(100), []
    for start in range(0, len(stream), step):
        reader.feed(stream[start : start + step])
        read += (Login.FromString(data).signature for data in reader)
    assert read == signatures


def test_an_oversized_frame_is_refused_from_its_length():
    reader = FrameReader(100)
    reader.feed((101).to_bytes(4))
    with pytest.raises(TooLargeError):
        list(reader)


def test_an_error_that_names_an_undecodable_path_can_be_sent():
    assert to_failure(InvalidError("/caf\udce9")).message == r"/caf\udce9"
