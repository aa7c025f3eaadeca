"""Tasks through a restore, a rebuild, and a time with A2A off."""

import shutil
from dataclasses import replace

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.a2a.steps import a2a_node, linked, message, next_mail, outputs, state
from tests.e2e.rig import cli

pytestmark = pytest.mark.processes


@pytest.mark.parametrize("then", ["another follow-up", "the same follow-up", "a cancel"])
def test_a_restored_task_goes_on_past_a_follow_up_that_it_has_forgotten(
    rig, new_caller, new_agent, tmp_path, then
):
    a, b = linked(rig, a2a_node(rig, "a"), rig.add("b"))
    caller, bob, backup = new_caller(a), new_agent(b, "bob"), str(tmp_path / "backup")
    client = caller.to(bob)
    task = client.start(message("Book a room."))
    bob.ack(next_mail(bob))
    wait_for("the ack", lambda: "message" in client.get(task)["status"])
    cli(a, "backup", backup)
    forgotten = message("For Monday.", taskId=task["id"])
    client.start(forgotten)
    bob.notify(None, "Monday it is.", reply_to=next_mail(bob).id)
    client.until(task, "completed")
    a.kill()
    shutil.rmtree(a.home.path)
    cli(a, "restore", backup)
    a.start()
    rig.converge()

    assert state(client.get(task)) == "working"
    if then == "a cancel":
        client.cancel(task)
        assert "canceled" in next_mail(bob).payload
    elif then == "the same follow-up":
        assert outputs(client.send(forgotten)) == ["Monday it is."]
        assert bob.inbox().count == 0
    else:
        client.start(message("For Friday.", taskId=task["id"]))
        mail = next_mail(bob)
        assert mail.payload == "For Friday."
        bob.notify(None, "Friday it is.", reply_to=mail.id)
        assert outputs(client.until(task, "completed")) == ["Friday it is."]


def test_a_reply_waits_while_a2a_is_off_and_through_a_rebuild(rig, new_caller, new_agent, webhook):
    node = a2a_node(rig, "a")
    node.start()
    caller, bob, hook = new_caller(node), new_agent(node), webhook(then=500)
    client = caller.to(bob)
    task = client.start(message("Well?"), taskPushNotificationConfig={"url": hook.url})
    mail = next_mail(bob)
    node.kill()
    enabled = node.home.config.read_text()
    node.home.config.write_text(replace(node.config, a2a_enabled=False).to_text())
    node.start()
    assert caller.http.get("/tasks").status_code == 404
    bob.notify(None, "Done.", reply_to=mail.id)
    with node.agent(caller.agent_id) as owner:
        owner.ack(next_mail(owner))
    node.kill()
    cli(node, "rebuild")
    node.home.config.write_text(enabled)
    hook.then = 200
    node.start()
    assert outputs(client.until(task, "completed")) == ["Done."]
    assert list(map(state, hook.until("completed"))) == ["submitted", "working", None, "completed"]
