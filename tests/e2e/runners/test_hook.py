"""`meshnode hook`, fed the events that the CLIs send."""

import os
import re
import subprocess
import sys

import pytest

from meshnode.lab.mesh import PATIENCE_S, free_address
from meshnode.model.routing import last_reported_idle
from meshnode.runners import bindings
from tests.e2e.http.steps import api_key, url_of
from tests.e2e.rig import (
    run,
    state_of,
)
from tests.e2e.runners.hooks import PROGRAM, HookSession, event
from tests.faults.nodes import pause, resume, stop

pytestmark = pytest.mark.processes

_CLAUDE_AND_CODEX = [
    ("SessionStart", {"source": "startup"}, "idle"),
    ("UserPromptSubmit", {}, "active"),
    ("PreToolUse", {}, "running_tool"),
    ("PermissionRequest", {}, "waiting_user"),
    ("PostToolUse", {}, "active"),
    ("PreCompact", {"trigger": "auto"}, "compacting"),
    ("PostCompact", {"trigger": "auto"}, "active"),
    ("Stop", {}, "idle"),
]
LIVES = {
    "claude": [
        *_CLAUDE_AND_CODEX,
        ("Notification", {"notification_type": "auth_success"}, "idle"),
        ("SessionStart", {"source": "compact"}, "active"),
        ("PostCompact", {"trigger": "manual"}, "idle"),
        ("PostToolUseFailure", {}, "active"),
        ("StopFailure", {}, "idle"),
    ],
    "codex": [*_CLAUDE_AND_CODEX, ("PreToolUse", {}, "running_tool"), ("Interrupt", {}, "idle")],
    "gemini": [
        ("SessionStart", {}, "idle"),
        ("BeforeAgent", {}, "active"),
        ("BeforeTool", {}, "running_tool"),
        ("Notification", {"notification_type": "ToolPermission"}, "waiting_user"),
        ("AfterTool", {}, "active"),
        ("AfterAgent", {}, "idle"),
        ("PreCompress", {"trigger": "manual"}, "compacting"),
    ],
}


@pytest.mark.parametrize("cli", LIVES)
def test_the_state_follows_a_session_through_its_life(node, bob, cli):
    session = HookSession(node, bob, cli)
    for name, fields, state in LIVES[cli]:
        assert session.state_after(name, **fields) == state, name
    assert last_reported_idle(node.home, bob.agent_id)
    assert session.state_after("SessionEnd", session_id="an-older-one") != "offline"
    assert session.state_after("SessionEnd") == "offline"


def test_an_announcement_has_no_text_of_the_mail_and_its_commands_work(node, alice, bob):
    receipt = alice.notify(bob.agent_id, "secret payload", title="secret title")
    text = HookSession(node, bob).context("PostToolUse")
    assert "secret" not in text
    assert f"1 new message from {alice.agent_id}" in text
    assert "memory_inbox" in text and "memory_ack" in text
    read, ack = re.findall("`(.*?)`", text)
    assert "secret payload" in run(["/bin/sh", "-c", read], env={}).out
    run(["/bin/sh", "-c", ack.replace("ID...", receipt.id)], env={})
    assert not bob.inbox().count


@pytest.mark.parametrize(
    ("cli", "tool", "end", "decision"),
    [
        ("claude", "PostToolUse", "Stop", "block"),
        ("codex", "PostToolUse", "Stop", "block"),
        ("gemini", "AfterTool", "AfterAgent", "deny"),
    ],
)
def test_ignored_mail_is_mentioned_once_and_gets_one_turn(
    node, alice, bob, cli, tool, end, decision
):
    session = HookSession(node, bob, cli)
    alice.notify(bob.agent_id, "review")
    assert session.context(tool)
    assert session.fire(tool) is None
    output = session.fire(end, stop_hook_active=False)
    assert output["decision"] == decision and alice.agent_id in output["reason"]
    assert state_of(bob) == "active"
    assert session.state_after(end, stop_hook_active=True) == "idle"


def test_three_wakes_that_were_read_at_the_first_cause_no_further_turn(node, alice, bob):
    session = HookSession(node, bob)
    session.fire("PreToolUse")
    for number in range(3):
        alice.notify(bob.agent_id, str(number))
    assert "3 new messages" in session.context("PostToolUse")
    assert bob.inbox().count == 3
    assert session.state_after("Stop") == "idle"


def test_a_new_session_hears_of_unacked_mail_but_a_compacted_one_does_not(node, alice, bob):
    session = HookSession(node, bob)
    alice.notify(bob.agent_id, "review")
    bob.inbox()
    assert session.fire("SessionStart", source="compact") is None
    text = session.context("SessionStart", source="startup", session_id="s2 é" * 200)
    assert session.fire("UserPromptSubmit", prompt=text) is None
    assert session.context("UserPromptSubmit", prompt="Go on.")


def test_a_subagent_does_not_take_its_parents_wake(node, alice, bob):
    session = HookSession(node, bob)
    session.fire("Stop")
    alice.notify(bob.agent_id, "review")
    assert session.state_after("PostToolUse", agent_id="a1") == "idle"
    assert session.state_after("PermissionRequest", agent_id="a1") == "waiting_user"
    assert session.context("PostToolUse")


