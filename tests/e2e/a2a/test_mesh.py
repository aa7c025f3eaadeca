"""A2A across hosts, through partitions and kills."""

import sqlite3
from contextlib import closing

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.a2a.steps import (
    QUICK_RETRIES,
    a2a_node,
    linked,
    message,
    next_mail,
    note,
    outputs,
    state,
)
from tests.e2e.rig import acting, cli, next_wake


def test_a_platform_uses_the_whole_mesh(rig, new_caller, new_agent, listen, webhook):
    a, b, c = linked(rig, a2a_node(rig, "a", QUICK_RETRIES), a2a_node(rig, "b"), rig.add("c"))
    writer, reader, carol = new_caller(a), new_caller(b), new_agent(c, "ai:carol")
    cli(c, "interest", "add", "postgres connection pool exhaustion", *acting(carol))
    wakes = listen(c, carol)

    text = "Postgres connection pool exhaustion came from a leaked cursor."
    receipt = writer.to().skill("remember", title="Outage", content=text)
    assert receipt["quorum_met"]
    recaller = reader.to()
    [found] = wait_for(
        "the recall",
        lambda: recaller.send(message("leaked cursor"))["parts"][0]["data"]["memories"],
    )
    assert (found["id"], found["content"]) == (receipt["id"], text)
    assert found["agent_id"] == writer.agent_id
    wake, pointer = next_wake(wakes), next_mail(carol)
    assert wake.inbox_row_id == pointer.id and receipt["id"] in pointer.payload
    carol.ack(pointer)

    hook = webhook(500, 503)
    proof = {"scheme": "Bearer", "credentials": "s3cret"}
    config = {"url": hook.url, "token": "t0ken", "authentication": proof}
    events = writer.to(carol).stream(message("Review this."), taskPushNotificationConfig=config)
    assert state(next(events)) == "submitted"
    wake = next_wake(wakes)
    mail = next_mail(carol)
    assert (mail.id, mail.sender) == (wake.inbox_row_id, writer.agent_id)
    assert (mail.payload, mail.requires_reply) == ("Review this.", True)
    assert state(working := next(events)) == "working"
    carol.notify(None, "Looks good.", reply_to=mail.id)
    artifact, completed = events
    assert artifact["artifactUpdate"]["artifact"]["parts"][0]["text"] == "Looks good."
    assert state(completed) == "completed"

    submitted, *rest = hook.until("completed")
    assert (state(submitted), rest) == ("submitted", [working, artifact, completed])
    assert [each.status for each in hook.attempts] == [500, 503, 200, 200, 200, 200]
    for each in hook.attempts:
        assert each.headers["authorization"] == "Bearer s3cret"
        assert each.headers["x-a2a-notification-token"] == "t0ken"
        assert each.headers["content-type"] == "application/a2a+json"
    with a.agent(writer.agent_id) as owner:
        assert owner.inbox().unread_count == 0


@pytest.mark.processes
def test_tasks_and_pushes_survive_a_partition_and_a_kill(rig, new_caller, new_agent, webhook):
    a, b = linked(
        rig, a2a_node(rig, "a", QUICK_RETRIES + "\nwebhooks.ATTEMPTS = 1000"), rig.add("b")
    )
    caller, bob, hook = new_caller(a), new_agent(b, "bob"), webhook(then=500)
    memory, to_bob = caller.to(), caller.to(bob)
    asked = to_bob.start(message("Still there?"), taskPushNotificationConfig={"url": hook.url})
    mail = next_mail(bob)
    to_bob.until(asked, "working")

    b.kill()
    assert not memory.skill("remember", content="This one does not wait.")["quorum_met"]
    sharing = message({"skill": "share", "content": "This one does.", "namespace": "shared"})
    shared = memory.start(sharing)
    doomed, unwanted = (memory.start(message({"skill": "share", "content": c})) for c in "xy")
    assert state(shared) == "working" and "no link with b" in note(shared)
    assert state(memory.cancel(unwanted)) == "canceled"
    with a.agent(caller.agent_id) as owner:
        owner.memory.delete(doomed["metadata"]["memory_id"])
    assert "deleted" in note(memory.until(doomed, "failed"))
    wait_for("a push to fail", lambda: hook.attempts)
    a.kill()

    a.start()
    assert memory.get(shared) == shared == memory.start(sharing)
    a.kill()
    b.start()
    wait_for("bob's node", lambda: bob.inbox(peek=True))
    bob.notify(None, "Yes.", reply_to=mail.id, quorum=1)
    hook.then = 200
    a.start()

    [receipt] = outputs(memory.until(shared, "completed"))
    assert (receipt["quorum_met"], receipt["acks"]) == (True, 2)
    assert [each.id for each in bob.memory.list(namespace="shared")] == [receipt["id"]]
    assert outputs(to_bob.until(asked, "completed")) == ["Yes."]
    assert list(map(state, hook.until("completed"))) == ["submitted", "working", None, "completed"]
    assert len(bob.inbox(include_acked=True)) == 1


