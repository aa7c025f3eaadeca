"""For `run` and `supervise`: a pass that does what its mail says, and a view of their events."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import psutil

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e import fork_server

PASS = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path

here, file = Path(__file__).parent, Path(sys.argv[-1])
batch = json.loads(file.read_text())
print("noise on stdout", flush=True)


def note(name, value):
    with (here / name).open("a") as notes:
        notes.write(json.dumps(value) + "\\n")


def meshnode(*words):
    subprocess.run(["meshnode", *words], check=True)


note("passes", {"batch": batch, "file": str(file), "mode": file.stat().st_mode, "env": {
    name: value for name, value in os.environ.items() if name.startswith("MESHNODE_")}})
for message in batch:
    for order in message["payload"].split() if not (here / "mended").exists() else ():
        if order == "fail":
            sys.exit(7)
        elif order == "defer":
            meshnode("ack", "--status", "deferred", message["id"])
        elif order == "ack":
            meshnode("ack", message["id"])
        elif order == "again":
            meshnode("notify", "--to", message["to"], "--payload", "more")
        elif order == "read":
            meshnode("inbox")
        elif order == "loop":
            meshnode("notify", "--to", message["to"], "--payload", "loop read")
        elif order == "breed":
            sleeps = [subprocess.Popen(["sleep", "600"], start_new_session=n) for n in (0, 1)]
            note("pids", [os.getpid(), *(each.pid for each in sleeps)])
        elif order == "polite":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        elif order == "linger":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        elif order == "block":
            note("blocked", os.getpid())
            while not (here / "open").exists():
                time.sleep(0.01)
"""


def notes(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class WorkerProcess:
    """Its output goes to files, since a pipe would stay open for as long as any child lives."""

    def __init__(self, command, stem, env):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = fork_server.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env
            )

    @property
    def err(self):
        return self._err.read_text()

    def events(self, event, **fields):
        """Every line of stdout must be JSON."""
        wanted = {"event": event, **fields}.items()
        return [each for each in notes(self._out) if wanted <= each.items()]

    def until(self, event, number=1, **fields):
        def found():
            has_ended = self.process.poll() is not None
            seen = self.events(event, **fields)[number - 1 :]
            assert seen or not has_ended, self.err
            return seen

        return wait_for(f"event {event} {fields}", found)[0]

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_S)


class WorkerFolder:
    """Starts workers that run PASS. The file `open` unblocks it, and `mended` stops its orders."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "pass.py").write_text(PASS)
        self.command = [sys.executable, "-S", str(folder / "pass.py")]
        self._serials = count()
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.touch("open")
        for running in self._started:
            with suppress(subprocess.TimeoutExpired):
                running.stop()
            running.process.kill()
            print(running.err)
        assert not any("Traceback" in running.err for running in self._started)

    def start(self, command, env=None):
        self._started.append(WorkerProcess(command, self.folder / str(next(self._serials)), env))
        return self._started[-1]

    def run(self, node, agent, *flags):
        defaults = (("--debounce", "0"), ("--backoff", "10ms"))
        quick = [word for pair in defaults if pair[0] not in flags for word in pair]
        words = ("run", "--json", "--agent-id", agent.agent_id, *quick, *flags, "--", *self.command)
        return self.start(node.command(*words))

    def touch(self, name):
        (self.folder / name).touch()

    def noted(self, name, number=1):
        return wait_for(name, lambda: notes(self.folder / name)[number - 1 :])[0]

    def batches(self):
        passes = notes(self.folder / "passes")
        return [[message["payload"] for message in each["batch"]] for each in passes]