def test_nor_does_one_of_gemini_whose_events_are_not_marked(node, alice, bob):
    session = HookSession(node, bob, "gemini")
    alice.notify(bob.agent_id, "review")
    for _ in range(2):
        session.fire("BeforeTool", tool_name="invoke_agent")
    for tool in ("read_file", "invoke_agent"):
        assert session.state_after("AfterTool", tool_name=tool) == "running_tool"
    assert session.context("AfterTool", tool_name="invoke_agent")


def test_who_acts_is_the_flag_then_the_variable_then_the_nearest_folder(node, new_agent, tmp_path):
    agents = {name: new_agent(node, name) for name in ("flag", "variable", "outer", "inner")}
    outer, inner = tmp_path / "a", tmp_path / "a" / "b"
    bindings.write(
        node.home,
        [
            bindings.Binding(str(inner), "claude", agents["inner"].agent_id),
            bindings.Binding(str(outer), "claude", agents["outer"].agent_id),
        ],
    )

    def actors(folder, *words, **variables):
        command = [PROGRAM, "hook", *words, "claude", f"--home={node.home.path}"]
        ran = run(command, stdin=event("PreToolUse", cwd=str(folder)), env=os.environ | variables)
        assert not ran.out + ran.err
        found = [name for name, agent in agents.items() if state_of(agent) == "running_tool"]
        for name in found:
            agents[name].set_state("offline")
        return found

    named = {"MESHNODE_AGENT": agents["variable"].agent_id}
    assert actors(inner, "--agent-id", agents["flag"].agent_id, **named) == ["flag"]
    assert actors(inner, **named) == ["variable"]
    assert actors(inner / "src") == ["inner"]
    assert actors(outer / "bb") == ["outer"]
    assert actors(inner, CLAUDE_PROJECT_DIR=str(outer)) == ["outer"]
    assert actors(tmp_path) == []
    assert actors(inner, MESHNODE_PASS="1") == []


@pytest.mark.parametrize(
    ("words", "stdin", "complaint"),
    [
        (["hook"], b"{}", "Name one CLI"),
        (["hook", "cursor"], b"{}", "Name one CLI"),
        (["--new", "hook", "claude"], b"{}", "is no option"),
        (["hook", "claude", "--home"], b"{}", "needs a value"),
        (["--agent-id", "hook", "claude"], b"{}", "Name one CLI"),
        (["hook", "claude"], b"", "no JSON object"),
        (["hook", "claude"], b"\xff[", "no JSON object"),
        (["hook", "claude"], b'{"hook_event_name": 7, "cwd": []}', ""),
        (["hook", "claude", "--agent-id", "a b"], event("Stop"), "not an agent id"),
        (["hook", "claude", "--agent-id", "nobody"], event("Stop"), "There is no node"),
        (["hook", "claude", "--agent-id", "nobody", "--wait"], event("Stop"), "There is no node"),
    ],
)
def test_its_own_failure_blocks_nothing(words, stdin, complaint):
    ran = run([PROGRAM, *words], stdin=stdin)
    assert not ran.out and complaint in ran.err


def test_it_ends_though_stdin_does_not():
    with subprocess.Popen([PROGRAM, "hook", "claude"], stdin=subprocess.PIPE) as process:
        assert process.wait(PATIENCE_S) == 0


def test_a_turn_ends_with_the_node_frozen_or_stopped_and_the_mark_stays_true(rig):
    [node] = rig.running(["a"])
    with node.agent("bob") as bob:
        session = HookSession(node, bob)
    pause([node])
    try:
        assert session.fire("PermissionRequest") is None
    finally:
        resume([node])
    assert not last_reported_idle(node.home, "bob")
    stop(node)
    assert session.fire("Stop") is None
    assert last_reported_idle(node.home, "bob")
    assert "not running" in run(session.command, stdin=event("SessionStart")).err


def test_an_announcement_that_nobody_could_read_is_made_again(node, alice, bob):
    session = HookSession(node, bob)
    alice.notify(bob.agent_id, "review")
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as closed:
        subprocess.run(session.command, input=event("PostToolUse"), stdout=closed, check=True)
    assert session.context("PostToolUse")


def test_it_works_over_http(rig):
    [node] = rig.running(["a"], http_listen=free_address())
    remote = {"MESHNODE_URL": url_of(node), "MESHNODE_API_KEY": api_key(node, "bob")}
    with node.agent("alice") as alice:
        alice.notify("bob", "review")
    command = [PROGRAM, "hook", "codex", "--agent-id", "bob"]
    reason = run(command, stdin=event("Stop"), env=os.environ | remote).json["reason"]
    assert "review" in run(["/bin/sh", "-c", re.findall("`(.*?)`", reason)[0]], env=remote).out


def test_with_no_mail_it_loads_nothing_slow(node, bob):
    command = [sys.executable, "-X", "importtime", *HookSession(node, bob).command]
    loaded = set(re.findall(r"\| +(\S+)$", run(command, stdin=event("PostToolUse")).err, re.M))
    assert state_of(bob) == "active" and "json" in loaded
    slow = {"click", "asyncio", "dataclasses", "subprocess", "psutil", "httpx", "platformdirs"}
    assert not loaded & {*slow, "google.protobuf.text_format"}
