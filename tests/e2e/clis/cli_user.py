"""One user of one CLI: a home, two projects and a scripted model, all in a sandbox."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.clis import packages
from tests.e2e.clis.model import Model
from tests.e2e.clis.sandbox import open_sandbox
from tests.e2e.rig import acting, run


class CliUser:
    def __init__(self, vendor, node, folder, sandbox, model):
        self.vendor = vendor
        self.node = node
        self.folder = folder
        self.home = folder / "home"
        self.project = folder / "project"
        self.other_project = folder / "other-project"
        self.model = model
        self.processes = []
        self._sandbox = sandbox
        self._taken = 0
        projects = (self.project, self.other_project)
        for each in (self.home, *projects):
            each.mkdir()
        self._variables = {
            "HOME": str(self.home),
            "PATH": f"{packages.PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            **vendor.prepare(self.home, projects, sandbox.url),
        }

    def install(self, agent, project):
        words = ("install", self.vendor.name, *acting(agent), "--project", project)
        self.run(*self.node.command(*words))

    def run(self, *words, **options):
        return run(self._sandbox.command(self.project, *words), env=self._variables, **options)

    def start(self, *words):
        with (self.folder / "output").open("ab") as output:
            process = subprocess.Popen(
                self._sandbox.command(self.project, *words),
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.processes.append(process)
        return process

    @property
    def output(self):
        """The output of every process that `start` has started."""
        return (self.folder / "output").read_text(errors="replace") if self.processes else ""

    @property
    def has_request(self):
        return len(self.model.requests) > self._taken

    def request(self):
        """Waits for the next request that the model server gets."""
        wait_for("a request to the model", lambda: self.has_request or self._has_ended())
        assert self.has_request, "the CLI has ended instead of asking the model"
        self._taken += 1
        return self.model.requests[self._taken - 1]

    def offering(self, request, tool):
        """This request, or the first after it in which the model can call that MCP tool."""

        def is_offered():
            nonlocal request
            if not request.offers(tool):
                self.vendor.look_for(request, tool)
                request = self.request()
            return request.offers(tool)

        wait_for(f"the tool {tool}", is_offered)
        return request

    def call(self, request, tool, **arguments):
        """Answers with a call of an MCP tool. Returns the request that brings its result."""
        self.offering(request, tool).call(tool, **arguments)
        return self.request()

    def finish(self):
        """Waits for a headless CLI to end well, and to ask the model nothing more."""
        wait_for("the CLI to end", lambda: self.has_request or self._has_ended())
        assert not self.has_request, f"the turn went on: {self.request().news}"
        assert [process.returncode for process in self.processes] == [0]

    def _has_ended(self):
        return self.processes and all(process.poll() is not None for process in self.processes)


@contextmanager
def open_user(vendor, node):
    """The node runs outside, and is reached by the socket in its home."""
    with tempfile.TemporaryDirectory(prefix="meshnode-") as name, ExitStack() as afterwards:
        kept = (name, node.home.path, packages.FOLDER, Path(shutil.which("node")).parents[1])
        with open_sandbox(*kept) as sandbox, Model(sandbox.listener, vendor.api) as model:
            user = CliUser(vendor, node, Path(name), sandbox, model)
            afterwards.callback(_report, user)
            yield user


def _report(user):
    for process in user.processes:
        process.wait(PATIENCE_S)
    print(f"--- output\n{user.output[-4000:]}")
    for request in user.model.requests:
        print(f"--- the end of a request\n{request.news[-1500:]}")
