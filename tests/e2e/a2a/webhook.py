"""A receiver of pushes, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from meshnode.lab.mesh import wait_for
from tests.e2e.a2a.steps import state

HANG = 0


class Webhook:
    def __init__(self, *first, then=200, location=None, tls=None):
        """It answers with the statuses in `first`, and after those always with `then`."""
        self.then, self.attempts = then, []
        self._first, self._location, self._closing = list(first), location, threading.Event()
        handler = type("Handler", (BaseHTTPRequestHandler,), {"do_POST": lambda h: self._take(h)})
        handler.log_message = lambda *_: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def taken(self):
        return [each.event for each in self.attempts if each.status == 200]

    def until(self, wanted):
        """The events that it has taken, once one has that state."""
        wait_for(f"a push that says {wanted}", lambda: wanted in map(state, self.taken))
        return self.taken

    def _take(self, request):
        event = json.loads(request.rfile.read(int(request.headers["content-length"])))
        status = self._first.pop(0) if self._first else self.then
        self.attempts.append(
            SimpleNamespace(event=event, status=status, headers=request.headers, path=request.path)
        )
        if status == HANG:
            self._closing.wait()
            return
        request.send_response(status)
        if self._location:
            request.send_header("Location", self._location)
        request.end_headers()
