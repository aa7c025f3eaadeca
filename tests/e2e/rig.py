"""Nodes on loopback, and the command line as a user types it.

By default the nodes and the commands run in the test's own process. A test asks for more with a
mark, on itself or, if it uses a shared rig, on its module:

    @pytest.mark.processes              each is a process, forked from a server that has the imports
    @pytest.mark.processes(fresh=True)  each is a new interpreter, as it is for a user

A test needs processes to kill, pause or signal a node, to read one node's log, or to change its
environment. `run` always starts a new program, and `Stream` always a process.
"""

import asyncio
import json
import queue
import subprocess
import threading
from dataclasses import dataclass

from meshnode import AsyncClient
from meshnode.lab.mesh import PATIENCE_S, LabMesh, LabNode
from tests.e2e import fork_server, in_process
from tests.e2e.fork_server import ForkedNode
from tests.e2e.in_process import InProcessNode


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(command, *, status=0, stdin=b"", env=None, popen=subprocess.Popen):
    """Runs to the end. `status=None` accepts any. No command may ever print a traceback."""
    pipe = subprocess.PIPE
    with popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env) as process:
        try:
            out, err = process.communicate(stdin, PATIENCE_S)
        finally:
            process.kill()
    return _checked(status, process.returncode, out, err)


def cli(node, *words, status=0, stdin=b"", env=None):
    """Runs a command on the node's home, in the same way as the node itself is run."""
    if isinstance(node, InProcessNode) and env is None and in_process.can_run(words):
        return _checked(status, *in_process.run(["--home", str(node.home.path), *words], stdin))
    return run(node.command(*words), status=status, stdin=stdin, env=env, popen=node.popen)


def _checked(expected, status, out, err):
    ran = Ran(status, out.decode(), err.decode())
    assert "Traceback" not in ran.err, ran.err
    assert expected in (None, ran.status), ran
    return ran


def stop(node):
    """Stops a node cleanly, as SIGTERM does."""
    if isinstance(node, InProcessNode):
        in_process.stop([node])
    else:
        node.process.terminate()
        assert node.process.wait(PATIENCE_S) == 0
        node.process = None


def ask(node, *words, **options):
    """The JSON that a command prints."""
    return cli(node, *words, "--json", **options).json


def refused(node, *words, **options):
    """Runs a command that must fail and print nothing on stdout, and returns its stderr."""
    ran = cli(node, *words, status=1, **options)
    assert not ran.out
    return ran.err


def acting(agent):
    return ("--agent-id", agent.agent_id)


def next_wake(listener, *, skipping=("welcome",)):
    while (wake := listener.wait(PATIENCE_S)) and wake.reason in skipping:
        pass
    assert wake, "no wake came"
    return wake


def woken_until(listener, receipt):
    """Reads wakes until one names this message, and returns the ids of all of them."""
    ids = []
    while receipt.id not in ids:
        ids.append(next_wake(listener).inbox_row_id)
    return ids


def arrived(agent, receipt):
    """Waits for the message to reach the agent's node, and returns it without marking it shown."""
    [message] = agent.inbox(id=receipt.id, peek=True, wait_s=PATIENCE_S)
    return message


def payloads(page):
    return [message.payload for message in page]


def unread(agent):
    """The payloads of the agent's unacked mail. Nothing is marked as shown."""
    return payloads(agent.inbox(peek=True, limit=1000))


def state_of(agent):
    [record] = [each for each in agent.agents() if each.agent_id == agent.agent_id]
    return record.state


def send_many(node, sender, recipient, count):
    """Sends pipelined messages whose payloads are "0", "1" and so on, and returns the receipts."""

    async def send():
        async with AsyncClient(sender.agent_id, home=node.home.path) as client:
            await client.agents()  # connects
            sends = (
                client.notify(recipient.agent_id, str(number), timeout_s=PATIENCE_S)
                for number in range(count)
            )
            return await asyncio.gather(*sends)

    return asyncio.run(send())


class Stream:
    """A command that goes on printing lines of JSON."""

    def __init__(self, command, popen=fork_server.Popen):
        self.process = popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def next(self):
        line = self._lines.get(timeout=PATIENCE_S)
        assert line is not None, f"it has ended: {self.ended()}"
        return json.loads(line)

    def ended(self):
        """Waits for the end. `out` holds the lines that were not taken."""
        status = self.process.wait(PATIENCE_S)
        self._reader.join()
        rest = [self._lines.get() for _ in range(self._lines.qsize())]
        return Ran(status, "".join(filter(None, rest)), self.process.stderr.read().decode())

    def close(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        self.process.stdout.close()
        self.process.stderr.close()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line.decode())
        self._lines.put(None)


class Rig(LabMesh):
    def __init__(self, node_type=InProcessNode):
        super().__init__(node_type)
        self._streams = []

    @classmethod
    def for_test(cls, request):
        """A rig with the kind of node that the `processes` mark asks for."""
        if not (mark := request.node.get_closest_marker("processes")):
            return cls()
        return cls(LabNode if mark.kwargs.get("fresh") else ForkedNode)

    def __exit__(self, *details):
        for stream in self._streams:
            stream.close()
        try:
            in_process.stop([node for node in self.nodes if isinstance(node, InProcessNode)])
            logs = {n.name: n.home.log.read_text() for n in self.nodes if n.home.log.exists()}
        finally:
            super().__exit__(*details)
        for name, log in logs.items():
            print(f"--- log of {name}\n{log[-4000:]}")
            assert "Traceback" not in log, f"{name} logged a traceback"

    def running(self, names, **settings):
        """Starts nodes that do not know each other."""
        nodes = [self.add(name, **settings) for name in names]
        self.start(nodes)
        return nodes

    def enrolled(self, names, **settings):
        """Starts nodes that enrol each other as full replicas, and waits until they are linked."""
        nodes = self.running(names, **settings)
        self.enroll_all()
        self.converge()
        return nodes

    def joined(self, names, **settings):
        """Starts nodes that join the first by an invite, and waits until they are linked."""
        nodes = self.running(names, **settings)
        self.join_all()
        self.converge()
        return nodes

    def stream(self, node, *words):
        self._streams.append(Stream(node.command(*words, "--json"), node.popen))
        return self._streams[-1]
