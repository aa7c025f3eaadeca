"""Tab, pressed in real shells."""

import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from meshnode.lab.mesh import PATIENCE_S
from tests.e2e.fork_server import ForkedNode
from tests.e2e.rig import Rig, cli
from tests.needs import need

SETUP = {
    "bash": 'eval "$(meshnode completion bash)"',
    "zsh": 'bindkey -e; autoload -U compinit; compinit -uD; eval "$(meshnode completion zsh)"',
}
OPTIONS = {"bash": ["--norc", "--noprofile", "-i"], "zsh": ["-fi"]}


class LineEditor:
    """An interactive shell on a terminal."""

    def __init__(self, name, folder, env):
        self._terminal, theirs = pty.openpty()
        self._process = subprocess.Popen(
            [name, *OPTIONS[name]],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            cwd=folder,
            env={**env, "PS1": "ready> ", "HISTFILE": ""},
            start_new_session=True,
        )
        os.close(theirs)
        self._read_until("ready> ")
        self._enter(f"{SETUP[name]}; echo")

    def complete(self, line):
        """The last word after a Tab. The line is then printed instead of being run."""
        screen = self._enter(f"{line}\t\x01printf '<%s>' \x05")
        assert "rror" not in screen, screen
        return screen.rpartition("<")[2].partition(">")[0]

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._terminal)

    def _enter(self, keys):
        os.write(self._terminal, f"{keys}; echo _$((6 * 7))_\n".encode())
        return self._read_until("_42_.*ready> ").rpartition("_42_")[0]

    def _read_until(self, pattern):
        screen = ""
        while not re.search(pattern, screen, re.DOTALL):
            assert select.select([self._terminal], [], [], PATIENCE_S)[0], screen
            screen += os.read(self._terminal, 65536).decode(errors="replace")
        return screen


class Fish:
    """`complete -C` is what its Tab runs."""

    def __init__(self, folder, env):
        self._place = {"cwd": folder, "env": env}

    def complete(self, line):
        script = "meshnode completion fish | source; complete -C $argv[1]"
        done = subprocess.run(
            ["fish", "--no-config", "-c", script, line],
            **self._place,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert not done.stderr
        offers = [each.partition("\t")[0] for each in done.stdout.splitlines()]
        return offers[0] if len(offers) == 1 else shlex.split(line)[-1]

    def close(self):
        pass


@pytest.fixture(scope="module")
def node():
    with Rig(ForkedNode) as rig:
        node, other = rig.enrolled(["here", "yonder"])
        node.agent("ai:alice").close()
        other.agent("ai:bob@yonder").close()
        cli(node, "doctor")
        rig.converge()
        yield node


@pytest.fixture(params=["bash", "zsh", "fish"])
def shell(request, tmp_path):
    need(shutil.which(request.param), request.param)
    (tmp_path / "folder").mkdir()
    (tmp_path / "foreign.backup").touch()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path / "folder"), "TERM": "xterm"}
    is_fish = request.param == "fish"
    shell = Fish(tmp_path, env) if is_fish else LineEditor(request.param, tmp_path, env)
    yield shell
    shell.close()


def test_commands_options_choices_and_paths(shell):
    for line, word in {
        "meshnode doc": "doctor",
        "meshnode --json peer rev": "revoke",
        "meshnode notify --dedu": "--dedupe-key",
        "meshnode notify --priority u": "urgent",
        "meshnode notify --priority=u": "--priority=urgent",
        "meshnode hook cl": "claude",
        "meshnode restore for": "foreign.backup",
        "meshnode status --home fo": "folder",
    }.items():
        assert shell.complete(line).rstrip("/") == word, line


def test_agents_and_peers_of_the_running_node(shell, node):
    for line, word in {
        "notify --to ai:b": "ai:bob@yonder",
        "notify --to=ai:bob@y": "--to=ai:bob@yonder",
        "notify --agent-id ai:alice --to ai:a": "ai:alice",
        "inbox --agent-id ": "ai:alice",
        "peer revoke y": "yonder",
    }.items():
        assert shell.complete(f"meshnode --home {node.home.path} {line}") == word, line


def test_nothing_is_offered_or_made_without_an_answer(shell, node, tmp_path):
    assert shell.complete("meshnode notify --to ai") == "ai"
    assert shell.complete("meshnode --home absent peer remove y") == "y"
    assert not [path for path in tmp_path.rglob("*") if path.name in ("meshnode", "absent")]
    node.process.send_signal(signal.SIGSTOP)
    try:
        assert shell.complete(f"meshnode --home {node.home.path} peer remove y") == "y"
    finally:
        node.process.send_signal(signal.SIGCONT)
