"""Each past release, taken from git history, and installations of it and of this tree."""

import io
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

from tests.needs import need

RELEASES = {
    "0.1.0": "9267ff7efeb492207ce5e8d08a935cb4662912b5",
}
"""The version and commit of each release. Every test in this folder runs against each."""

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(__file__).with_name("scripts")
PATIENCE_S = 60

_COMMAND = """\
#!{python}
import sys
from {module} import {function}
sys.exit({function}())
"""


def check_out(version, folder):
    """Writes the release's files into the folder."""
    commit = RELEASES[version]
    try:
        command = ["git", "-C", ROOT, "archive", "--format=zip", "-0", commit]
        archive = subprocess.run(command, capture_output=True).stdout
    except FileNotFoundError:
        archive = b""
    need(archive, f"git, and commit {commit[:7]} in the history (git fetch --unshallow)")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
    return folder


def run(command, *, status=0, stdin="", **options):
    """Runs to the end, and gives the finished process. `status=None` accepts any."""
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_S, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), done
    return done


class Installation:
    """A virtual environment with one version of meshnode, and the dependencies of the tests' own.

    It needs no package index. The processes that a node starts use its Python, and so its version.
    """

    def __init__(self, folder, source):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        self.command = folder / "bin/meshnode"
        self._packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        self.install(source)

    def install(self, source):
        """Replaces the package and its command, as `pip install` does."""
        self.source = source
        paths = [str(source), *(path for path in sys.path if path.endswith("-packages"))]
        (self._packages / "meshnode.pth").write_text("\n".join(paths))
        project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
        module, function = project["scripts"]["meshnode"].split(":")
        text = _COMMAND.format(python=self.python, module=module, function=function)
        self.command.write_text(text)
        self.command.chmod(0o755)

        probe = "import meshnode; print(meshnode.__version__, meshnode.__file__)"
        self.version, found = run([self.python, "-P", "-c", probe]).stdout.strip().split(" ", 1)
        assert Path(found).is_relative_to(source), f"meshnode comes from {found}"

    def script(self, name, *arguments):
        """What one of the scripts beside this file prints with this version."""
        return run([self.python, "-P", SCRIPTS / name, *map(os.fspath, arguments)]).stdout
