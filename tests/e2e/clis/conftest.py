import shutil

import pytest

from tests.e2e.clis.cli_user import open_user
from tests.e2e.clis.packages import need_packages
from tests.e2e.clis.sandbox import need_sandboxes
from tests.e2e.clis.terminal import Terminal
from tests.e2e.clis.vendors import VENDORS
from tests.needs import need


@pytest.fixture(scope="module")
def nodes(shared_rig):
    need_sandboxes()
    need_packages()
    return shared_rig.enrolled(["here", "there"])


@pytest.fixture
def node(nodes):
    return nodes[0]


@pytest.fixture
def alice(nodes, new_agent, bob, shared_rig):
    """An agent on the other node than bob's."""
    agent = new_agent(nodes[1], "alice")
    shared_rig.converge()
    return agent


@pytest.fixture(params=VENDORS, ids=lambda vendor: vendor.name)
def vendor(request):
    return request.param


@pytest.fixture
def user(vendor, node, bob):
    """A user of the CLI, in whose project meshnode is installed for bob."""
    with open_user(vendor, node) as user:
        user.install(bob, user.project)
        yield user


@pytest.fixture
def open_terminal(user):
    need(shutil.which("tmux") and shutil.which("ps"), "tmux and ps")
    opened = []

    def open_terminal(folder):
        opened.append(Terminal(user, folder, user.vendor.interactive))
        return opened[-1]

    yield open_terminal
    for terminal in opened:
        print(f"--- screen\n{terminal.screen}")
