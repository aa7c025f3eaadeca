"""Nodes with HTTP on, their API keys, and clients for them."""

import http.client
import json
import socket
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from meshnode.lab.mesh import PATIENCE_S
from meshnode.wire.v1.api_pb2 import ChangeToken, Request, Response
from tests.e2e.fork_server import MAY_FORK, ForkedNode


def serving(rig, names, **settings):
    """Starts nodes with HTTP on free loopback ports. Several are linked as full replicas."""
    nodes = [rig.add(name, http_listen=rig.free_address(), **settings) for name in names]
    rig.start(nodes)
    if len(nodes) > 1:
        rig.enroll_all()
        rig.converge()
    return nodes


def patched_node(rig, name, code, *, forked=False, **settings):
    """A node, not started, whose processes first run this Python, with `http_limits` in it.

    `forked` is quicker, but the code then runs after meshnode's imports and cannot affect them.
    """
    node = rig.add(name, ForkedNode, **{"http_listen": rig.free_address(), **settings})
    program = MAY_FORK if forked else ""
    program += "from meshnode.doors.http import http_limits\n"
    program += f"{code}\nimport meshnode.cli.main as m\nm.main()"
    python, _, _, *rest_of_it = node.command()
    node.command = lambda *words: [python, "-c", program, *rest_of_it, *words]
    return node


def url_of(node):
    """Returns the node's URL without /api/v1, which is the form that MESHNODE_URL takes."""
    return node.config.http_settings(node.home).url


def api_key(node, agent_id=None):
    """Registers the agent and returns its API key. With no agent, the key is the operator's."""
    if agent_id:
        node.agent(agent_id).close()
    call = ChangeToken(action=ChangeToken.ACTION_MAKE, agent_id=agent_id)
    return node.call(Request(change_token=call))["token"]


def revoke(node, key):
    node.call(Request(change_token=ChangeToken(action=ChangeToken.ACTION_REVOKE, id=key)))


def rest(node, key=None, acting=None, verify=False):
    """An httpx client whose paths are under /api/v1. For TLS, `verify` is an SSL context."""
    headers = {"X-API-Key": key, "X-Agent-Id": acting}
    return httpx.Client(
        base_url=f"{url_of(node)}/api/v1",
        headers={name: value for name, value in headers.items() if value},
        timeout=PATIENCE_S,
        trust_env=False,
        verify=verify,
    )


def body_of(response, status=200):
    assert response.status_code == status, response.text[:2000]
    return response.json()


def refusal(response, status, code):
    """The text of an error, which must be in the form of all errors."""
    body = body_of(response, status)
    assert (body["code"], response.headers["content-type"]) == (code, "application/json")
    return body["error"]


def send(sender, recipient, text="hello", **fields):
    body = {"target_agent_id": recipient.agent_id, "content": text, **fields}
    return body_of(sender.post("/notify", json=body), 201)


def store(client, content="text", **fields):
    body = {"content": content, "namespace": client.namespace, **fields}
    return body_of(client.post("/memories", json=body), 201)


def read(client, path, **query):
    return body_of(client.get(path, params=query))


def call(client, **request):
    response = client.post("/call", content=Request(id=7, **request).SerializeToString())
    assert response.headers["content-type"] == "application/x-protobuf", response.text
    return Response.FromString(response.content)


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next((s.value for s in samples if s[:2] == (f"meshnode_{name}", labels)), None)


class Raw:
    """A connection for what no client library would send."""

    def __init__(self, node, first=b""):
        address = node.config.http_listen
        self.socket = socket.create_connection((address.host, address.port), PATIENCE_S)
        self.socket.sendall(first)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def answer(self):
        with http.client.HTTPResponse(self.socket) as response:
            response.begin()
            return httpx.Response(
                response.status, headers=response.getheaders(), content=response.read()
            )

    def rest(self):
        """Reads until the node closes the connection, and returns those bytes."""
        with self.socket.makefile("rb") as file:
            return file.read()


def head(request, key, *lines):
    method, path = request.split()
    start = (f"{method} /api/v1{path} HTTP/1.1", "Host: localhost", f"X-API-Key: {key}")
    return "\r\n".join((*start, *lines, "", "")).encode()


class Events:
    def __init__(self, response):
        self._lines = response.iter_lines()
        self.last_id = None

    def next(self):
        """The next wake line, or None at the end of the stream."""
        for line in self._lines:
            name, _, value = line.partition(": ")
            assert name in ("", "id", "data"), line
            if name == "id":
                self.last_id = value
            elif name == "data":
                return json.loads(value)
        return None


@contextmanager
def streaming(client, last_id=None, **query):
    """An open stream whose welcome has come, and is in `welcome`."""
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with client.stream("GET", "/inbox/stream", params=query, headers=headers) as response:
        assert response.status_code == 200, response.read()
        events = Events(response)
        events.welcome = events.next()
        assert events.welcome["reason"] == "welcome"
        yield events
