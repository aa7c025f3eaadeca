import os
import signal
import stat
import sys
from pathlib import Path

import psutil
import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.rig import acting, ask, cli, refused, run, send_many, state_of, unread
from tests.e2e.runners.workers import is_alive

pytestmark = pytest.mark.processes


def send(sender, recipient, *payloads, **options):
    return [sender.notify(recipient.agent_id, payload, **options).id for payload in payloads]


def test_a_pass_gets_its_batch_by_priority_in_a_private_file(node, alice, bob, workers):
    send(alice, bob, "first é $(false)")
    send(alice, bob, "second", priority="high")
    listed = ask(node, "inbox", "--peek", *acting(bob))["messages"]
    worker = workers.run(node, bob)
    assert worker.until("done")["handled"] == [each["id"] for each in reversed(listed)]
    seen = workers.noted("passes")
    assert [{**each, "shown": None} for each in seen["batch"]] == [
        {**each, "shown": None} for each in reversed(listed)
    ]
    assert stat.S_IMODE(seen["mode"]) == 0o600
    assert not Path(seen["file"]).exists()
    assert seen["env"] == {
        "MESHNODE_AGENT": bob.agent_id,
        "MESHNODE_HOME": str(node.home.path),
        "MESHNODE_PASS": "1",
        "MESHNODE_ATTEMPT": "1",
    }
    assert not unread(bob)
    assert "noise on stdout" in worker.err


def test_mail_that_comes_during_a_pass_waits_for_the_next(node, alice, bob, workers):
    worker = workers.run(node, bob)
    worker.until("ready")
    assert state_of(bob) == "idle"
    send(alice, bob, "block")
    workers.noted("blocked")
    assert state_of(bob) == "active"
    send(alice, bob, "1", "2", "3")
    workers.touch("open")
    worker.until("done", 2)
    wait_for("rest", lambda: state_of(bob) == "idle")
    assert worker.stop() == 0
    assert workers.batches() == [["block"], ["1", "2", "3"]]
    assert state_of(bob) == "offline"


def test_urgent_mail_or_a_full_batch_ends_the_debounce(node, alice, bob, workers):
    worker = workers.run(node, bob, "--debounce", "1h", "--batch", "3")
    worker.until("ready")
    send(alice, bob, "calm")
    send(alice, bob, "now", priority="urgent")
    worker.until("done")
    send(alice, bob, "1", "2", "3", "4")
    worker.until("done", 2)
    assert workers.batches()[:2] == [["now", "calm"], ["1", "2", "3"]]


def test_a_steady_trickle_gets_its_pass(node, alice, bob, workers):
    worker = workers.run(node, bob, "--debounce", "0.2", "--batch", "1000")
    worker.until("ready")
    wait_for("a pass", lambda: send(alice, bob, "drip") and worker.events("pass"))
    assert len(worker.until("pass")["ids"]) < 1000


def test_quiet_mail_starts_no_pass_but_goes_along(node, alice, bob, workers):
    send(alice, bob, "queued", interrupt_policy="queue")
    send(alice, bob, "noted", interrupt_policy="notify")
    bob.inbox()
    worker = workers.run(node, bob)
    worker.until("ready")
    send(alice, bob, "work")
    worker.until("done")
    assert workers.batches() == [["queued", "noted", "work"]]


def test_a_self_notify_continues_even_if_the_pass_reads_its_inbox(node, alice, bob, workers):
    send(alice, bob, "again read")
    workers.run(node, bob).until("done", 2)
    assert workers.batches() == [["again read"], ["more"]]


def test_mail_that_a_pass_has_read_is_found_behind_a_batch_of_quiet_mail(node, alice, bob, workers):
    worker = workers.run(node, bob, "--batch", "1")
    send(alice, bob, "block read")
    workers.noted("blocked")
    send(alice, bob, "quiet", interrupt_policy="queue")
    send(alice, bob, "work")
    workers.touch("open")
    worker.until("done", 3)
    assert workers.batches() == [["block read"], ["quiet"], ["work"]]


