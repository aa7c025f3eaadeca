"""`install` and `uninstall`, over settings as people keep them."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from meshnode.lab.mesh import PATIENCE_S, free_address
from meshnode.model.home import Home
from meshnode.runners import bindings
from meshnode.runners.agent_clis import CLAUDE
from meshnode.runners.install.installation import Installation
from meshnode.runners.install.plans import apply_plan, plan_install
from tests.e2e.http.steps import api_key, url_of
from tests.e2e.rig import ask, cli, refused, run
from tests.e2e.runners.hooks import PROGRAM, event

HOOKS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
SERVERS = {"claude": ".claude.json", "codex": ".codex/config.toml", "gemini": HOOKS["gemini"]}

_OWN_HOOKS = """{
\t"permissions": {"deny": ["Bash(rm -rf *)"], "note": "caf\\u00e9"},
\t"hooks": {
\t\t"SessionStart": [
\t\t\t{"hooks": [{"type": "command", "command": "/opt/meshnode hook claude --agent-id x"}]}
\t\t]
\t}
}
"""
OWN = {
    "claude": {
        HOOKS["claude"]: _OWN_HOOKS,
        SERVERS["claude"]: '{"mcpServers": {"db": {"command": "db"}}, "cost": 1.10}',
    },
    "codex": {
        HOOKS["codex"]: _OWN_HOOKS,
        SERVERS["codex"]: '# Mine.\nmodel = "m"  # fast\n\n[mcp_servers.db]\ncommand = "db"\n',
    },
    "gemini": {HOOKS["gemini"]: _OWN_HOOKS.replace("{\n", "{ // Mine.\n")},
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def no_bindings(node):
    node.home.bindings.unlink(missing_ok=True)


def save(name, content):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(name):
    text = (Path.home() / name).read_text()
    return tomllib.loads(text) if name.endswith(".toml") else json.loads(text)


def files(*, backups=True):
    return {
        str(path.relative_to(Path.home())): path.read_bytes()
        for path in Path.home().rglob("*")
        if path.is_file() and (backups or path.suffix != ".bak")
    }


def install(node, name, *words, agent="bob"):
    return ask(node, "install", name, "--agent-id", agent, *words)


def states(node):
    return {each["agent_id"]: each["state"] for each in ask(node, "agents", "list")["agents"]}


def fire(name, folder, moment, env=None):
    """Runs the installed command as the CLI would."""
    command = load(HOOKS[name])["hooks"][moment][-1]["hooks"][0]["command"]
    return run(["/bin/sh", "-c", command], stdin=event(moment, cwd=str(folder)), env=env or {})


@pytest.mark.parametrize("name", OWN)
def test_the_users_settings_survive_two_installs_and_an_uninstall(node, name):
    for path, text in OWN[name].items():
        save(path, text)
    own = files()
    first = install(node, name)
    assert sorted(Path(path).read_bytes() for path in first["backups"]) == sorted(own.values())
    installed = files()
    hooks, servers = installed[HOOKS[name]].decode(), installed[SERVERS[name]].decode()
    assert "rm -rf" in hooks and "--agent-id x" in hooks and f'hook {name}"' in hooks
    assert f'"--home","{node.home.path}","mcp"]' in "".join(servers.split())

    run([PROGRAM, "--home", str(node.home.path), "install", name, "--agent-id", "bob"])
    assert files() == installed

    assert ask(node, "uninstall", name)["changed"]
    assert files(backups=False) == own
    assert not ask(node, "uninstall", name)["changed"]


def test_two_folders_are_two_agents_and_share_the_hooks(node, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    (tmp_path / "link").symlink_to(other)
    install(node, "codex", agent="one")
    installed = files()
    install(node, "codex", "--project", str(tmp_path / "link"), agent="two")
    fire("codex", project / "src", "PreToolUse")
    fire("codex", other, "PermissionRequest")
    assert states(node).items() >= {"one": "running_tool", "two": "waiting_user"}.items()

    assert str(other) in cli(node, "uninstall", "codex", "--agent-id", "one").out
    assert files() == installed
    assert bindings.agent_at(node.home, project) is None
    ask(node, "uninstall", "codex", "--all")
    assert load(HOOKS["codex"]) == load(SERVERS["codex"]) == {}


def test_two_clis_in_one_folder_can_be_two_agents(node, project, monkeypatch):
    install(node, "claude", agent="author")
    install(node, "gemini", agent="reviewer")
    fire("claude", project, "PreToolUse")
    assert states(node).items() >= {"author": "running_tool", "reviewer": "offline"}.items()
    for name, value in load(SERVERS["claude"])["mcpServers"]["meshnode"]["env"].items():
        monkeypatch.setenv(name, value)
    assert bindings.agent_at(node.home, project) == "author"


def test_the_start_command_stays_until_it_is_replaced(node, project):
    install(node, "claude", "--start", "claude -p 'Read your mail.'")
    install(node, "claude")
    assert bindings.start_of(node.home, "bob") == ("claude -p 'Read your mail.'", project)
    install(node, "claude", "--start", "")
    assert bindings.start_of(node.home, "bob") is None


def test_a_dry_run_changes_nothing(node):
    shown = cli(node, "install", "codex", "--agent-id", "nobody", "--dry-run").out
    assert "+[mcp_servers.meshnode]" in shown
    assert not files() and not node.home.bindings.exists() and "nobody" not in states(node)


@pytest.mark.parametrize(
    ("name", "path", "content", "cause"),
    [
        ("claude", SERVERS["claude"], '{"a": 1,}', "not valid JSON"),
        ("claude", HOOKS["claude"], "// no\n{}", "not valid JSON"),
        ("claude", HOOKS["claude"], '{"hooks": {"Stop": {}}}', "not a list"),
        ("codex", SERVERS["codex"], "model = ", "not valid TOML"),
        ("codex", HOOKS["codex"], "[]", "a JSON object"),
        ("gemini", HOOKS["gemini"], "{}".encode("utf-16"), "not UTF-8"),
        ("gemini", HOOKS["gemini"], '{"mcpServers": []}', "does not map"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_before_any_change(node, name, path, content, cause):
    saved = save(path, content)
    before = files()
    error = refused(node, "install", name, "--agent-id", "refused")
    assert str(saved) in error and cause in error
    assert files() == before and not node.home.agent_key("refused").exists()


def test_what_is_no_ordinary_file_is_refused(node):
    path = Path.home() / SERVERS["claude"]
    os.mkfifo(path)
    assert "not an ordinary file" in refused(node, "install", "claude", "--agent-id", "refused")
    assert path.is_fifo()


def test_what_a_running_cli_saves_during_an_install_is_kept(tmp_path):
    path = save(SERVERS["claude"], '{"starts": 1}')
    installation, saves = Installation(CLAUDE, Home(tmp_path), False), ['{"starts": 2}']

    def planner():
        plan = plan_install(installation, "bob", tmp_path, None)
        if saves:
            path.write_text(saves.pop())
        return plan

    plan, backups = apply_plan(installation, planner)
    assert (load(SERVERS["claude"])["starts"], len(plan.edits)) == (2, 2)
    assert "meshnode" in load(SERVERS["claude"])["mcpServers"]
    assert list(Path.home().glob("*.bak")) == backups


def test_mode_symlink_and_line_ends_are_kept(node):
    target = save("dotfiles/claude.json", b'\xef\xbb\xbf{\r\n  "model": "m"\r\n}\r\n')
    target.chmod(0o640)
    link = save(HOOKS["claude"], "")
    link.unlink()
    link.symlink_to(target)
    save(SERVERS["claude"], "\n")
    install(node, "claude")
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert list(target.parent.iterdir()) == [target]
    assert target.read_bytes().count(b"\n") == target.read_bytes().count(b"\r\n")
    assert load(HOOKS["claude"]).keys() == {"model", "hooks"}


@pytest.mark.parametrize(
    ("name", "variable", "expected"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", {"settings.json", ".claude.json"}),
        ("codex", "CODEX_HOME", {"hooks.json", "config.toml"}),
        ("gemini", "GEMINI_CLI_HOME", {".gemini/settings.json"}),
    ],
)
def test_the_clis_own_variable_says_where(node, monkeypatch, name, variable, expected):
    monkeypatch.setenv(variable, str(Path.home() / "else where"))
    install(node, name)
    assert files().keys() == {f"else where/{path}" for path in expected}


def test_a_second_home_and_a_users_server_of_our_name_are_left_alone(node, project, tmp_path):
    save(SERVERS["gemini"], '{"mcpServers": {"meshnode": {"command": "mine"}}}')
    install(node, "gemini")
    first = files(backups=False)
    home = Home(tmp_path / "it's a $home")
    second = [PROGRAM, "--home", str(home.path)]
    run([*second, "init", "--listen", "off", "--http", "off"])
    run([*second, "install", "gemini", "--agent-id", "carol"])
    assert len(load(SERVERS["gemini"])["mcpServers"]) == 3
    fire("gemini", project, "BeforeTool")
    assert home.busy_mark("carol").exists()
    run([*second, "uninstall", "gemini"])
    assert files(backups=False) == first


def test_entries_of_a_moved_program_are_replaced_in_place(node):
    install(node, "codex")
    hooks = load(HOOKS["codex"])
    hooks["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "true"}]})
    save(HOOKS["codex"], json.dumps(hooks).replace(PROGRAM, "/old/meshnode"))
    config = (Path.home() / SERVERS["codex"]).read_text().replace(PROGRAM, "/old/meshnode")
    save(SERVERS["codex"], config.replace("args =", "tool_timeout_sec = 90\nargs ="))
    install(node, "codex")
    assert load(HOOKS["codex"]) == hooks
    server = load(SERVERS["codex"])["mcp_servers"]["meshnode"]
    assert (server["command"], server["tool_timeout_sec"]) == (PROGRAM, 90)


def test_installs_at_once_lose_no_binding(node, tmp_path):
    folders = [tmp_path / str(number) for number in range(3)]
    installs = []
    for folder in folders:
        folder.mkdir()
        words = node.command("install", "claude", "--agent-id", f"at-once-{folder.name}")
        installs.append(subprocess.Popen(words, cwd=folder))
    assert [each.wait(PATIENCE_S) for each in installs] == [0, 0, 0]
    assert all(bindings.agent_at(node.home, folder) for folder in folders)
    assert len(load(HOOKS["claude"])["hooks"]["Stop"]) == 1


def test_it_says_what_is_wrong(node):
    assert "not a folder" in refused(node, "install", "claude", "--agent-id=b", "--project=typo")
    assert "--agent-id" in cli(node, "install", "claude", status=2).err
    assert "There is no node" in run([PROGRAM, "install", "claude", "--agent-id=b"], status=1).err
    assert not files()
    save(HOOKS["claude"], '{"disableAllHooks": true}')
    assert "turns all hooks off" in install(node, "claude")["warnings"][0]
    node.home.bindings.write_text("{")
    assert "is damaged" in refused(node, "uninstall", "claude")


def test_it_installs_for_a_node_that_is_reached_over_http(rig, project):
    [node] = rig.running(["a"], http_listen=free_address())
    key = api_key(node, "bob")
    remote = os.environ | {"MESHNODE_URL": url_of(node), "MESHNODE_API_KEY": key}
    run([PROGRAM, "install", "gemini", "--agent-id", "bob"], env=remote)
    assert not any(key.encode() in content for content in files().values())
    fire("gemini", project, "BeforeTool", remote)
    assert states(node)["bob"] == "running_tool"
