"""The TypeScript SDK: built from a clean copy, packed, and tested against real nodes."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import meshnode
from tests.e2e.http.steps import api_key, url_of
from tests.e2e.sdk.network import start_three
from tests.needs import need

SOURCE = Path(__file__).parents[3] / "sdk" / "typescript"
_NPMRC = Path.home() / ".npmrc"
"""The user's npm settings may name the registry. This path is taken before tests replace HOME."""


def tool(folder, *command, **variables):
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def package(shared_rig, tmp_path_factory):
    """A project that has installed the packed SDK, and has compiled the tests against it."""
    need(shutil.which("node") and shutil.which("npm"), "Node 20 and npm")
    folder = tmp_path_factory.mktemp("typescript")
    skipped = shutil.ignore_patterns("node_modules", "dist", "build", "*.tgz")
    shutil.copytree(SOURCE, folder, ignore=skipped, dirs_exist_ok=True)
    quiet = ("--no-audit", "--no-fund", "--no-update-notifier")
    registry = () if "NPM_CONFIG_USERCONFIG" in os.environ else ("--userconfig", _NPMRC)
    tool(folder, "npm", "ci", "--include=dev", *quiet, *registry)
    tool(folder, "npm", "pack", *quiet)

    # From here on, `meshnode` can only be what the tarball holds.
    with tarfile.open(folder / f"meshnode-{meshnode.__version__}.tgz") as tarball:
        for member in tarball:
            path = folder / "node_modules" / "meshnode" / member.name.removeprefix("package/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(tarball.extractfile(member).read())
    (folder / "package.json").write_text('{"type": "module"}')
    tool(folder, "node_modules/.bin/tsc", "-p", "test")
    return folder


@pytest.fixture(scope="module")
def nodes(package, shared_rig):
    files = start_three(shared_rig)
    described = {
        node.name: {"url": url_of(node), "operatorKey": api_key(node), "command": node.command()}
        for node in shared_rig.nodes
    }
    described["secure"] |= files
    return json.dumps(described)


@pytest.mark.parametrize("name", sorted(path.stem for path in SOURCE.glob("test/*.test.ts")))
def test_the_packed_sdk_passes(package, nodes, name):
    tool(package, "node", "--test", "--test-reporter=spec", f"build/{name}.js", TEST_NODES=nodes)
