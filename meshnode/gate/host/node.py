"""A node's process on this host, with the settings that scenarios change."""

import dataclasses
import subprocess
import sys
import threading
from typing import Any

from meshnode.lab.mesh import PATIENCE_S, LabNode
from meshnode.model.errors import MeshnodeError
from meshnode.model.home import Home
from meshnode.node.config import Config

_WITH_SKEW = """\
import runpy, sys, time
skew_ns, true_ns = int(sys.argv.pop(1)) * 10**9, time.time_ns
time.time_ns = lambda: true_ns() + skew_ns
time.time = lambda: time.time_ns() / 1e9
runpy.run_module("meshnode", run_name="__main__")
"""
"""The host's own clock is left alone."""


class HostedNode(LabNode):
    def __init__(self, home: Home, config: Config) -> None:
        super().__init__(home, config)
        home.log.touch(0o600)
        self._skew_s = 0
        self._is_closed = False
        self._launching = threading.Lock()

    def command(self, *words: str) -> list[str]:
        if words[0] == "serve" and self._skew_s:
            program = [sys.executable, "-c", _WITH_SKEW, str(self._skew_s)]
            return [*program, "--home", str(self.home.path), *words]
        return super().command(*words)

    def start_with(self, skew_s: int, hub: bool) -> None:
        self._skew_s = skew_s
        self.home.config.write_text(dataclasses.replace(self.config, hub_enabled=hub).to_text())
        with self._launching:
            if self._is_closed:
                raise MeshnodeError("The host is being cleaned.")
            self.launch()
        self.wait_until_up()

    def stop(self, hard: bool) -> int | None:
        """Returns the exit status, which is minus a signal's number."""
        if not (process := self.process):
            return None
        process.kill() if hard else process.terminate()
        try:
            return process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise MeshnodeError(f"{self.name} did not stop in {PATIENCE_S:g} s.") from None
        finally:
            self.kill()

    def state(self) -> dict[str, Any]:
        """`exit` is set if the process ended without being stopped."""
        process = self.process
        return {"pid": process and process.pid, "exit": process and process.poll()}

    def close(self) -> None:
        with self._launching:
            self._is_closed = True
        self.kill()
