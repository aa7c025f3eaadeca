import signal
import subprocess
from dataclasses import fields, replace

import pytest

from meshnode import Wake
from meshnode.cli.output import warn
from meshnode.runners.workers import wakes

WAKE = Wake(**dict.fromkeys(each.name for each in fields(Wake)))


def test_a_handler_that_hangs_is_ended(monkeypatch, capfd):
    monkeypatch.setattr(wakes, "EXEC_S", 0.05)
    wakes.run_handler("sleep 600", WAKE, warn)
    assert "The handler was ended" in capfd.readouterr().err


def test_a_field_is_never_run_as_a_command(capfd):
    wakes.run_handler('echo "$MESHNODE_WAKE_SENDER"', replace(WAKE, sender="$(echo run)"), warn)
    assert capfd.readouterr().err == "$(echo run)\n"


def test_a_stop_that_lands_while_a_handler_starts_ends_that_handler(monkeypatch):
    started, start = [], subprocess.Popen

    def start_and_be_stopped(*args, **options):
        started.append(start(*args, **options))
        signal.raise_signal(signal.SIGTERM)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_be_stopped)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            wakes.run_handler("exec sleep 20", WAKE, warn)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert started[0].poll() == -signal.SIGKILL
