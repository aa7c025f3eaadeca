"""A TCP tunnel on loopback that is slow, and buffers without bound as `ssh -L` nearly does."""

import queue
import socket
import threading
import time
from contextlib import suppress

_CHUNK_BYTES = 1024


class Tunnel:
    def __init__(self, listen, target, kbit_s):
        assert listen.ip.is_loopback and target.ip.is_loopback
        self._target, self._bytes_per_s = target, kbit_s * 125
        self._listener = socket.create_server((listen.host, listen.port))
        self._sockets = [self._listener]
        self.carried = 0
        self.is_black_hole = False
        _start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection((self._target.host, self._target.port))
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    chunks = queue.SimpleQueue()
                    _start(self._read, source, chunks)
                    _start(self._write, sink, chunks)

    def _read(self, source, chunks):
        with suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                chunks.put((time.monotonic(), chunk))
        chunks.put(None)

    def _write(self, sink, chunks):
        free_at = 0.0
        with suppress(OSError):
            for read_at, chunk in iter(chunks.get, None):
                free_at = max(free_at, read_at) + len(chunk) / self._bytes_per_s
                time.sleep(max(free_at - time.monotonic(), 0))
                if not self.is_black_hole:
                    self.carried += len(chunk)
                    sink.sendall(chunk)
            if not self.is_black_hole:
                sink.shutdown(socket.SHUT_WR)


def _start(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()
