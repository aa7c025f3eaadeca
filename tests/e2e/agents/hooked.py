"""A session as its hooks see it: events go in on stdin, as a CLI sends them."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.e2e.rig import run

PROGRAM = str(Path(sys.executable).with_name("meshnode"))


@pytest.fixture(autouse=True)
def no_cli_around(monkeypatch):
    """The tests may themselves be run from one, whose variables name real settings."""
    for name in [name for name in os.environ if name.startswith(("CLAUDE", "CODEX", "GEMINI"))]:
        monkeypatch.delenv(name)


def event(name, session_id="s1", **fields):
    return json.dumps({"hook_event_name": name, "session_id": session_id, **fields}).encode()


def standing(agent):
    return next(each.state for each in agent.agents() if each.agent_id == agent.agent_id)


class Hooked:
    def __init__(self, node, agent, cli="claude"):
        options = ("--home", str(node.home.path), "--agent-id", agent.agent_id)
        self.command = [PROGRAM, *options, "hook", cli]
        self._agent = agent

    def fire(self, name, **fields):
        """What the hook printed, or None."""
        ran = run(self.command, stdin=event(name, **fields))
        assert not ran.err
        return ran.json if ran.out else None

    def state_after(self, name, **fields):
        assert self.fire(name, **fields) is None
        return standing(self._agent)

    def context(self, name, **fields):
        output = self.fire(name, **fields)["hookSpecificOutput"]
        assert output["hookEventName"] == name
        return output["additionalContext"]
