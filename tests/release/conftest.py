import os

import pytest

from tests.release.hosts import Fleet
from tests.release.releases import RELEASES, ROOT, Installation, check_out

_HIDDEN = ("MESHNODE_", "XDG_", "CLAUDE", "CODEX", "GEMINI", "PYTHONPATH", "NOTIFY_SOCKET")


@pytest.fixture(scope="module", autouse=True)
def scratch_home(tmp_path_factory):
    """No test sees the developer's own home, node, agent or copy of the package."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in [name for name in os.environ if name.startswith(_HIDDEN)]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session", params=RELEASES)
def old(request, tmp_path_factory):
    """An installation of a past release."""
    source = check_out(request.param, tmp_path_factory.mktemp("release"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("PYTHONPATH", raising=False)
        installation = Installation(tmp_path_factory.mktemp("old"), source)
    assert installation.version == request.param
    return installation


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    """An installation of this tree."""
    return Installation(tmp_path_factory.mktemp("new"), ROOT)


@pytest.fixture
def fleet():
    with Fleet() as fleet:
        yield fleet


@pytest.fixture(scope="module")
def shared_fleet(scratch_home, old):
    with Fleet() as fleet:
        yield fleet
