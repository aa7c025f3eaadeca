"""Input that would take more memory than a process has is refused, and nothing else is lost."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshnode.model import decoding
from meshnode.model.limits import MIB
from tests.e2e.mcp.sessions import tool_call
from tests.e2e.mcp.test_mcp_stdio import Piped
from tests.e2e.rig import acting, run

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v"),
    pytest.mark.processes,
]


def capped(node, *words):
    return ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh", *node.command(*words)]


def crowded(size):
    return b'{"content": "x", "a": [' + b"{}," * (size // 3) + b"{}]}"


def test_mcp_refuses_a_huge_request_by_its_id_and_goes_on(node, bob):
    with Piped(capped(node, "mcp", *acting(bob))) as piped:
        piped.greet()
        piped.process.stdin.write(b'{"method":"tools/call","params":{"id":1,"text":"')
        for _ in range(600):
            piped.process.stdin.write(b"x" * MIB)
        piped.write(b'"},"jsonrpc":"2.0","id":"long"}')
        piped.write(b'{"jsonrpc":"2.0","id":7,"method":"ping","params":%b}' % crowded(15 * MIB))
        long, many = (json.loads(piped.process.stdout.readline()) for _ in range(2))
        assert long["id"] == "long" and "longer than 16 MiB" in long["error"]["message"]
        assert many["id"] == 7 and "250,000 values" in many["error"]["message"]
        sent = piped.ask(tool_call(8, "notify", to=bob.agent_id, payload="{}," * 300_000))
        assert sent["structuredContent"]["quorum_met"]


def test_an_import_refuses_only_its_huge_lines(node, bob):
    wide = '{"content": "\N{ROCKET}%s"}' % ("x" * 60 * MIB)  # Python keeps it in 240 MiB
    lines = [crowded(60 * MIB), wide.encode(), b"x" * 65 * MIB, b'{"content": "kept"}']
    command = capped(node, "memory", "import", "-", *acting(bob), "--json")
    result = run(command, stdin=b"\r\n".join(lines), status=1).json
    assert result["created"] == 1
    assert [(each["line"], each["code"]) for each in result["errors"]] == [
        (number, "too_large") for number in (1, 2, 3)
    ]
    assert "1,000,000 values" in result["errors"][0]["error"]


def test_a_hook_ignores_a_huge_event(node, bob):
    command = capped(node, *acting(bob), "hook", "claude")
    assert "1,000,000 values" in run(command, stdin=crowded(60 * MIB)).err
    endless = ["sh", "-c", 'exec "$@" < /dev/zero', "sh", *command]
    assert "longer than 64 MiB" in run(endless).err


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        (".claude/settings.json", ("install", "claude"), "1,000,000 values"),
        ("home/bindings.json", ("install", "claude"), "is damaged"),
        ("home/node.key", ("agents", "list"), "does not hold a key"),
    ],
)
def test_a_huge_file_is_refused(rig, tmp_path, monkeypatch, name, words, said):
    node = rig.add("stopped")
    (tmp_path / ".claude").mkdir()
    (tmp_path / "home").symlink_to(node.home.path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(rig.path)
    (tmp_path / name).write_bytes(crowded(60 * MIB))
    assert said in run(capped(node, *words, "--agent-id", "bob"), status=1).err


@given(st.lists(st.text('"\\,[{x'), min_size=1), st.integers(1, 9))
def test_what_is_in_a_string_is_no_value(texts, step):
    data = json.dumps(texts).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_STEP_BYTES", step)
        assert not decoding.why_too_large(data, most_values=len(texts))
        assert decoding.why_too_large(data, most_values=len(texts) - 1)
