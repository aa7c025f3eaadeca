"""A session as its hooks see it: events go in on stdin, as a CLI sends them."""

import json
import sys
from pathlib import Path

from tests.e2e.rig import run, state_of

PROGRAM = str(Path(sys.executable).with_name("meshnode"))


def event(name, session_id="s1", **fields):
    return json.dumps({"hook_event_name": name, "session_id": session_id, **fields}).encode()


class HookSession:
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
        return state_of(self._agent)

    def context(self, name, **fields):
        output = self.fire(name, **fields)["hookSpecificOutput"]
        assert output["hookEventName"] == name
        return output["additionalContext"]
