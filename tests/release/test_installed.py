"""What a past release wrote outside its home still runs once the package has been replaced."""

import json
import os
import plistlib
import re
import shlex
import socket
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.release.hosts import ask_mcp, start
from tests.release.releases import PATIENCE_S, Installation, run

CLIS = ("claude", "codex", "gemini")


@pytest.fixture(scope="module")
def upgraded(shared_fleet, old, new, tmp_path_factory):
    """A host on which the release installed itself for each CLI, and was then replaced in place."""
    installation = Installation(tmp_path_factory.mktemp("upgraded"), old.source)
    host, project = shared_fleet.add("a", installation), tmp_path_factory.mktemp("project")
    written = {
        cli: host.cli("install", cli, "--agent-id", f"ai:{cli}", "--project", project)["files"]
        for cli in CLIS
    }
    installation.install(new.source)
    start(host)
    return SimpleNamespace(host=host, project=project, written=written)


def settings_of(upgraded, cli):
    settings = {}
    for path in map(Path, upgraded.written[cli]):
        settings |= (tomllib if path.suffix == ".toml" else json).loads(path.read_text())
    return settings


def hook_options(upgraded, event):
    """A CLI runs a hook through a shell, in the project, with the event on standard input."""
    fields = {"hook_event_name": event, "session_id": "s1", "cwd": str(upgraded.project)}
    return {"shell": True, "cwd": upgraded.project, "stdin": json.dumps(fields)}


@pytest.mark.parametrize("cli", CLIS)
def test_every_hook_runs_and_one_announces_mail(upgraded, cli):
    host, hooks = upgraded.host, settings_of(upgraded, cli)["hooks"]
    host.send(f"ai:{cli}", f"ai:{cli}", "Please review.")
    printed = {}
    for event, [group] in hooks.items():
        done = run(group["hooks"][0]["command"], **hook_options(upgraded, event))
        assert not done.stderr
        printed[event] = done.stdout
    announced = json.loads(printed["SessionStart"])["hookSpecificOutput"]["additionalContext"]
    assert f"ai:{cli}" in announced


def test_the_hook_that_waits_wakes_an_idle_session(upgraded):
    host, [group] = upgraded.host, settings_of(upgraded, "claude")["hooks"]["Stop"]
    hook, waiter = (handler["command"] for handler in group["hooks"])
    options = hook_options(upgraded, "Stop")
    host.rest("POST /inbox/ack", "ai:claude", all=True)
    run(hook, **options)
    event, pipes = options.pop("stdin"), {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(f"exec {waiter}", text=True, **pipes, **options) as waiting:
        try:
            host.send("ai:codex", "ai:claude", "Wake up.", interrupt_policy="wake")
            _, said = waiting.communicate(event, PATIENCE_S)
        finally:
            waiting.kill()
    assert waiting.returncode == 2 and "ai:codex" in said


@pytest.mark.parametrize("cli", CLIS)
def test_the_mcp_server_acts_as_the_folder_s_agent(upgraded, cli):
    settings = settings_of(upgraded, cli)
    [server] = (settings.get("mcpServers") or settings["mcp_servers"]).values()
    result = ask_mcp(
        [server["command"], *server["args"]],
        "tools/call",
        {"name": "memory_store", "arguments": {"title": "T", "content": "Never on Fridays."}},
        cwd=upgraded.project,
        env={**os.environ, **server["env"]},
    )
    assert upgraded.host.memory(result["structuredContent"]["id"])["memory"]["agent_id"] == (
        f"ai:{cli}"
    )


@pytest.mark.parametrize("cli", CLIS)
def test_uninstall_recognises_and_removes_them(old, new, fleet, monkeypatch, tmp_path, cli):
    monkeypatch.setenv("HOME", str(tmp_path))
    host, project = fleet.add("a", old), ("--project", fleet.path)
    files = host.cli("install", cli, "--agent-id", "ai:bob", *project)["files"]
    assert host.cli("uninstall", cli, *project, using=new)["files"] == files
    for path in map(Path, files):
        assert not path.exists() or str(host.home) not in path.read_text()


def command_of(definition):
    """What a systemd unit or a launchd plist starts."""
    if definition.startswith("<?xml"):
        return plistlib.loads(definition.encode())["ProgramArguments"]
    return shlex.split(re.search(r"^ExecStart=:?(.*)", definition, re.MULTILINE)[1])


def assert_serves(host, command, version, monkeypatch):
    """As systemd sees it: it says when it is ready, and exits 0 on SIGTERM."""
    address = str(host.home.with_name("notify"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(address)
        supervisor.settimeout(PATIENCE_S)
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        host.launch(command)
        assert supervisor.recv(100) == b"READY=1"
        assert host.cli("status")["version"] == version
        host.stop()


def test_the_user_service_starts_the_new_node(fleet, old, new, monkeypatch, tmp_path):
    installation = Installation(tmp_path, old.source)
    host = fleet.add("a", installation)
    planned = host.cli("service", "install", "--dry-run")
    Path(planned["file"]).parent.mkdir(parents=True, exist_ok=True)
    Path(planned["file"]).write_text(planned["text"])
    installation.install(new.source)

    assert_serves(host, command_of(planned["text"]), new.version, monkeypatch)
    recognised = host.cli("service", "uninstall", "--dry-run")
    assert (recognised["file"], recognised["changed"]) == (planned["file"], True)


@pytest.mark.parametrize("file", ["systemd/meshnode.service", "launchd/meshnode.plist"])
def test_the_system_services_start_the_new_node(fleet, old, new, monkeypatch, file):
    host = fleet.add("a", old)
    host.installation = new
    _, *words = command_of((old.source / "ops" / file).read_text())
    if "--home" in words:
        words[words.index("--home") + 1] = host.home
    else:
        monkeypatch.setenv("MESHNODE_HOME", str(host.home))
    assert_serves(host, [new.command, *words], new.version, monkeypatch)
