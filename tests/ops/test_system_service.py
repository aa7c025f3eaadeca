"""The hardened unit under a real systemd, put there by what Terraform gives cloud-init."""

import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from meshnode.lab.mesh import wait_for
from tests.needs import need
from tests.ops import wheel
from tests.ops.host import booted
from tests.ops.programs import OPS, TERRAFORM, check
from tests.search import model

UNIT = OPS / "systemd/meshnode.service"
HOME = "/var/lib/meshnode"
PRIVATE_IP = "10.9.0.2"
FETCH = """import sys, urllib.request as web
request = web.Request("http://127.0.0.1:9078/metrics", headers={"X-API-Key": sys.argv[1]})
print(web.urlopen(request).read().decode())"""


def test_systemd_verifies_the_units_and_has_no_complaint(tmp_path):
    installed = str(Path(sys.executable).with_name("meshnode"))
    text = UNIT.read_text().replace("/opt/meshnode/bin/meshnode", installed)
    (tmp_path / UNIT.name).write_text(text)
    units = [tmp_path / UNIT.name, *TERRAFORM.glob("host/meshnode-power-off.*")]
    assert check("systemd-analyze", "verify", *units) == ""


def test_systemd_rates_the_unit_as_well_confined():
    report = check("systemd-analyze", "security", "--offline=true", UNIT)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return wheel.build(tmp_path_factory.mktemp("wheel"))


@contextmanager
def provisioned(folder, user_data, built):
    """As after cloud-init and upload.sh, but that the dependencies are already there."""
    config = yaml.safe_load(user_data)
    with booted(folder, [(built.parent, "/opt/wheels")]) as host:
        host.run("ip", "address", "add", f"{PRIVATE_IP}/20", "dev", "lo")
        host.make_venv("/opt/meshnode")
        host.write("/etc/pip.conf", "[install]\nno-index = yes\n")
        for file in config["write_files"]:
            host.write(file["path"], file["content"], int(file["permissions"], 8))
        for command in config["runcmd"]:
            if command[0] == "systemctl":
                host.run(*command)
        host.run("meshnode-install", f"/opt/wheels/{built.name}")
        yield host


def operate(host, *words, **options):
    return host.run_as("meshnode", "meshnode", "--home", HOME, *words, **options)


def shown(host, name, unit="meshnode"):
    return host.run("systemctl", "show", "--value", "--property", name, unit).out.strip()


@pytest.fixture(scope="module")
def host(tmp_path_factory, user_data, built):
    with provisioned(tmp_path_factory.mktemp("root"), user_data["mesh"], built) as host:
        yield host


def test_a_lasting_host_runs_a_confined_node_on_its_private_address(host):
    status = operate(host, "status", "--json").json
    assert (status["listen"], status["alerts"]) == (f"{PRIVATE_IP}:9077", [])
    assert (shown(host, "MainPID"), shown(host, "UnitFileState")) == (str(status["pid"]), "enabled")
    process = host.path(f"/proc/{status['pid']}/status").read_text()
    assert re.search(r"CapBnd:\s+0+\n.*NoNewPrivs:\s+1\nSeccomp:\s+2", process, re.S)
    assert shown(host, "LoadState", "meshnode-power-off.timer") == "not-found"


def test_other_users_come_in_by_http_and_not_by_the_socket(host):
    refusal = host.run_as("65534", "meshnode", "--home", HOME, "status", status=1)
    assert "belongs to another user" in refusal.err
    host.run("meshnode", "--home", HOME, "status", status=1)
    operate(host, "agents", "register", "--agent-id", "guest")
    key = operate(host, "agents", "token", "--agent-id", "guest").out.strip()
    remote = ("env", "MESHNODE_URL=http://127.0.0.1:9078", f"MESHNODE_API_KEY={key}", "meshnode")
    host.run_as("65534", *remote, "notify", "--to", "guest", "--payload", "hello")
    assert "hello" in host.run_as("65534", *remote, "inbox").out
    assert "process_open_fds" in host.run("python3", "-c", FETCH, key).out


def test_the_confined_node_finds_its_addresses_and_recalls_by_meaning(host):
    need(folder := model.model_folder(), model.WANTED)
    shutil.copytree(folder, host.path("/opt/model"))
    config = host.path(f"{HOME}/config.toml")
    before = config.read_text()
    changed = re.sub(r"(?m)^model = .*", 'model = "/opt/model"', before)
    config.write_text(changed.replace(f"{PRIVATE_IP}:9077", "0.0.0.0:9077"))
    try:
        host.run("systemctl", "restart", "meshnode")
        assert operate(host, "status", "--json").json["addresses"] == [f"{PRIVATE_IP}:9077"]
        acting = ("--agent-id", "alice")
        operate(host, "agents", "register", *acting)
        operate(host, "memory", "store", *acting, "--title", "Pets", "--content", "A dog barks.")

        def recalled():
            page = operate(host, "memory", "recall", "puppy", "--json").json
            return page["mode"] == "hybrid" and page["memories"]

        assert wait_for("a recall by meaning", recalled)[0]["title"] == "Pets"
        policy = host.run("ps", "--ppid", shown(host, "MainPID"), "-o", "cls=").out
        assert policy.split() == ["B"]
    finally:
        config.write_text(before)
        host.run("systemctl", "restart", "meshnode")


def test_systemd_restarts_a_killed_node_and_a_stop_is_clean(host):
    pid = shown(host, "MainPID")
    host.run("kill", "-9", pid)
    wait_for("a new node", lambda: shown(host, "MainPID") not in (pid, "0"))
    wait_for("readiness", lambda: shown(host, "ActiveState") == "active")
    operate(host, "status")
    host.run("systemctl", "stop", "meshnode")
    assert shown(host, "Result") == "success"
    assert "has stopped" in host.path(f"{HOME}/node.log").read_text().splitlines()[-1]
    host.run("systemctl", "start", "meshnode")


def test_root_is_told_whose_node_it_is(host):
    assert "another user" in host.run("meshnode", "--home", HOME, "status", status=1).err


def test_root_leaves_no_file_in_the_home_of_a_stopped_service(host):
    host.run("systemctl", "stop", "meshnode")
    try:
        for words in (["up"], ["serve"], ["peer", "invite"]):
            refusal = host.run("meshnode", "--home", HOME, *words, status=1)
            assert "sudo -u meshnode" in refusal.err
        assert not host.run("find", HOME, "-user", "root").out
    finally:
        host.run("systemctl", "start", "meshnode")


def test_installing_again_restarts_the_same_node(host, built):
    before = operate(host, "status", "--json").json
    assert "no package index" in host.run("meshnode-install", "meshnode", status=1).err
    host.run("meshnode-install", f"/opt/wheels/{built.name}")
    after = operate(host, "status", "--json").json
    assert after["fingerprint"] == before["fingerprint"]
    assert after["pid"] != before["pid"]


def test_a_gate_host_has_the_command_and_the_timer_but_no_node(tmp_path, user_data, built):
    with provisioned(tmp_path, user_data["gate"], built) as host:
        assert "meshnode" in host.run("meshnode", "--version").out
        assert shown(host, "ActiveState") == "inactive"
        assert not host.path(HOME).exists()
        assert "OnBootUSec=8h" in shown(host, "TimersMonotonic", "meshnode-power-off.timer")
        assert shown(host, "UnitFileState", "meshnode-power-off.timer") == "enabled"
