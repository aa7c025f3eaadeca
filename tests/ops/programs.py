"""The programs that check and run the deployment files."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.needs import need

ROOT = Path(__file__).parents[2]
OPS = ROOT / "ops"
TERRAFORM = ROOT / "terraform"


def program(name):
    """Finds a program where `.ci/run` installs it, or else on the PATH."""
    folders = [str(ROOT / "build/tools/bin"), os.environ["PATH"], "/usr/sbin", "/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    need(found, name)
    return found


def check(name, *words, **options):
    """Everything that a program prints. It must succeed."""
    command = [program(name), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
