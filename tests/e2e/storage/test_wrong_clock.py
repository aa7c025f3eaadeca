"""What a clock that is ahead has hidden comes back when it is corrected."""

import shutil
import subprocess

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import NotFoundError
from tests.e2e.rig import ask, cli, payloads, refused, stop
from tests.e2e.storage.steps import files_with
from tests.needs import need

pytestmark = pytest.mark.processes


@pytest.fixture
def set_clock(tmp_path):
    """Moves a node's wall clock. After the first call for a node, it works while that runs."""
    need(shutil.which("faketime"), "faketime")
    library = subprocess.check_output(["faketime", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)

    def set_clock(node, offset):
        file, draft = tmp_path / node.name, tmp_path / "draft"
        draft.write_text(offset)
        draft.replace(file)
        node.wrapper = [
            *("env", f"LD_PRELOAD={library.strip()}", f"FAKETIME_TIMESTAMP_FILE={file}"),
            *("FAKETIME_CACHE_DURATION=1", "DONT_FAKE_MONOTONIC=1"),
        ]

    return set_clock


def wait_for_a_pass(agent, node):
    """Retention has run once it has erased a message that was acked just now."""
    agent.ack([agent.notify(agent.agent_id, "damson cheese", timeout_s=PATIENCE_S).id])
    wait_for("retention to run", lambda: not files_with("damson", [node]))


def test_one_boot_60_days_ahead_loses_nothing_on_a_lone_node(rig, new_agent, set_clock):
    [node] = rig.running(["a"], retention=1)
    alice = new_agent(node)
    memory = alice.memory.store("The kettle is blue.", ttl_s=86_400)
    alice.notify(alice.agent_id, "still wanted", ttl_s=86_400)
    stop(node)

    set_clock(node, "+60d")
    node.start()
    wait_for_a_pass(alice, node)
    assert not payloads(alice.inbox(peek=True))
    with pytest.raises(NotFoundError):
        alice.memory.get(memory.id)

    set_clock(node, "+0")
    assert wait_for("the mail", lambda: payloads(alice.inbox(peek=True))) == ["still wanted"]
    assert alice.memory.get(memory.id).content == "The kettle is blue."
    assert [hit.id for hit in alice.memory.search("kettle")] == [memory.id]


def test_an_invite_outlasts_a_boot_with_the_clock_ahead(rig, set_clock):
    a, b = rig.running(["a", "b"])
    token = ask(a, "peer", "invite")["token"]
    stop(a)
    set_clock(a, "+60d")
    a.start()
    assert "expired" in refused(b, "join", token)
    stop(a)
    set_clock(a, "+0")
    a.start()
    cli(b, "join", token)
