"""Proves that the checker can fail: `python -m tests.sim.mutants [NAME...]`."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import meshnode
from tests.sim.patches import PATCHES
from tests.sim.run import kind_of
from tests.sim.seeds import run_seed

ROOT = Path(__file__).parents[2]
SEEDS = 600
"""A fault that so many seeds do not catch has survived."""


def main():
    survivors = []
    patches = [patch for patch in PATCHES if patch.name in sys.argv[1:] or not sys.argv[1:]]
    if len(patches) < len(sys.argv[1:]):
        sys.exit("Name the faults as tests/sim/patches.py does, or none for all.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in ("meshnode", "tests/sim"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / "tests/__init__.py").touch()
        for patch in patches:
            caught = _try(patch, copy)
            if caught and run_seed(caught[0]).failure:
                verdict, caught = f"UNPROVEN: seed {caught[0]} fails without it too", None
            else:
                verdict = "seed {:<4} {}".format(*caught) if caught else "SURVIVED"
            print(f"{patch.name:28} {verdict[:110]}", flush=True)
            survivors += [] if caught else [patch.name]
    print(f"Not caught: {', '.join(survivors)}." if survivors else "Every fault was caught.")
    return bool(survivors)


def hunt():
    """Runs in the copy. An exception of any other kind is not a catch."""
    if not Path(meshnode.__file__).is_relative_to(Path.cwd()):
        sys.exit(f"The copy is not in use: meshnode came from {meshnode.__file__}.")
    results = (run_seed(seed) for seed in range(SEEDS) if kind_of(seed) == "ordinary")
    print(json.dumps(next(([r.seed, r.failure] for r in results if r.promise), None)))


def _try(patch, copy):
    path = copy / patch.path
    original = path.read_text()
    path.write_text(patch.applied_to(original))
    try:
        command = [sys.executable, "-B", "-c", "from tests.sim.mutants import hunt; hunt()"]
        return json.loads(subprocess.check_output(command, cwd=copy))
    finally:
        path.write_text(original)


if __name__ == "__main__":
    sys.exit(main())
