from dataclasses import fields, replace

from meshnode import Wake
from meshnode.cli import wakes

WAKE = Wake(**dict.fromkeys(each.name for each in fields(Wake)))


def test_a_handler_that_hangs_is_ended(monkeypatch, capfd):
    monkeypatch.setattr(wakes, "EXEC_S", 0.05)
    wakes._run("sleep 600", WAKE)
    assert "The handler was ended" in capfd.readouterr().err


def test_a_field_is_never_run_as_a_command(capfd):
    wakes._run('echo "$MESHNODE_WAKE_SENDER"', replace(WAKE, sender="$(echo run)"))
    assert capfd.readouterr().err == "$(echo run)\n"
