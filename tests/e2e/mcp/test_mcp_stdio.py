"""`meshnode mcp` as a process: who it is, and how it takes a node or a client that goes away."""

import json
import signal
import subprocess

import pytest

from meshnode.lab.mesh import PATIENCE_S
from meshnode.runners import bindings
from tests.e2e import fork_server
from tests.e2e.http.steps import api_key, serving, url_of
from tests.e2e.mcp.sessions import INITIALIZE, over_stdio, request, result_of, tool_call
from tests.e2e.rig import cli


@pytest.fixture(scope="module")
def node(shared_rig):
    """One turn each, so that a turn spent on nobody shows."""
    return serving(shared_rig, ["solo"], guard_turns=1)[0]


def payloads(page):
    return [each["payload"] for each in page["messages"]]


@pytest.mark.processes
def test_it_starts_with_no_agent_and_no_node_and_rides_out_a_restart(rig, tmp_path):
    node = rig.add("late")
    with over_stdio(node.command("mcp"), mode="legacy", cwd=tmp_path) as session:
        assert session.tools()
        assert "install" in session.refused("invalid", "inbox")
        bindings.write(node.home, [bindings.Binding(str(tmp_path.resolve()), "claude", "bob")])
        assert "agents register" in session.refused("denied", "inbox")
        node.start()
        node.agent("bob").close()
        node.kill()
        assert "not running" in session.refused("unavailable", "wait")

        node.start()
        waiting = session.start("wait")
        assert session.call("agents")["you"] == "bob"
        node.kill()
        listing = session.start("agents")
        node.start()
        assert result_of(listing)["count"] == 1
        session.call("notify", to="bob", payload="back")
        assert payloads(result_of(waiting)) == ["back"]


def test_by_url_a_cancelled_wait_takes_nothing(node, bob, tmp_path):
    remote = {"MESHNODE_URL": url_of(node), "MESHNODE_API_KEY": api_key(node, bob.agent_id)}
    command = [*node.command()[:3], "mcp"]
    with over_stdio(command, cwd=tmp_path, **remote) as session:
        waiting = session.start("wait")
        assert session.call("agents")["you"] == bob.agent_id
        waiting.cancel()
        session.call("agents")
        session.call("notify", to=bob.agent_id, payload="later")
        assert payloads(session.call("wait", timeout_secs=0)) == ["later"]


class Piped:
    def __init__(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = fork_server.Popen(command, **pipes, **options)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.process.kill()
        self.process.__exit__(*details)

    def write(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def ask(self, message):
        self.write(message)
        while (answer := json.loads(self.process.stdout.readline()))["id"] != message["id"]:
            assert "error" in answer
        return answer["result"]

    def greet(self):
        self.ask(INITIALIZE)
        self.write({"jsonrpc": "2.0", "method": "notifications/initialized"})


def test_it_survives_garbage_heeds_a_cancel_and_exits_when_stdin_closes(
    node, alice, bob, monkeypatch
):
    monkeypatch.setenv("MESHNODE_AGENT", alice.agent_id)
    with Piped(node.command("mcp", "--agent-id", bob.agent_id)) as piped:
        piped.greet()
        for garbage in (b"", b"\xff{", b"[]", request(1, "tools/call", name=5)):
            piped.write(garbage)
        piped.write(tool_call(2, "wait"))
        assert piped.ask(tool_call(3, "agents"))["structuredContent"]["you"] == bob.agent_id
        piped.write(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}
        )
        piped.write(tool_call(4, "wait"))
        piped.ask(tool_call(5, "agents"))
        out, err = piped.process.communicate(timeout=PATIENCE_S)
    assert piped.process.returncode == 0 and b"Traceback" not in err
    assert all(json.loads(line)["jsonrpc"] for line in out.splitlines())
    alice.notify(bob.agent_id, "after")
    assert bob.wait_for_turn(0)


def test_a_script_that_closes_stdin_at_once_gets_its_receipt(node, alice, bob):
    lines = map(json.dumps, (INITIALIZE, tool_call(1, "notify", to=bob.agent_id, payload="x")))
    ran = cli(node, "mcp", "--agent-id", alice.agent_id, stdin="\n".join(lines).encode())
    receipt = json.loads(ran.out.splitlines()[-1])["result"]["structuredContent"]
    assert [each.id for each in bob.inbox()] == [receipt["id"]]


def test_the_variable_outranks_the_folder_and_an_interrupt_ends_it(
    node, alice, bob, monkeypatch, tmp_path
):
    bindings.write(node.home, [bindings.Binding(str(tmp_path.resolve()), "codex", bob.agent_id)])
    monkeypatch.setenv("MESHNODE_AGENT", alice.agent_id)
    with Piped(node.command("mcp"), cwd=tmp_path) as piped:
        piped.greet()
        assert piped.ask(tool_call(1, "agents"))["structuredContent"]["you"] == alice.agent_id
        piped.process.send_signal(signal.SIGINT)
        assert piped.process.wait(PATIENCE_S) == -signal.SIGINT
        assert not piped.process.stderr.read()
