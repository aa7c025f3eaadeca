from contextlib import ExitStack
from itertools import count

import pytest

from tests.e2e.conftest import isolate
from tests.e2e.http.steps import api_key, rest, serving
from tests.e2e.rig import Rig

_serials = count(1)


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    """A node with no peers, shared by the tests of this folder that do not disturb each other."""
    with Rig() as rig:
        with pytest.MonkeyPatch.context() as monkeypatch:
            isolate(monkeypatch, tmp_path_factory.mktemp("home"))
            origins = ("https://app.example",)
            [node] = serving(
                rig, ["solo"], http_allowed_hosts=("*.mesh.example",), http_allowed_origins=origins
            )
        yield node


@pytest.fixture
def new_client():
    """Makes a REST client for a new agent, with its own `agent_id`, `key` and `namespace`."""
    with ExitStack() as clients:

        def new(node, name="agent"):
            agent_id = f"{name}-http-{next(_serials)}"
            key = api_key(node, agent_id)
            client = clients.enter_context(rest(node, key))
            client.agent_id, client.key, client.namespace = agent_id, key, f"of/{agent_id}"
            return client

        yield new


@pytest.fixture
def alice(node, new_client):
    return new_client(node, "alice")


@pytest.fixture
def bob(node, new_client):
    return new_client(node, "bob")


@pytest.fixture
def operator(node):
    with rest(node, api_key(node)) as client:
        yield client
