"""How long the commands that agents run most take, as processes."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from meshnode.runners import bindings
from tests.bench.servers import BenchError
from tests.bench.systems import meshnode
from tests.bench.workloads import PAYLOAD


async def measure_startup(sizes):
    async with meshnode.cluster() as cluster:
        return _launches(cluster, sizes)


def _launches(cluster, sizes):
    """Times commands from launch to exit. The hook is the post-tool hook, with no mail."""
    node = cluster.mesh.nodes[0]
    home, hooked = node.home.path, node.agent("hooked")
    bindings.write(node.home, [bindings.Binding(str(home.resolve()), "claude", hooked.agent_id)])
    event = json.dumps({"hook_event_name": "PostToolUse", "session_id": "1", "cwd": str(home)})
    program = [Path(sys.executable).with_name("meshnode"), "--home", home]
    notify = ("notify", "--agent-id", "sender", "--to", "recipient", "--payload", PAYLOAD)
    commands = {
        "notify_process_ms": [*program, *notify],
        "hook_process_ms": [*program, "hook", "claude"],
        "bare_python_ms": [sys.executable, "-c", "pass"],
    }
    times = {name: [] for name in commands}
    for _ in range(sizes.launches):
        for name, command in commands.items():
            began = time.monotonic()
            subprocess.run(command, input=event.encode(), check=True, capture_output=True)
            times[name].append(1000 * (time.monotonic() - began))
    with hooked:
        states = {agent.agent_id: agent.state for agent in hooked.agents()}
    if states[hooked.agent_id] != "active":
        raise BenchError("The hook did not reach its node, though it exited 0.")
    return {name: statistics.median(each) for name, each in times.items()}
