"""A wheel, built from no more than the Dockerfile copies."""

import shutil
import sys

from tests.ops.programs import OPS, ROOT, check


def copied():
    """The paths that the Dockerfile takes from the repository."""
    lines = map(str.split, (OPS / "docker/Dockerfile").read_text().splitlines())
    copies = [words for words in lines if words[:1] == ["COPY"] and "--from" not in words[1]]
    return [path for words in copies for path in words[1:-1]]


def build(folder):
    source = folder / "source"
    for path in copied():
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, source / path)
    check(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder / "wheels", source)
    [wheel] = (folder / "wheels").iterdir()
    return wheel
