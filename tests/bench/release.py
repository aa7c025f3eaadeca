"""Release 1, installed so that this benchmark runs with its nodes, its SDK and its command."""

import compileall
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.bench.servers import BenchError
from tests.release.releases import ROOT, Installation, check_out

VERSION = "0.1.0"


@contextmanager
def installed_release_1():
    with tempfile.TemporaryDirectory(prefix="meshnode-") as folder:
        try:
            source = check_out(VERSION, Path(folder, "source"))
        except (pytest.skip.Exception, pytest.fail.Exception) as lack:
            raise BenchError(f"Release 1 cannot be measured: {lack.msg}.") from None
        shutil.rmtree(source / "tests")
        (source / "tests").symlink_to(ROOT / "tests")
        compileall.compile_dir(source / "meshnode", quiet=1)
        yield Installation(Path(folder, "venv"), source)