def test_deferred_mail_stays_unread_and_waits_for_the_next_run(node, alice, bob, workers):
    [deferred, _] = send(alice, bob, "defer", "fine")
    worker = workers.run(node, bob)
    assert worker.until("done")["deferred"] == [deferred]
    send(alice, bob, "again read")
    worker.until("done", 3)
    worker.stop()
    assert workers.batches() == [["defer", "fine"], ["again read"], ["more"]]

    worker = workers.run(node, bob)
    assert worker.until("done")["deferred"] == [deferred]
    assert unread(bob) == ["defer"]
    worker.stop()

    workers.touch("mended")
    assert workers.run(node, bob).until("done")["handled"] == [deferred]
    assert not unread(bob)


def test_a_poison_message_is_isolated_and_raises_an_alert(node, alice, bob, workers):
    [_, poison, _] = send(alice, bob, "ack", "fail", "behind")
    worker = workers.run(node, bob, "--max-attempts", "3")
    assert worker.until("deferred")["id"] == poison
    assert workers.batches() == [["ack", "fail", "behind"], ["fail"], ["behind"], ["fail"]]
    assert [each["attempt"] for each in worker.events("pass")] == [1, 2, 2, 3]
    [alert] = [each for each in node.status()["alerts"] if poison in each]
    assert "status 7" in alert
    send(alice, bob, "later")
    worker.until("done", 2)
    assert workers.batches()[4:] == [["later"]]
    assert unread(bob) == ["fail"]


def test_new_mail_overtakes_a_message_that_backs_off(node, alice, bob, workers):
    send(alice, bob, "fail")
    worker = workers.run(node, bob, "--backoff", "1h", "--batch", "1")
    worker.until("failed")
    send(alice, bob, "1", "2", priority="high")
    send(alice, bob, "3")
    worker.until("done", 3)
    assert workers.batches() == [["fail"], ["1"], ["2"], ["3"]]


def test_a_pause_holds_new_mail_and_retries(node, alice, bob, workers):
    send(alice, bob, "block fail")
    worker = workers.run(node, bob, "--max-attempts", "2")
    workers.noted("blocked")
    cli(node, "pause", *acting(bob))
    send(alice, bob, "new")
    workers.touch("open")
    assert "paused" in worker.until("held")["text"]
    assert "paused" in cli(node, "status").out
    assert len(worker.events("pass")) == 1
    cli(node, "resume", *acting(bob))
    worker.until("deferred")
    worker.until("done")
    assert len(worker.events("held")) == 1


def test_a_hung_pass_is_ended_with_its_children(node, alice, bob, workers):
    send(alice, bob, "polite breed block")
    worker = workers.run(node, bob, "--pass-timeout", "2", "--max-attempts", "1")
    assert worker.until("failed")["timed_out"]
    assert not any(map(is_alive, workers.noted("pids")))
    worker.until("deferred")
    assert unread(bob)


def test_a_kill_in_mid_pass_loses_nothing_and_the_replay_runs_alone(node, alice, bob, workers):
    send(alice, bob, "breed linger block", "other")
    first = workers.run(node, bob)
    workers.noted("blocked")
    first.stop(signal.SIGKILL)
    workers.touch("mended")
    second = workers.run(node, bob)
    second.until("pass")
    assert not any(map(is_alive, workers.noted("pids")))
    second.until("done")
    assert workers.batches() == [["breed linger block", "other"]] * 2
    assert not unread(bob)


def test_a_pass_whose_monitor_is_killed_has_failed(node, alice, bob, workers):
    send(alice, bob, "block")
    worker = workers.run(node, bob)
    pid = workers.noted("blocked")
    workers.touch("mended")
    psutil.Process(pid).parent().kill()
    worker.until("done")
    assert worker.events("failed")
    assert not is_alive(pid)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_stop_ends_the_pass_and_acks_nothing(node, alice, bob, workers, number, status):
    send(alice, bob, "polite breed block")
    worker = workers.run(node, bob)
    workers.noted("blocked")
    assert worker.stop(number) == status
    assert worker.events("stopped")
    assert not any(map(is_alive, workers.noted("pids")))
    assert not Path(workers.noted("passes")["file"]).exists()
    assert [message.ack_status for message in bob.inbox()] == [None]


