"""The CLIs from npm, at the versions that docs/agent-clis.md names."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from tests.e2e.clis.sandbox import open_sandbox
from tests.needs import need

PINNED = (
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.3",
    "@google/gemini-cli@0.72.0",
)
FOLDER = Path(__file__).parents[3] / "build" / "clis"
PROGRAMS = FOLDER / "node_modules" / ".bin"
INSTALL_S = 280

_NPMRC = Path.home() / ".npmrc"
"""The user's npm settings may name the registry. This path is taken before tests replace HOME."""


def need_packages():
    """Installs the CLIs if missing. Of several test processes, one does and the rest wait."""
    need(shutil.which("node") and shutil.which("npm"), "Node 20 and npm")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "installed").open("a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        if tuple(record.read().split()) != PINNED:
            record.truncate(0)
            _install()
            record.write("\n".join(PINNED))


def _install():
    quiet = ("--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock")
    registry = () if "NPM_CONFIG_USERCONFIG" in os.environ else ("--userconfig", _NPMRC)
    options = ("--prefix", FOLDER, "--ignore-scripts", "--save-exact", *quiet, *registry)
    done = _run(["npm", "install", *options, *PINNED])
    need(done.returncode == 0, f"the CLIs from npm, which said: {done.stderr[-2000:]}")

    # None of a package's code runs with a network. This script puts the native binary in place.
    script = FOLDER / "node_modules" / "@anthropic-ai" / "claude-code" / "install.cjs"
    with open_sandbox(FOLDER) as sandbox:
        done = _run(sandbox.command(FOLDER, "env", "HOME=/tmp", "node", script))
    assert done.returncode == 0, done.stderr


def _run(command):
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=INSTALL_S
    )
