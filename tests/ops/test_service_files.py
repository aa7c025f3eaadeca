"""What `service` refuses before it asks a supervisor. No supervisor is on the PATH here."""

import sys
from pathlib import Path

import pytest

from tests.e2e.rig import ask, refused, run

pytestmark = pytest.mark.processes(fresh=True)


@pytest.fixture
def node(rig, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    return rig.add("a")


def test_a_host_without_a_supervisor_is_told_to_use_up(node):
    said = refused(node, "service", "install")
    assert "on the PATH" in said and said.endswith(" up\n")
    assert not list(Path.home().iterdir())


@pytest.mark.parametrize("is_link", [False, True], ids=["file", "masked"])
def test_a_file_that_is_not_ours_is_left_alone(node, is_link):
    file = Path(ask(node, "service", "install", "--dry-run")["file"])
    file.parent.mkdir(parents=True)
    file.symlink_to("/dev/null") if is_link else file.write_bytes(b"mine\xff")
    for action in ("install", "uninstall"):
        assert "was not written by meshnode" in refused(node, "service", action)
    assert file.is_symlink() if is_link else file.read_bytes() == b"mine\xff"


def test_a_line_break_in_the_home_cannot_add_a_setting(node, tmp_path):
    home = tmp_path / "a\nExecStartPre=x"
    command = [sys.executable, "-m", "meshnode", "--home", home, "service", "install"]
    assert "control character" in run(command, status=1).err
    assert not home.exists()
