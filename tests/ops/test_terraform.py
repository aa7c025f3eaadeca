import json
import os

import pytest
import yaml

from tests.e2e.rig import run
from tests.ops.programs import TERRAFORM, check, program

pytestmark = pytest.mark.processes(fresh=True)

WHEEL = "meshnode-1.0-py3-none-any.whl"
SSH = """#!/bin/sh
# Stands in for ssh: it notes the call, and keeps what it is sent.
while [ "$1" != -- ]; do shift; done
shift
echo "$*" >>calls
case $2 in
cloud-init) exit "$CLOUD_INIT" ;;
cat*) cat >"$1" ;;
esac
"""


def test_it_is_formatted_and_valid(terraform):
    terraform.run("fmt", "-check", "-diff", "-recursive")
    assert "Warning" not in terraform.run("validate")


def test_it_passes_its_tests_with_a_mock_provider(terraform):
    runs = sum(file.read_text().count('\nrun "') for file in TERRAFORM.glob("tests/*.tftest.hcl"))
    assert f"{runs} passed, 0 failed" in terraform.run("test")


@pytest.mark.parametrize("purpose", ["mesh", "gate"])
def test_cloud_init_accepts_the_user_data(user_data, purpose, tmp_path):
    (tmp_path / "user-data").write_text(user_data[purpose])
    assert "Valid" in check("cloud-init", "schema", "-c", tmp_path / "user-data")
    assert len(user_data[purpose].encode()) < 64 * 1024
    assert "ssh_keys" not in yaml.safe_load(user_data[purpose])


@pytest.fixture
def upload(tmp_path, monkeypatch):
    program("jq")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / WHEEL).write_bytes(b"PK\0wheel")

    def upload(*words, hosts=("a.invalid", "b.invalid"), cloud_init=0, status=0):
        listed = [{"ssh_host": host, "user": "root"} for host in hosts]
        return run(
            [TERRAFORM / "upload.sh", *words],
            stdin=json.dumps({"inventory": {"value": {"hosts": listed}}}).encode(),
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "CLOUD_INIT": str(cloud_init)},
            status=status,
        )

    return upload


@pytest.mark.parametrize("cloud_init", [0, 2])
def test_upload_waits_for_cloud_init_and_installs_on_each_host(upload, tmp_path, cloud_init):
    upload(WHEEL, "a2a", cloud_init=cloud_init)
    install = f"cat >/root/{WHEEL} && meshnode-install '/root/{WHEEL}[a2a]'"
    assert (tmp_path / "calls").read_text().splitlines() == [
        f"root@{host}.invalid {call}"
        for host in "ab"
        for call in ("true", "cloud-init status --wait", install)
    ]
    assert (tmp_path / "root@b.invalid").read_bytes() == b"PK\0wheel"


def test_upload_stops_at_what_is_wrong(upload, tmp_path):
    assert "Usage" in upload("meshnode", status=1).err
    assert "lists no hosts" in upload(WHEEL, hosts=(), status=1).err
    assert "cloud-init failed on root@a.invalid" in upload(WHEEL, cloud_init=1, status=1).err
    assert "meshnode-install" not in (tmp_path / "calls").read_text()
