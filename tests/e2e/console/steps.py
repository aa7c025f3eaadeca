"""Login links, and sessions without a browser."""

from contextlib import contextmanager

import httpx

from meshnode.client.connection import call_once
from meshnode.client.identity import Identity
from meshnode.client.results import document
from meshnode.lab.mesh import PATIENCE_S
from meshnode.wire.v1.api_pb2 import OpenConsole, Request
from tests.e2e.http.steps import body_of, url_of


def link(node, agent=None):
    """Returns a login link, by the same call as `meshnode console`."""
    request = Request(open_console=OpenConsole(agent_id=agent.agent_id if agent else ""))
    return document(call_once(Identity(node.home), request))["url"]


def request(node, method, path, secret=None, **headers):
    if secret:
        headers["Authorization"] = f"Bearer {secret}"
    url = url_of(node) + path
    return httpx.request(method, url, headers=headers, timeout=PATIENCE_S, trust_env=False)


def spend(node, url, **headers):
    return request(node, "POST", "/console/data/login", url.partition("#code=")[2], **headers)


@contextmanager
def session(node, agent=None):
    """An httpx client whose paths are under /console/data. It has its `secret`."""
    secret = body_of(spend(node, link(node, agent)))["session"]
    with httpx.Client(
        base_url=f"{url_of(node)}/console/data",
        headers={"Authorization": f"Bearer {secret}"},
        timeout=PATIENCE_S,
        trust_env=False,
    ) as client:
        client.secret = secret
        yield client
