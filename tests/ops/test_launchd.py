"""launchd itself is not here. A stand-in for `launchctl` runs the job that the plist describes."""

import plistlib
import socket
import subprocess
from pathlib import Path

import pytest

from meshnode.client.connection import answers
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node import init_systems
from meshnode.node.home_lock import node_pid
from meshnode.node.init_systems import InitSystemError
from meshnode.node.user_service import UserService
from tests.ops.programs import OPS

pytestmark = pytest.mark.processes(fresh=True)


class Launchctl:
    def __init__(self):
        self.job = self.process = None

    def __call__(self, program, verb, target, file=None):
        if verb == "bootstrap":
            assert self.job is None
            self.job = plistlib.loads(Path(file).read_bytes())
        elif verb == "enable" or (verb == "print" and target.count("/") == 1):
            return ""
        elif self.job is None or not target.endswith(f"/{self.job['Label']}"):
            raise InitSystemError("Could not find service.")
        if verb in ("bootstrap", "kickstart"):
            with Path(self.job["StandardErrorPath"]).open("ab") as log:
                self.process = subprocess.Popen(self.job["ProgramArguments"], stderr=log)
        elif verb == "bootout":
            self.end()
            self.job = None
        return f"\tpid = {self.process.pid}\n" if self.process.poll() is None else ""

    def end(self):
        if self.process:
            self.process.terminate()
            self.process.wait()


@pytest.fixture
def launchctl(monkeypatch):
    monkeypatch.setattr(init_systems, "run_command", launchctl := Launchctl())
    yield launchctl
    launchctl.end()


def test_a_launch_agent_from_install_to_uninstall(rig, launchctl):
    home = rig.add("a").home
    home = Home(home.path.rename(rig.path / '<a> & "b\'s" -- 100% $HOME'))
    service = UserService(home, init_systems.Launchd(home))
    assert service.install()
    assert node_pid(home) == launchctl.process.pid
    assert service.init_system.file.parent == Path.home() / "Library/LaunchAgents"
    assert not service.install()

    assert service.down() and not answers(home)
    assert service.up() == (True, [])
    launchctl.end()  # as by a signal, which leaves the job loaded
    assert service.up() == (True, [])
    assert node_pid(home) == launchctl.process.pid

    assert service.uninstall() == []
    assert not answers(home) and not service.init_system.file.exists()


def test_a_start_that_fails_gives_its_cause_and_leaves_no_job(rig, launchctl):
    node = rig.add("a")
    service, listen = UserService(node.home, init_systems.Launchd(node.home)), node.config.listen
    with socket.create_server((listen.host, listen.port)):  # noqa: SIM117
        with pytest.raises(MeshnodeError, match=f"did not start.*{listen.port}"):
            service.install()
    assert launchctl.job is None and not service.init_system.file.exists()


@pytest.mark.parametrize(("version", "warns"), [("14.7.1", False), ("15.0", True), ("26.1", True)])
def test_it_warns_where_macos_may_keep_an_agent_off_the_lan(monkeypatch, tmp_path, version, warns):
    monkeypatch.setattr("platform.mac_ver", lambda: (version, ("", "", ""), "arm64"))
    assert ("Local Network" in "".join(init_systems.Launchd(Home(tmp_path)).warnings())) is warns


def test_the_daemon_s_plist_is_the_agent_s_with_a_user():
    daemon = plistlib.loads((OPS / "launchd/meshnode.plist").read_bytes())
    home = Home(Path("/Users/YOU/Library/Application Support/meshnode"))
    agent = plistlib.loads(init_systems.Launchd(home).definition().encode())
    assert daemon.pop("ProgramArguments")[1:] == agent.pop("ProgramArguments")[4:]
    assert daemon == {**agent, "Label": "meshnode", "UserName": "YOU"}
