"""A command in place of the scripted agents."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.gate.steps import finished

pytestmark = pytest.mark.timeout(600)


def test_a_command_that_uses_mcp_passes(tmp_path):
    command = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))])
    run = finished(tmp_path, "--agent-command", command, "--only", "burst", status=0)
    assert run.read("campaign.json")["agents"] == "a command"


def test_a_command_that_only_says_so_fails_and_its_credentials_stay_out(tmp_path):
    command = 'echo "Sent, with $MODEL_API_KEY."'
    run = finished(tmp_path, "--agent-command", command, status=1, MODEL_API_KEY="sk-0123456789")
    assert list(run.errors) == ["canary"]
    assert "did not call memory_notify over MCP" in run.errors["canary"]
    assert "Sent, with [MODEL_API_KEY]." in run.errors["canary"]
    assert not any("sk-0123456789" in path.read_text() for path in run.out.rglob("*.*"))