def test_a_second_run_is_refused(node, bob, workers):
    first = workers.run(node, bob)
    first.until("ready")
    assert f"pid {first.process.pid}" in refused(node, "run", *acting(bob), "--", "true")
    assert state_of(bob) == "idle"


@pytest.mark.parametrize(
    ("content", "mode", "remedy"),
    [
        (None, 0, "no such program"),
        (b"#!/bin/sh\n", 0o600, "chmod +x"),
        (b"echo hello\n", 0o700, "#!/bin/sh"),
        (b"#!/bin/sh\r\n", 0o700, "no CR"),
    ],
)
def test_a_command_that_cannot_run_defers_nothing(
    node, alice, bob, tmp_path, content, mode, remedy
):
    if content:
        (tmp_path / "work").write_bytes(content)
        (tmp_path / "work").chmod(mode)
    send(alice, bob, "work", priority="urgent")
    words = ("run", *acting(bob), "--max-attempts", "1", "--", str(tmp_path / "work"))
    assert remedy in cli(node, *words, status=1).err
    assert [message.ack_status for message in bob.inbox()] == [None]


def test_bad_settings_are_refused(node, bob):
    assert "Give the command" in cli(node, "run", *acting(bob), status=2).err
    assert "from 1 to 1,000" in refused(node, "run", *acting(bob), "--batch", "0", "true")
    assert "not registered" in refused(node, "run", "--agent-id", "nobody", "true", "--its-own")


def test_a_burst_from_another_host_takes_a_handful_of_passes(rig, workers):
    here, there = rig.enrolled(["here", "there"], hub_enabled=False)
    with there.agent("alice") as alice, here.agent("bob") as bob:
        rig.converge()
        worker = workers.run(here, bob, "--debounce", "1")
        worker.until("ready")
        send_many(there, alice, bob, 200)
        wait_for("the acks", lambda: not unread(bob))
    assert sorted(int(each) for batch in workers.batches() for each in batch) == list(range(200))
    assert len(workers.batches()) <= 8


def test_a_loop_stops_at_the_budget(rig, workers):
    [node] = rig.running(["solo"], guard_turns=2)
    with node.agent("bob") as bob:
        send(bob, bob, "loop read")
        worker = workers.run(node, bob)
        assert "budget" in worker.until("held")["text"]
        assert len(worker.events("pass")) == 2
        assert unread(bob) == ["loop read"]


@pytest.fixture(scope="module")
def served(shared_rig):
    node = shared_rig.add("served", http_listen=shared_rig.free_address())
    node.start()
    return node


def over_http(node, agent):
    key = cli(node, "agents", "token", *acting(agent)).out.strip()
    url, scratch = f"http://{node.config.http_listen}", os.environ["HOME"]
    return {**os.environ, "MESHNODE_URL": url, "MESHNODE_API_KEY": key, "TMPDIR": scratch}


@pytest.mark.parametrize("door", ["socket", "http"])
def test_a_restart_of_the_node_is_ridden_out(served, new_agent, workers, door):
    bob = new_agent(served)
    if door == "http":
        words = ("run", "--json", "--debounce", "0", *workers.command)
        worker = workers.start([sys.executable, "-m", "meshnode", *words], over_http(served, bob))
    else:
        worker = workers.run(served, bob)
    worker.until("ready")
    served.kill()
    worker.until("unavailable")
    served.start()
    send(bob, bob, "again block")
    workers.noted("blocked")
    served.kill()
    workers.touch("open")
    worker.until("unavailable", 2)
    served.start()
    worker.until("done", 2)
    assert workers.batches() == [["again block"], ["more"]]
    assert not unread(bob)


def test_a_second_run_is_refused_through_the_other_door(served, new_agent, workers):
    bob = new_agent(served)
    workers.run(served, bob).until("ready")
    command = [sys.executable, "-m", "meshnode", "run", "true"]
    assert "Another `meshnode run`" in run(command, env=over_http(served, bob), status=1).err
