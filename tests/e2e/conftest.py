import os

import pytest

from tests.e2e.rig import Rig


@pytest.fixture(autouse=True)
def scratch_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's own home, node or agent."""
    for name in [name for name in os.environ if name.startswith(("MESHNODE_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