_DIE_ONCE = """
import os, pathlib, sys
from meshnode.features.tasks.service import TaskService
from meshnode.features.mail.sender import MailSender
from meshnode.features.tasks.tables import TaskTables
mark = pathlib.Path(sys.argv[2], "armed")
usual = {0}
def dying(*arguments):
    if mark.exists():
        mark.unlink()
        os.kill(os.getpid(), 9)
    return usual(*arguments)
{0} = dying
"""


def _dying_at(rig, function):
    node = a2a_node(rig, "a", _DIE_ONCE.format(function))
    node.start()
    return node


def _crash(node, caller, path, sent):
    (node.home.path / "armed").touch()
    with pytest.raises(Exception, match=r"disconnected|reset|^$"):
        caller.http.post(path, json={"message": sent})
    node.kill()
    node.start()


@pytest.mark.parametrize("function", ["MailSender.send", "TaskTables.note_sent"])
@pytest.mark.processes
def test_a_crash_beside_the_mail_neither_loses_nor_doubles_it(rig, new_caller, function):
    node = _dying_at(rig, function)
    caller, sent = new_caller(node), message("Once.")
    node.agent("bob").close()
    _crash(node, caller, "/agents/bob/message:send", sent)
    with node.agent("bob") as bob:
        bob.notify(None, "Done.", reply_to=next_mail(bob).id)
        assert outputs(caller.to(bob).send(sent)) == ["Done."]
        assert len(bob.inbox(include_acked=True)) == caller.to().list()["totalSize"] == 1


@pytest.mark.processes
def test_a_crash_between_a_memory_and_its_task_makes_one_of_each(rig, new_caller):
    node = _dying_at(rig, "TaskService._update")
    caller, sent = new_caller(node), message({"skill": "share", "content": "Once."})
    _crash(node, caller, "/message:send", sent)
    memory = caller.to()
    assert state(memory.send(sent)) == "completed"
    assert memory.skill("query")["count"] == memory.list()["totalSize"] == 1


def test_held_mail_leaves_its_task_submitted_until_it_is_let_in(rig, new_caller, new_agent):
    a, b = a2a_node(rig, "a"), rig.add("b")
    rig.start([a, b])
    a.enroll(b)
    b.enroll(a, senders="nobody")
    rig.converge()
    caller, bob = new_caller(a), new_agent(b, "bob")
    to_bob, memory = caller.to(bob), caller.to()
    task = to_bob.start(message("Let me in."))
    assert "b holds it" in wait_for("the reason", lambda: note(to_bob.get(task)))
    shared = memory.start(message({"skill": "share", "content": "Me too."}))
    assert (state(to_bob.get(task)), state(shared)) == ("submitted", "working")
    cli(b, "peer", "allow", "a", "--senders", "*")
    bob.notify(None, "Welcome.", reply_to=next_mail(bob).id)
    assert outputs(to_bob.until(task, "completed")) == ["Welcome."]
    memory.until(shared, "completed")


def test_retention_erases_finished_tasks_and_keeps_open_ones(rig, new_caller, new_agent, webhook):
    node = a2a_node(rig, "a", retention=1.0)
    node.start()
    caller, bob, hook = new_caller(node), new_agent(node, "bob"), webhook()
    to_bob = caller.to(bob)
    kept = to_bob.start(message("open"))
    config = {"url": hook.url, "token": "a-token-to-forget"}
    to_bob.cancel(to_bob.start(message("finished"), taskPushNotificationConfig=config))
    wait_for("the erasing", lambda: to_bob.list()["totalSize"] == 1)
    assert state(to_bob.get(kept)) == "submitted"
    with closing(sqlite3.connect(f"{node.home.store.as_uri()}?mode=ro", uri=True)) as db:
        assert db.execute("SELECT DISTINCT task FROM task_items").fetchall() == [(kept["id"],)]
    files = list(node.home.path.glob("store.db*"))
    wait_for("the scrub", lambda: not any(b"a-token-to" in f.read_bytes() for f in files))
