"""What the gate does with its input, before it starts anything."""

import hashlib
import json
import sys

import pytest

from meshnode.gate.checks import quoted
from meshnode.gate.drivers.ssh import read_inventory
from meshnode.gate.redaction import purge
from meshnode.model.errors import InvalidError
from tests.e2e.rig import run

GATE = (sys.executable, "-m", "meshnode", "gate")
HOSTS = [{"address": f"198.51.100.{number}", "user": "ops"} for number in range(1, 6)]
TOML = "".join(f'[[hosts]]\naddress = "{host["address"]}"\nuser = "ops"\n' for host in HOSTS)


def read(tmp_path, text):
    (tmp_path / "hosts").write_bytes(text.encode())
    return read_inventory(tmp_path / "hosts")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\n" + TOML.replace("\n", " \r\n\r\n"),
        TOML.replace("address", "Address").replace("hosts", "HOSTS").replace('"ops"', '" ops "'),
        json.dumps({"hosts": HOSTS}),
        json.dumps({"other": {"value": 1}, "inventory": {"value": {"hosts": HOSTS}}}),
    ],
)
def test_an_inventory_reads_the_same_however_it_was_saved(tmp_path, text):
    hosts = read(tmp_path, TOML)
    assert [str(host.address) for host in hosts] == [f"198.51.100.{n}:9077" for n in range(1, 5)]
    assert read(tmp_path, text) == hosts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no hosts"),
        ("{}", "terraform apply"),
        ("[[hosts]", "cannot be read"),
        ('{"hosts":' + "[" * 100_000, "cannot be read"),
        (json.dumps({"hosts": HOSTS[:3]}), "needs 4 hosts"),
        (json.dumps({"hosts": ["a"] * 4}), "host 1: it should be a table"),
        (TOML.replace("user", "usr"), "Did you mean user"),
        (TOML.replace("100.2", "100.1"), "host 2: an earlier host"),
        (TOML.replace("100.3", "100.3:9077"), "host 3: address should be"),
        (TOML.replace('user = "ops"', 'ssh_host = "-oProxyCommand=x"'), "is not a name"),
        (TOML.replace('user = "ops"', 'port = "1"'), "without quotes"),
        (" " * 2_000_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_inventory_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InvalidError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["--only", "partiton"], "Did you mean partition?"),
        (["--only", " "], "--only is empty"),
        (["--driver", "ssh"], "--inventory"),
    ],
)
def test_a_mistake_in_the_flags_starts_nothing(tmp_path, words, hint):
    assert hint in run([*GATE, "run", "--out", tmp_path / "out", *words], status=2).err
    assert not (tmp_path / "out").exists()


def test_earlier_evidence_is_not_overwritten(tmp_path):
    (tmp_path / "summary.json").write_text("earlier")
    assert "not an empty folder" in run([*GATE, "run", "--out", tmp_path], status=1).err
    assert (tmp_path / "summary.json").read_text() == "earlier"


def test_a_secret_is_redacted_even_where_a_quote_is_cut():
    key = f"mnk_{'a' * 12}_{'b' * 64}"
    assert not any("mnk" in quoted("x" * before + key) for before in range(1400, 1510))


def test_each_kind_of_secret_is_found_and_removed(tmp_path):
    key = "5e" * 32
    secrets = {
        "key": f"00{key.upper()}ff",
        "api-key": f"mnk_{'a' * 12}_{'b' * 64}",
        "invite": "meshnode-invite1-abc234",
        "pem": "-----BEGIN PRIVATE KEY-----\nMIGHAgEAMB==\n",
    }
    for name, secret in {**secrets, "digest": "7f" * 32}.items():
        (tmp_path / name).write_text(f"seen: {secret}")
    digests = [hashlib.sha256(key.encode()).hexdigest()]
    assert purge(tmp_path, digests) == sorted(secrets)
    assert (tmp_path / "key").read_text() == "seen: 00[redacted]ff"
    assert purge(tmp_path, digests) == []


def test_a_search_keeps_json_sound_and_gets_past_a_file_that_is_not_text(tmp_path):
    pem = "-----BEGIN PRIVATE KEY-----\nMIGHAgEAMB==\n"
    (tmp_path / ".DS_Store").write_bytes(b"\x00\xff\xfe")
    (tmp_path / "step.json").write_text(json.dumps({"seen": quoted(pem)}))
    assert purge(tmp_path, []) == ["step.json"]
    assert json.loads((tmp_path / "step.json").read_text()) == {"seen": '"[redacted]"'}


def test_a_driver_that_cannot_work_here_leaves_the_folder_for_the_next_try(tmp_path, monkeypatch):
    (tmp_path / "hosts").write_text(TOML)
    monkeypatch.setenv("PATH", str(tmp_path))
    words = ("--driver", "ssh", "--inventory", tmp_path / "hosts", "--out", tmp_path / "out")
    assert "ssh is not installed" in run([*GATE, "run", *words], status=1).err
    assert not (tmp_path / "out").exists()
