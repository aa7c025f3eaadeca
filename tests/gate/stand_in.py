"""Does what a real agent is asked to, with no model: reads the prompt, and calls the tools."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from meshnode.gate.host.agents import ScriptedAgent, over_stdio

calls = [json.loads(line) for line in sys.stdin if line.startswith("{")]
config = json.loads(Path(os.environ["GATE_MCP_CONFIG"]).read_text())
with ExitStack() as stack:
    server = over_stdio([config["mcpServers"]["meshnode"]["command"]], sys.stderr)
    ScriptedAgent(stack, server).perform(calls)
