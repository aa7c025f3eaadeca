"""A client behind an HTTP proxy, which a thread on loopback plays."""

import asyncio
import socketserver
import threading

import pytest

from meshnode import AsyncClient, Client, UnavailableError


class DeadEnd(socketserver.BaseRequestHandler):
    """Accepts a tunnel and closes it in the TLS handshake, as if the node behind it were down."""

    def handle(self):
        self.request.recv(65536)
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        self.request.recv(65536)


@pytest.fixture
def dead_end(monkeypatch):
    with socketserver.TCPServer(("127.0.0.1", 0), DeadEnd) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        yield
        proxy.shutdown()


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_failed_tunnels_do_not_pile_up_in_the_pool(kind, dead_end):
    client = kind("ai:alice", url="https://node.invalid", api_key="unused")
    with asyncio.Runner() as runner:
        finish = runner.run if kind is AsyncClient else lambda result: result
        for _ in range(5):
            with pytest.raises(UnavailableError, match="through the proxy"):
                finish(client.inbox())
        assert len(client._transport._pool._pool.connections) <= 1
        finish(client.close())
