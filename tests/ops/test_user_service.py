"""`service install` under a real `systemd --user`, on a scratch host."""

import itertools

import pytest

from meshnode.lab.mesh import wait_for
from tests.ops.host import booted

UID = "1000"
AWKWARD = '100%h $HOME ${X} "it\'s" \\n größe;'
MANAGER = f"""[Service]
Type=notify
User={UID}
Delegate=yes
RuntimeDirectory=user/{UID}
RuntimeDirectoryMode=0700
Environment=XDG_RUNTIME_DIR=/run/user/{UID}
ExecStart=/usr/lib/systemd/systemd --user
"""
_ports = itertools.count(9100)


class Desk:
    """One home of the user, who has a session unless told otherwise."""

    def __init__(self, host, home, python="/opt/venv/bin/python"):
        self.host, self.home, self._python = host, home, python

    def run(self, *words, session=True, **options):
        variables = ["HOME=/home/user", *[f"XDG_RUNTIME_DIR=/run/user/{UID}"] * session]
        return self.host.run_as(UID, "env", *variables, *words, **options)

    def cli(self, *words, **options):
        return self.run(self._python, "-m", "meshnode", "--home", self.home, *words, **options)

    def ask(self, *words, **options):
        return self.cli(*words, "--json", **options).json

    def init(self, port=None):
        self.port = port or next(_ports)
        self.cli("init", "--listen", f"127.0.0.1:{self.port}", "--http", "off")
        return self

    def shown(self, service, name):
        words = ("show", "--value", "--property", name, service["service"])
        return self.run("systemctl", "--user", *words).out.strip()

    def is_supervised(self, service):
        return self.shown(service, "MainPID") == str(self.ask("status")["pid"])


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with booted(tmp_path_factory.mktemp("root")) as host:
        host.make_venv("/opt/venv", "--without-pip", sees=("/opt/libraries", "/opt/source"))
        host.write("/etc/passwd", f"root:x:0:0::/root:\nuser:x:{UID}:{UID}::/home/user:/bin/sh\n")
        host.write("/etc/group", f"root:x:0:\nuser:x:{UID}:\n")
        host.run("install", "-d", "-o", UID, "-g", UID, "/home/user")
        host.write("/etc/systemd/system/session.service", MANAGER)
        host.run("systemctl", "start", "session")
        yield host


@pytest.fixture
def new_desk(host):
    desks = []

    def new_desk(folder=None, **options):
        desks.append(Desk(host, f"/home/user/{folder or next(_ports)}", **options))
        return desks[-1]

    yield new_desk
    for desk in desks:
        desk.cli("down")


def test_a_service_from_install_to_uninstall(new_desk, host):
    desk = new_desk(".local/state/meshnode").init()
    before = desk.ask("up")["pid"]
    service = desk.ask("service", "install")
    assert service["file"] == "/home/user/.config/systemd/user/meshnode.service"
    assert (service["changed"], service["started"]) == (True, True)
    assert "enable-linger" in service["warnings"][0]
    assert desk.is_supervised(service)
    assert not host.path(f"/proc/{before}").exists()
    assert not desk.run("systemd-analyze", "--user", "verify", service["file"]).err

    pid = desk.shown(service, "MainPID")
    assert desk.ask("service", "install") == {**service, "changed": False, "started": False}
    assert desk.shown(service, "MainPID") == pid

    host.run("kill", "-9", pid)
    wait_for("a new node", lambda: desk.shown(service, "MainPID") not in (pid, "0"))
    host.run("systemctl", "restart", "session")
    wait_for("a start at login", lambda: desk.shown(service, "ActiveState") == "active")

    assert desk.ask("down") == {"stopped": True}
    assert desk.shown(service, "ActiveState") == "inactive"
    assert desk.ask("up")["started"]
    assert desk.is_supervised(service)

    assert desk.ask("service", "uninstall", "--dry-run")["changed"]
    assert desk.is_supervised(service)
    assert desk.ask("service", "uninstall")["changed"]
    assert "not running" in desk.cli("status", status=1).err
    assert desk.shown(service, "LoadState") == "not-found"
    assert not list(host.path("/home/user/.config").rglob("meshnode.service"))
    assert host.path(f"{desk.home}/node.key").exists()
    assert not desk.ask("service", "uninstall")["changed"]


def test_two_homes_and_pythons_with_awkward_paths(new_desk, host):
    services = {}
    for name in (AWKWARD, "50% of $5 "):
        host.run("cp", "-a", "/opt/venv", f"/opt/{name}")
        desk = new_desk(name, python=f"/opt/{name}/bin/python").init()
        services[desk] = desk.ask("service", "install")
    for desk, service in services.items():
        assert desk.is_supervised(service)

    first, second = services
    host.run("ln", "-s", first.home, "/home/user/link")
    assert new_desk("link").ask("service", "uninstall")["changed"]
    first.cli("status", status=1)
    assert second.is_supervised(services[second])

    moved = new_desk("50% of $5 ")
    assert moved.ask("service", "install")["changed"]
    assert moved.is_supervised(services[second])
    command = host.path(f"/proc/{moved.shown(services[second], 'MainPID')}/cmdline").read_text()
    assert command.startswith("/opt/venv/")


def test_a_node_that_cannot_start_leaves_no_service(new_desk, host):
    holder = new_desk().init()
    holder.cli("up")
    desk = new_desk().init(holder.port)
    plan = desk.ask("service", "install", "--dry-run")
    said = desk.cli("service", "install", status=1).err
    assert "did not start" in said and str(holder.port) in said
    assert not host.path(plan["file"]).exists()
    assert desk.shown(plan, "LoadState") == "not-found"


def test_a_running_node_comes_back_if_its_service_fails(new_desk, host):
    desk = new_desk().init()
    desk.cli("up")
    plan = desk.ask("service", "install", "--dry-run")
    host.write(f"{plan['file']}.d/broken.conf", "[Service]\nExecStartPre=/bin/false\n")
    assert "did not start" in desk.cli("service", "install", status=1).err
    assert not host.path(plan["file"]).exists()
    desk.cli("status")


def test_without_a_session_nothing_is_installed_but_up_and_down_work(new_desk, host):
    desk = new_desk()
    plan = desk.ask("service", "install", "--dry-run", session=False)
    assert "cannot be reached" in desk.cli("service", "install", session=False, status=1).err
    assert not host.path(desk.home).exists() and not host.path(plan["file"]).exists()

    service = desk.init().ask("service", "install")
    assert service["text"] == plan["text"] == host.path(plan["file"]).read_text()
    assert desk.ask("down", session=False) == {"stopped": True}
    wait_for("the service to end", lambda: desk.shown(service, "ActiveState") == "inactive")
    assert "outside its service" in desk.cli("up", session=False).err
    assert desk.ask("service", "uninstall", session=False)["warnings"]
    assert not host.path(plan["file"]).exists()
