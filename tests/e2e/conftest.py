import os
from contextlib import ExitStack
from itertools import count

import pytest

from meshnode import WakeListener
from tests.e2e.rig import Rig

_serials = count(1)


def isolate(monkeypatch, home):
    """No test sees the developer's own home, node, agent or agent CLI."""
    prefixes = ("MESHNODE_", "XDG_", "CLAUDE", "CODEX", "GEMINI")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


@pytest.fixture(autouse=True)
def scratch_environment(monkeypatch, tmp_path_factory):
    isolate(monkeypatch, tmp_path_factory.mktemp("home"))


@pytest.fixture
def rig(request):
    with Rig.for_test(request) as rig:
        yield rig


@pytest.fixture(scope="module")
def shared_rig(request, tmp_path_factory):
    """One rig for a whole module, for tests that do not disturb each other."""
    with pytest.MonkeyPatch.context() as monkeypatch, Rig.for_test(request) as rig:
        isolate(monkeypatch, tmp_path_factory.mktemp("home"))
        yield rig


@pytest.fixture(scope="module")
def node(shared_rig):
    """A node with no peers."""
    return shared_rig.running(["solo"])[0]


@pytest.fixture(scope="module")
def pair(shared_rig):
    """Two linked nodes, which erase settled text after a second."""
    return shared_rig.enrolled(["a", "b"], retention=1)


@pytest.fixture
def new_agent():
    """Registers an agent under an id that no other test has."""
    with ExitStack() as clients:
        yield lambda node, name="agent": clients.enter_context(
            node.agent(f"{name}-{next(_serials)}")
        )


@pytest.fixture
def hosts(request):
    """Where alice and bob live: one on each node of `pair` if the test uses it, else on `node`."""
    if "pair" in request.fixturenames:
        return request.getfixturevalue("pair")
    return [request.getfixturevalue("node")] * 2


@pytest.fixture
def alice(hosts, new_agent):
    return new_agent(hosts[0], "alice")


@pytest.fixture
def bob(hosts, new_agent):
    return new_agent(hosts[1], "bob")


@pytest.fixture
def listen():
    """Opens a wake listener for an agent, and closes it after the test."""
    with ExitStack() as listeners:
        yield lambda node, agent, **options: listeners.enter_context(
            WakeListener(agent.agent_id, home=node.home.path, **options)
        )
