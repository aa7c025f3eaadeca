"""Runs pytest with the oldest SQLite that meshnode supports: python -m tests.old_sqlite [ARGS]."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"

TESTS = (
    "tests/record",
    "tests/search",
    "tests/replication/test_memories.py",
    "tests/e2e/mail/test_inbox.py",
    "tests/e2e/mail/test_retention.py",
    "tests/e2e/turns/test_conversations.py",
)

# A Python that was built against a later SQLite does not load without these. Nothing calls them.
_LATER_FUNCTIONS = """
void *sqlite3_serialize(void) { return 0; }
int sqlite3_deserialize(void) { return 1; }
"""


def library(version):
    """Where `.ci/run` puts it."""
    return BUILD / f"sqlite-{version}/lib/libsqlite3.so.0"


def environment(version, scratch):
    """Every Python that is started with it uses that SQLite in place of the system's."""
    later = Path(scratch, "later.so")
    compile_ = ["cc", "-shared", "-fPIC", "-x", "c", "-o", later, "-"]
    subprocess.run(compile_, input=_LATER_FUNCTIONS, text=True, check=True)
    variables = {**os.environ, "LD_PRELOAD": f"{library(version)} {later}"}
    ask = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    loaded = subprocess.check_output(ask, env=variables, text=True).strip()
    assert loaded.startswith(f"{version}."), f"Python loads SQLite {loaded}, not {version}"
    return variables


def main():
    if not library("3.34").exists():
        sys.exit(
            "SQLite 3.34 is missing. Run: micromamba create --prefix"
            f" {BUILD / 'sqlite-3.34'} --channel conda-forge --no-deps sqlite=3.34"
        )
    arguments = sys.argv[1:]
    if not any(word.startswith("tests") for word in arguments):
        arguments += TESTS
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pytest", *arguments]
        sys.exit(subprocess.call(command, env=environment("3.34", scratch)))


if __name__ == "__main__":
    main()
