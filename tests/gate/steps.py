"""Runs the gate as a user does, and reads the evidence that it leaves."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from meshnode.gate.scenarios import SCENARIOS
from meshnode.lab.mesh import wait_for

GATE = (sys.executable, "-m", "meshnode", "gate", "run")


class Run:
    """One run of the gate. `scratch` is its TMPDIR, by which its processes are also recognised."""

    def __init__(self, out, scratch, words, inside, variables):
        self.out, self.scratch = out, scratch
        self.process = subprocess.Popen(
            [*inside, *GATE, "--out", out, *words],
            env={**os.environ, "TMPDIR": str(scratch), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def reach(self, step):
        assert any(line.split()[:2] == ["passed", step] for line in self.process.stdout)

    def finish(self, status):
        self.printed, self.err = self.process.communicate()
        assert "Traceback" not in self.err, self.err
        assert self.process.returncode == status, self.printed + self.err
        self.summary = self.read("summary.json")
        assert self.summary["overall_pass"] is (status == 0)
        self.leaves_nothing()
        return self

    def read(self, name):
        return json.loads((self.out / name).read_text())

    @property
    def outcomes(self):
        return {e["name"]: e["outcome"] for e in self.summary["steps"] + self.summary["scenarios"]}

    @property
    def errors(self):
        records = self.summary["steps"] + self.summary["scenarios"]
        return {each["name"]: each["error"] for each in records if each["error"]}

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TMPDIR") == str(self.scratch):
                    found.append(process)
        return found

    def leaves_nothing(self):
        wait_for("its processes to end", lambda: not self.processes())
        assert not list(self.scratch.iterdir())


@contextmanager
def scratch_folder():
    """A temporary folder whose path, unlike pytest's, is short enough for Unix sockets."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def started(tmp_path, *words, inside=(), scratch=None, **variables):
    with scratch_folder() as own:
        run = Run(tmp_path / "evidence", scratch or own, words, inside, variables)
        try:
            yield run
        finally:
            run.process.terminate()
            run.process.communicate()


def finished(tmp_path, *words, status, **options):
    with started(tmp_path, *words, **options) as run:
        return run.finish(status)


def passed_all(run):
    assert [each["name"] for each in run.summary["scenarios"]] == [s.name for s in SCENARIOS]
    assert set(run.outcomes.values()) == {"passed"}
    for scenario in SCENARIOS:
        checks = run.read(f"scenarios/{scenario.name}.json")["checks"]
        assert any(each["fault"] for each in checks) is scenario.has_fault, scenario.name
        assert (run.out / f"scenarios/{scenario.name}.log").read_text()
