"""The gate in network namespaces, directly and through a real sshd in each."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from meshnode.gate.drivers.netns import Lan
from meshnode.lab.mesh import wait_for
from tests.e2e.rig import run
from tests.gate.steps import finished, passed_all, scratch_folder
from tests.needs import need

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(autouse=True)
def namespaces():
    need(all(map(shutil.which, ("ip", "nft", "unshare", "nsenter"))), "ip, nft and util-linux")
    made = subprocess.run(["unshare", "--net", "true"], capture_output=True)
    need(os.geteuid() == 0 and made.returncode == 0, "root, and network namespaces")


class Fleet:
    """Four hosts with sshd, and a fifth from which the operator works."""

    def __init__(self, stack, folder):
        self.folder = folder / "keys 100%"
        self.folder.mkdir()
        self.scratch = stack.enter_context(scratch_folder())
        for name in ("host", "user"):
            run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name])
        (folder / "user").rename(self.folder / "user")
        lan = Lan()
        stack.callback(lan.close)
        lan.open()
        self.hosts = dict(lan.add_host() for _ in range(4))
        self.desk = lan.add_host()[1]
        public = (folder / "host.pub").read_text()
        (self.folder / "known").write_text("".join(f"{ip} {public}" for ip in self.hosts))
        for ip, inside in self.hosts.items():
            self._serve(stack, folder, ip, inside)

    def _serve(self, stack, folder, ip, inside):
        settings = (
            *(f"ListenAddress={ip}", f"HostKey={folder}/host", "PidFile=none", "UsePAM=yes"),
            *(f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no", f"SetEnv=HOME={folder}"),
        )
        # sshd wants a folder in /run, and gets a /run of its own.
        own_run = 'mount -t tmpfs none /run && mkdir -m 755 /run/sshd && exec "$@"'
        sshd = [shutil.which("sshd"), "-D", "-e", "-f", os.devnull, *(f"-o{s}" for s in settings)]
        log = folder / f"sshd-{ip}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*inside, "unshare", "--mount", "sh", "-c", own_run, "sh", *sshd], stderr=output
            )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        wait_for("sshd", lambda: "listening" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def inventory(self, **changes):
        """As Terraform prints it. `changes` are for the last host."""
        command = shlex.join(["env", f"TMPDIR={self.scratch}", sys.executable, "-m", "meshnode"])
        shared = {"user": "root", "identity_file": "user", "known_hosts_file": "known"}
        hosts = [{"ssh_host": ip, "address": ip, "command": command, **shared} for ip in self.hosts]
        hosts[-1].update(changes)
        path = self.folder / "output.json"
        path.write_text(json.dumps({"inventory": {"sensitive": False, "value": {"hosts": hosts}}}))
        return path

    def run(self, tmp_path, *words, status, **changes):
        words = ("--driver", "ssh", "--inventory", self.inventory(**changes), *words)
        return finished(tmp_path, *words, status=status, inside=self.desk, scratch=self.scratch)


@pytest.fixture
def fleet(tmp_path):
    need(all(map(shutil.which, ("sshd", "ssh", "ssh-keygen"))), "OpenSSH's client and server")
    with ExitStack() as stack:
        yield Fleet(stack, tmp_path)


def test_every_scenario_passes_in_namespaces(tmp_path):
    passed_all(finished(tmp_path, "--driver", "netns", status=0))


def test_a_partition_that_does_not_take_hold_is_no_pass(tmp_path):
    Path(idle := tmp_path / "nft").write_text("#!/bin/sh\ncat >/dev/null\n")
    idle.chmod(0o700)
    words = ("--driver", "netns", "--only", "partition")
    ran = finished(tmp_path, *words, status=1, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert "node-1 reaches only its side" in ran.errors["partition"]


def test_every_scenario_passes_over_ssh(tmp_path, fleet):
    passed_all(fleet.run(tmp_path, status=0))
    for inside in fleet.hosts.values():
        assert run([*inside, "nft", "list", "ruleset"]).out == ""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"known_hosts_file": os.devnull}, "Host key verification failed"),
        ({"command": "no-such-meshnode"}, "not found"),
    ],
)
def test_a_host_that_cannot_be_used_is_named_and_the_others_cleaned(tmp_path, fleet, change, cause):
    ran = fleet.run(tmp_path, status=1, name="fourth", **change)
    assert list(ran.errors) == ["provision"]
    assert all(part in ran.err for part in ("fourth", cause, "meshnode --version"))


def test_a_port_that_is_taken_is_blamed_on_the_inventory(tmp_path, fleet):
    ran = fleet.run(tmp_path, status=1, port=22)
    assert list(ran.errors) == ["provision"]
    assert all(part in ran.err for part in (":22", "in use", "inventory", "`port`"))
    assert "config.toml" not in ran.err
