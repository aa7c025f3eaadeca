"""The gate with a real CLI as its agents. The scripted model does what each prompt asks."""

import json

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.clis.cli_user import open_user
from tests.e2e.clis.vendors import Claude
from tests.gate.steps import GATE

CLAUDE = (
    'claude --print --strict-mcp-config --mcp-config "$GATE_MCP_CONFIG"'
    " --allowedTools mcp__meshnode"
)


def calls_asked(part):
    if isinstance(part, str):
        return [json.loads(line) for line in part.splitlines() if line.startswith('{"name"')]
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return [call for each in inner for call in calls_asked(each)]


@pytest.mark.timeout(900)
def test_claude_code_hands_a_review_along(node):
    with open_user(Claude, node) as user:
        out = user.folder / "evidence"
        gate = user.start(*GATE, "--agent-command", CLAUDE, "--only", "hand-off", "--out", out)

        def is_asked_or_over():
            return user.has_request or gate.poll() is not None

        while wait_for("a prompt", is_asked_or_over, 300) and user.has_request:
            request = user.request()
            for call in calls_asked(json.loads(request.news)):
                request = user.call(request, call["name"], **call["arguments"])
            request.say("Done.")
        assert gate.returncode == 0
        assert json.loads((out / "summary.json").read_text())["overall_pass"]
