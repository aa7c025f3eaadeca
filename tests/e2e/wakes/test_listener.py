"""`wake-listen`, and the poll that stands behind the hub."""

import hashlib
import shlex
import signal
from pathlib import Path

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.e2e.rig import acting, ask, payloads, refused


@pytest.fixture
def wake_listen(rig, node, bob):
    def start(*words):
        wakes = rig.stream(node, "wake-listen", *acting(bob), *words)
        assert wakes.next()["reason"] == "welcome"
        return wakes

    return start


def test_a_wake_line_has_every_field_and_once_ends_there(node, alice, bob, wake_listen):
    wakes = wake_listen("--once")
    receipt = alice.notify(bob.agent_id, "text", title="title")
    line = wakes.next()
    assert len(line.pop("wake_id")) == 32
    assert line == {
        "reason": "wake",
        "agent_id": bob.agent_id,
        "hub_id": node.status()["fingerprint"],
        "inbox_row_id": receipt.id,
        "namespace": f"_inbox/{bob.agent_id}",
        "sender": alice.agent_id,
        "digest": hashlib.sha256(b"text").hexdigest(),
        "seq_high_watermark": 1,
        "inbox_count": 1,
        "recipient_state": "idle",
        "decision": "wake_session",
        "memory_id": None,
        "change": None,
    }
    ended = wakes.ended()
    assert (ended.status, ended.out, ended.err) == (0, "", "")


def test_a_handler_gets_the_fields_and_its_output_stays_off_stdout(alice, bob, wake_listen):
    wakes = wake_listen("--once", "--exec", "env")
    alice.notify(bob.agent_id, "SECRET", title="SECRET")
    line, ended = wakes.next(), wakes.ended()
    for name, value in line.items():
        for prefix in ("MESHNODE", "AI_MEMORY"):
            assert f"{prefix}_WAKE_{name.upper()}={value or ''}" in ended.err.splitlines()
    assert (ended.out, "=SECRET" in ended.err) == ("", False)


def test_a_handler_runs_for_mail_that_was_waiting(alice, bob, wake_listen, tmp_path):
    alice.notify(bob.agent_id, "early")
    seen = tmp_path / "seen"
    wake_listen("--exec", f"echo $MESHNODE_WAKE_REASON > {shlex.quote(str(seen))}")
    assert wait_for("the handler", lambda: seen.exists() and seen.read_text()) == "welcome\n"


def test_mail_wakes_again_after_a_handler_fails(alice, bob, wake_listen):
    wakes = wake_listen("--exec", "exit 7", "--poll-secs", "0.1")
    alice.notify(bob.agent_id, "work")
    reasons = [wakes.next()["reason"] for _ in range(3)]
    assert reasons[-1] == "backstop"
    assert payloads(bob.inbox()) == ["work"]
    wakes.process.terminate()
    assert "The handler exited with status 7" in wakes.ended().err


def test_a_bundle_has_a_backstop_too(alice, bob, wake_listen, tmp_path):
    alice.notify(bob.agent_id, "early")
    bob.delegate().save(tmp_path / "bundle")
    line = wake_listen("--bundle", str(tmp_path / "bundle"), "--poll-secs", "0.1").next()
    assert (line["reason"], line["inbox_count"], line["inbox_row_id"]) == ("backstop", 1, None)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_it_quietly(bob, wake_listen, number, status):
    wakes = wake_listen()
    bob.agents()  # so that it is most likely waiting
    wakes.process.send_signal(number)
    ended = wakes.ended()
    assert (ended.status, ended.err.strip()) == (status, "")


def test_a_handler_does_not_outlive_its_listener(alice, bob, wake_listen, tmp_path):
    pid = tmp_path / "pid"
    wakes = wake_listen("--exec", f"echo $$ > {shlex.quote(str(pid))}; exec sleep 600")
    alice.notify(bob.agent_id, "work")
    handler = Path(
        "/proc", wait_for("the handler", lambda: pid.exists() and pid.read_text()).strip()
    )
    wakes.process.terminate()
    assert wakes.process.wait(PATIENCE_S) == 0
    assert not handler.exists()


def test_without_the_hub_all_mail_arrives_by_poll(rig, new_agent, tmp_path):
    a, b = rig.enrolled("ab", hub_enabled=False)
    alice, bob = new_agent(a), new_agent(b)
    wakes = rig.stream(b, "wake-listen", *acting(bob), "--poll-secs", "0.1")
    assert wakes.next()["reason"] == "welcome"
    alice.notify(bob.agent_id, "by poll")
    line = wakes.next()
    assert (line["reason"], line["inbox_count"]) == ("backstop", 1)
    assert payloads(bob.inbox()) == ["by poll"]
    alice.notify(bob.agent_id, "by wait")
    assert payloads(bob.inbox(wait_s=PATIENCE_S)) == ["by wait"]

    assert not b.home.hub_socket.exists()
    assert ask(b, "wake-hub", "--posture") == {"enabled": False}
    assert "switched off" in refused(b, "wake-hub", "--health")
    bob.delegate().save(tmp_path / "bundle")
    assert "switched off" in refused(b, "wake-listen", "--bundle", str(tmp_path / "bundle"))
