"""A scratch host: a real systemd, in namespaces and on a root of its own, with no network."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import run
from tests.needs import need
from tests.ops.programs import ROOT, check, program

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
_PYTHON = "/usr/bin/python3"
_SPACES = ("--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup")


class Host:
    def __init__(self, pid):
        self._enter = [program("nsenter"), "--target", str(pid), *_SPACES, "--root", "--wd"]
        self._root = Path(f"/proc/{pid}/root")

    def run(self, *words, **options):
        return run([*self._enter, *map(str, words)], env={"PATH": PATH}, **options)

    def run_as(self, user, *words, **options):
        become = ("setpriv", "--reuid", user, "--regid", user, "--clear-groups")
        return self.run(*become, *words, **options)

    def path(self, inside):
        return self._root / inside.lstrip("/")

    def write(self, inside, text, mode=0o644):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        self.path(inside).chmod(mode)

    def make_venv(self, inside, *flags, sees=("/opt/libraries",)):
        """Makes a virtual environment on the host that imports from the folders in `sees`."""
        self.run(_PYTHON, "-m", "venv", *flags, inside)
        [packages] = self.path(inside).glob("lib/*/site-packages")
        (packages / "shown.pth").write_text("\n".join(sees))


@contextmanager
def booted(folder, shown=()):
    """`shown` has pairs of a folder and where the host sees it."""
    need(os.geteuid() == 0, "root")
    for name in ("systemctl", "ip", "setpriv", "pivot_root"):
        program(name)
    version = "Python {}.{}.".format(*sys.version_info)
    need(check(_PYTHON, "--version").startswith(version), f"{_PYTHON} to be {version}x")
    shown = [
        (Path(psutil.__file__).parents[1], "/opt/libraries"),
        (ROOT / "meshnode", "/opt/source/meshnode"),
        *shown,
    ]
    boot = ["sh", Path(__file__).with_name("boot.sh"), folder, *(p for two in shown for p in two)]
    with _own_cgroup() as cgroup:
        join = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"]
        process = subprocess.Popen(
            [*join, program("unshare"), *_SPACES, "--kill-child", *boot],
            stdin=subprocess.DEVNULL,
            env={"PATH": PATH},
        )
        try:
            host = Host(wait_for("systemd to start", lambda: _systemd_of(process)))
            wait_for("systemd to listen", host.path("/run/systemd/private").exists)
            yield host
        finally:
            process.kill()
            process.wait()


def _systemd_of(process):
    assert process.poll() is None, "the scratch host did not boot"
    children = psutil.Process(process.pid).children()
    return next((each.pid for each in children if each.name() == "systemd"), None)


@contextmanager
def _own_cgroup():
    """Makes a cgroup below this process's own, and removes it afterwards."""
    mounts = [each for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    need(mounts and os.access(mounts[0].mountpoint, os.W_OK), "a cgroup2 that it may write")
    current = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    cgroup = Path(mounts[0].mountpoint, current, f"meshnode-test-{os.urandom(4).hex()}")
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        events = cgroup / "cgroup.events"
        wait_for("the scratch host to end", lambda: "populated 0" in events.read_text())
        for below, _, _ in os.walk(cgroup, topdown=False):
            Path(below).rmdir()
