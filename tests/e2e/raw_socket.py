"""A connection to a node's Unix socket that sends any bytes, with none of the SDK's checks."""

from contextlib import suppress

from meshnode.client.identity import read_challenge
from meshnode.ipc import unix
from meshnode.ipc.frames import FrameReader
from meshnode.lab.mesh import PATIENCE_S
from meshnode.model import limits


class RawSocket:
    def __init__(self, path):
        self.socket = unix.connect(path, PATIENCE_S)
        self._frames = FrameReader(limits.RESPONSE_BYTES)
        self.challenge = self._read()
        self.nonce = read_challenge(self.challenge).nonce

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def read(self, kind):
        """Reads one message of this type, or None if the node has closed the connection."""
        data = self._read()
        return None if data is None else kind.FromString(data)

    def _read(self):
        with suppress(ConnectionResetError):
            while (data := next(iter(self._frames), None)) is None:
                if not (received := self.socket.recv(65536)):
                    break
                self._frames.feed(received)
            return data
        return None
