import json
import os
import signal

import pytest

from meshnode.lab.mesh import wait_for
from meshnode.runners import bindings
from tests.e2e.rig import acting, cli, refused, state_of, unread
from tests.e2e.runners.workers import is_alive, notes

pytestmark = pytest.mark.processes(fresh=True)


def supervise(node, workers, entries):
    lines = []
    for agent, entry in entries.items():
        lines.append(f'[agents."{getattr(agent, "agent_id", agent)}"]')
        lines += [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
    config = workers.folder / "agents.toml"
    config.write_text("\n".join(lines))
    return workers.start(node.command("supervise", "--json", "--config", str(config)))


def wake(sender, recipient, payload="work"):
    sender.notify(recipient.agent_id, payload, interrupt_policy="wake")


def test_a_worker_is_restarted_and_a_broken_one_leaves_it_alone(node, alice, bob, workers):
    entries = {
        "nobody": {"run": ["true"], "start": "true"},
        alice: {"run": ["true"], "folder": "missing"},
        bob: {"run": workers.command, "debounce": 0},
    }
    supervisor = supervise(node, workers, entries)
    supervisor.until("ready", agent_id=bob.agent_id)
    os.kill(supervisor.until("started", agent_id=bob.agent_id)["pid"], signal.SIGKILL)
    alice.notify(bob.agent_id, "work")
    supervisor.until("done", agent_id=bob.agent_id, job="run")
    assert not unread(bob)
    assert "not registered" in supervisor.until("error", agent_id="nobody")["error"]
    assert "cannot be entered" in supervisor.until("exited", agent_id=alice.agent_id)["text"]
    waits = [supervisor.until("exited", n, agent_id=alice.agent_id)["retry_in_s"] for n in (1, 2)]
    assert waits == [1, 2]
    config = str(workers.folder / "agents.toml")
    assert "Another `meshnode supervise`" in refused(node, "supervise", "--config", config)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_supervisor(node, alice, bob, workers, number):
    entries = {alice: {"start": "sleep 600"}, bob: {"run": workers.command, "debounce": 0}}
    supervisor = supervise(node, workers, entries)
    alice.notify(bob.agent_id, "breed block")
    wake(bob, alice)
    pids = [supervisor.until("started", job=job)["pid"] for job in ("run", "start")]
    pids += workers.noted("pids")
    if supervisor.stop(number) == 0:
        assert not any(map(is_alive, pids))
    else:
        assert number == signal.SIGKILL
        wait_for("the children to end", lambda: not any(map(is_alive, pids)))
    assert unread(bob) == ["breed block"]
    assert state_of(bob) == "offline"


def test_watch_is_kept_going(node, alice, bob, workers):
    supervisor = supervise(node, workers, {bob: {"auto_ack": True}})
    alice.notify(bob.agent_id, "look")
    wait_for("the ack", lambda: not unread(bob))
    assert supervisor.stop() == 0
    assert not is_alive(supervisor.until("started", job="watch")["pid"])


def test_wake_mail_starts_one_session_at_a_time(node, alice, bob, workers):
    start = 'echo "\\"$MESHNODE_AGENT\\"" >> starts; until [ -e open ]; do sleep 0.02; done'
    supervisor = supervise(node, workers, {bob: {"start": start, "start_grace": "1h"}})
    wake(alice, bob, "$(touch injected)")
    assert workers.noted("starts") == bob.agent_id
    wake(alice, bob)
    workers.touch("open")
    supervisor.until("exited")
    wake(alice, bob)
    assert len(cli(node, "inbox", "--peek", *acting(bob)).out) > 0
    assert len(supervisor.events("started")) == 1, "the session may still be booting"

    bob.set_state("active")
    cli(node, "ack", "--all", *acting(bob))
    cli(node, "agents", "state", "--set", "offline", *acting(bob))
    wake(alice, bob)
    workers.noted("starts", 2)
    assert not (workers.folder / "injected").exists()


def test_other_mail_starts_nobody_and_an_install_supplies_the_start(node, alice, bob, workers):
    bound = workers.folder / "project"
    bound.mkdir()
    supervisor = supervise(node, workers, {alice: {"start": "true"}, bob: {}})
    bob.notify(alice.agent_id, "it can wait")
    assert "nothing to do" in supervisor.until("waiting", agent_id=bob.agent_id)["text"]
    wake(alice, bob)
    binding = bindings.Binding(str(bound), "claude", bob.agent_id, "echo 1 >> starts")
    bindings.write(node.home, [binding])
    wait_for("the start", lambda: notes(bound / "starts"))
    assert not supervisor.events("started", agent_id=alice.agent_id)


def test_a_start_that_fails_is_tried_again(node, alice, bob, workers):
    start = "[ -e tried ] || { touch tried; exit 9; }; meshnode ack --all"
    supervisor = supervise(node, workers, {bob: {"start": start}})
    wake(alice, bob)
    assert "status 9" in supervisor.until("failed")["text"]
    wait_for("the ack", lambda: not unread(bob))


def test_a_bad_file_starts_nothing(node, tmp_path):
    config = tmp_path / "agents.toml"
    assert "cannot be read" in refused(node, "supervise", "--config", str(config))
    config.write_text('[agents.bob]\nrun = ["true"]\ndebounse = 1')
    assert "Did you mean debounce?" in refused(node, "supervise", "--config", str(config))
