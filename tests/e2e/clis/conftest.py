import shutil

import pytest

from tests.e2e.clis.desk import open_desk
from tests.e2e.clis.enclosure import need_enclosures
from tests.e2e.clis.packages import need_packages
from tests.e2e.clis.terminal import Terminal
from tests.e2e.clis.vendors import VENDORS
from tests.e2e.fleet.needs import need


@pytest.fixture(scope="module")
def nodes(shared_rig):
    need_enclosures()
    need_packages()
    return shared_rig.enrolled(["here", "there"])


@pytest.fixture
def node(nodes):
    return nodes[0]


@pytest.fixture
def alice(nodes, new_agent, bob, shared_rig):
    """She writes to bob from the other node."""
    agent = new_agent(nodes[1], "alice")
    shared_rig.converge()
    return agent


@pytest.fixture(params=VENDORS, ids=lambda vendor: vendor.name)
def vendor(request):
    return request.param


@pytest.fixture
def desk(vendor, node, bob):
    """Its project is bound to bob."""
    with open_desk(vendor, node) as desk:
        desk.install(bob, desk.project)
        yield desk


@pytest.fixture
def open_terminal(desk):
    need(shutil.which("tmux") and shutil.which("ps"), "tmux and ps")
    opened = []

    def open_terminal(folder):
        opened.append(Terminal(desk, folder, desk.vendor.interactive))
        return opened[-1]

    yield open_terminal
    for terminal in opened:
        print(f"--- screen\n{terminal.screen}")
