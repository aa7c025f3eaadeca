"""Nodes with HTTP on, their API keys, and clients for them."""

import json
from contextlib import contextmanager

import httpx

from meshnode.lab.mesh import PATIENCE_S
from meshnode.wire.v1.api_pb2 import ChangeToken, Request


def serving(rig, names, **settings):
    """Started, each with HTTP on a free loopback port. Several are linked as full replicas."""
    nodes = [rig.add(name, http_listen=rig.free_address(), **settings) for name in names]
    rig.start(nodes)
    if len(nodes) > 1:
        rig.enroll_all()
        rig.converge()
    return nodes


def url_of(node):
    """As MESHNODE_URL takes it: without /api/v1."""
    return node.config.http_settings(node.home).url


def api_key(node, agent_id=None):
    """For an agent, which this registers, or else for the operator."""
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
