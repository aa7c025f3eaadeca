"""A model server whose answers the test gives. The CLI waits meanwhile, in a known state."""

import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count


class Request:
    def __init__(self, api, serial, body):
        self.body = body
        self.tools = api.tools(body)
        self.answers = queue.SimpleQueue()
        self._api = api
        self._serial = serial

    @property
    def text(self):
        """All that the model was sent."""
        return json.dumps(self.body)

    @property
    def news(self):
        """What has been added since the model's last answer."""
        return json.dumps(self._api.news(self.body))

    def offers(self, tool):
        """The tool's name with whatever prefix the CLI gives it, or None."""
        return next((name for name in self.tools if name.endswith(tool)), None)

    def say(self, text):
        self.answers.put(self._api.text(self._serial, text))

    def call(self, tool, **arguments):
        assert self.offers(tool), f"{tool} is not among {self.tools}"
        self.answers.put(self._api.call(self._serial, self.offers(tool), arguments))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.api.is_generation(self.path.partition("?")[0]):
            self.send_error(404)
            return
        events = self.server.answer(json.loads(body))
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def do_GET(self):
        self.send_error(404)

    def log_message(self, form, *values):
        print("model server:", form % values)


class Model(ThreadingHTTPServer):
    def __init__(self, listener, api):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.api = api
        self.requests = []
        """The requests of the conversation, in order."""
        self._serials = count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        for request in self.requests:
            request.answers.put([])

    def answer(self, body):
        request = Request(self.api, next(self._serials), body)
        if request.tools:
            self.requests.append(request)
        else:
            request.say("An aside.")  # a title for the session, or the like
        return request.answers.get()
