import shlex
import subprocess
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def files_under(paths):
    for path in (ROOT / each for each in paths):
        assert path.exists(), f"The Makefile names {path}, which does not exist."
        yield from path.rglob("test_*.py") if path.is_dir() else [path]


def test_the_two_test_targets_together_run_every_file_once():
    make = ["make", "--dry-run", "test", "test-long", "PYTEST=pytest"]
    runs = Counter()
    for line in subprocess.check_output(make, cwd=ROOT, text=True).splitlines():
        if line.startswith("pytest "):
            words = shlex.split(line)[1:]
            ignored = [
                word.removeprefix("--ignore=") for word in words if word.startswith("--ignore=")
            ]
            named = [word for word in words if not word.startswith("-")]
            runs += Counter(files_under(named or ["tests"])) - Counter(files_under(ignored))
    assert runs == Counter(files_under(["tests"]))
