import os
from contextlib import ExitStack
from itertools import count

import pytest

from meshnode import WakeListener
from tests.e2e.rig import Rig

_serials = count(1)


def _isolate(monkeypatch, home):
    """No test sees the developer's own home, node or agent."""
    for name in [name for name in os.environ if name.startswith(("MESHNODE_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


@pytest.fixture(autouse=True)
def scratch_environment(monkeypatch, tmp_path_factory):
    _isolate(monkeypatch, tmp_path_factory.mktemp("home"))


@pytest.fixture
def rig(request):
    with Rig.for_test(request) as rig:
        yield rig


@pytest.fixture(scope="module")
def shared_rig(request, tmp_path_factory):
    """For tests that do not disturb each other."""
    with pytest.MonkeyPatch.context() as monkeypatch, Rig.for_test(request) as rig:
        _isolate(monkeypatch, tmp_path_factory.mktemp("home"))
        yield rig


@pytest.fixture(scope="module")
def node(shared_rig):
    """A node with no peers."""
    return shared_rig.running(["solo"])[0]


@pytest.fixture
def new_agent():
    """Registers an agent under an id that no other test has."""
    with ExitStack() as clients:
        yield lambda node, name="agent": clients.enter_context(
            node.agent(f"{name}-{next(_serials)}")
        )


@pytest.fixture
def alice(node, new_agent):
    return new_agent(node, "alice")


@pytest.fixture
def bob(node, new_agent):
    return new_agent(node, "bob")


@pytest.fixture
def listen():
    """A listener that the hub has admitted."""
    with ExitStack() as listeners:
        yield lambda node, agent, **options: listeners.enter_context(
            WakeListener(agent.agent_id, home=node.home.path, **options)
        )
