"""Tasks for an agent of the mesh."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)

from meshnode.lab.mesh import wait_for
from tests.e2e.a2a.steps import a2a_node, message, next_mail, note, outputs, refusal, state
from tests.e2e.http.steps import api_key, revoke
from tests.e2e.rig import woken_until


def said(task):
    return [(each["role"], each["parts"][0]["text"]) for each in task.get("history", ())]


def test_a_send_blocks_until_the_reply(caller, bob):
    with ThreadPoolExecutor() as pool:
        parts = [{"text": "See\u2028this."}, {"data": {"n": 1}}, {"url": "https://files.example/a"}]
        options = {"title": "Review", "priority": "high"}
        sent = pool.submit(caller.to(bob).send, message(parts=parts, metadata=options))
        mail = next_mail(bob)
        bob.notify(None, "Seen.", reply_to=mail.id)
        task = sent.result()
    assert mail.payload == 'See\u2028this.\n\n{"n": 1}\n\nhttps://files.example/a'
    assert (mail.title, mail.priority, mail.interrupt_policy) == ("Review", "high", "wake")
    assert list(mail.context_refs) == ["https://files.example/a"]
    assert (state(task), outputs(task)) == ("completed", ["Seen."])
    assert task["history"][0]["parts"] == parts
    assert (task["contextId"], task["metadata"]["mail_ids"]) == (mail.conversation_id, [mail.id])


@pytest.mark.parametrize("id_", ["ai:bob@host/sub", "x/tasks", "a//b/./c/", ".", "tasks"])
def test_any_agent_id_has_a_url(node, caller, id_):
    segment = "~." if id_ == "." else id_.replace("/", "~")
    with node.agent(id_) as agent:
        client = caller.to(segment)
        task = client.start(message("Hello."))
        assert next_mail(agent).payload == "Hello."
        assert [each["id"] for each in client.list()["tasks"]] == [task["id"]]
    if "/" in id_:
        card = caller.http.get(f"/agents/{id_.replace('/', '%2F')}/.well-known/agent-card.json")
        assert card.json()["supportedInterfaces"][0]["url"].endswith(f"/agents/{segment}")


def test_a_question_needs_input_and_a_follow_up_needs_only_the_task_id(caller, bob):
    client = caller.to(bob)
    events = client.stream(message("Book a room."))
    task = next(events)["task"]
    first = next_mail(bob)
    question = bob.notify(None, "For when?", reply_to=first.id, requires_reply=True)
    *_, last = events
    assert (state(last), note(last["statusUpdate"])) == ("input_required", "For when?")
    with pytest.raises(InvalidParamsError, match="another contextId"):
        client.start(message("Monday.", taskId=task["id"], contextId="other"))
    follow_up = message("Monday.", taskId=task["id"])
    assert state(client.start(follow_up)) == state(client.start(follow_up)) == "working"
    second = next_mail(bob)
    assert (second.conversation_id, second.correlation_id) == (task["contextId"], question.id)
    bob.notify(None, "Booked.", reply_to=second.id)
    done = client.until(task, "completed")
    assert said(done) == [
        ("ROLE_USER", "Book a room."),
        ("ROLE_AGENT", "For when?"),
        ("ROLE_USER", "Monday."),
    ]
    assert said(client.get(task, historyLength=1)) == [("ROLE_USER", "Monday.")]
    assert "history" not in client.get(task, historyLength=0)
    with pytest.raises(UnsupportedOperationError, match="is completed"):
        client.start(message("More.", taskId=task["id"]))
    with pytest.raises(UnsupportedOperationError):
        next(client.subscribe(task))
    assert client.start(message("More.", contextId=task["contextId"]))["id"] != task["id"]
    assert next_mail(bob).conversation_id == task["contextId"]


@pytest.mark.parametrize("replies", [["One."], ["One.", "Two."]])
def test_a_reply_to_an_earlier_message_waits_for_the_last(caller, bob, replies):
    client = caller.to(bob)
    task = client.start(message("First."))
    client.start(message("Second.", taskId=task["id"]))
    first, second = wait_for("both", lambda: len(page := bob.inbox()) == 2 and page)
    bob.notify(None, "One.", reply_to=first.id)
    assert state(wait_for("it", lambda: outputs(now := client.get(task)) and now)) == "working"
    if replies[1:]:
        bob.notify(None, "Two.", reply_to=second.id)
    else:
        bob.ack(second)
    assert outputs(client.until(task, "completed")) == replies


def test_only_that_agents_reply_counts_and_an_ack_is_none(caller, alice, bob):
    client = caller.to(bob)
    task = client.start(message("Well?"))
    mail = next_mail(bob)
    thread = {"conversation_id": mail.conversation_id}
    alice.notify(caller.agent_id, "Forged.", correlation_id=mail.id, **thread)
    bob.notify(caller.agent_id, "Something else.", **thread)
    bob.ack(mail)
    assert "without a reply" in wait_for("the note", lambda: note(client.get(task)))
    streams = [client.subscribe(task), caller.to().subscribe(task)]
    assert [state(next(each)) for each in streams] == ["working", "working"]
    bob.notify(None, "Late.", reply_to=mail.id)
    assert list(streams[0]) == list(streams[1])
    assert (outputs(done := client.get(task)), note(done)) == (["Late."], "")
    with caller.node.agent(caller.agent_id) as owner:
        assert [each.payload for each in owner.inbox()] == ["Forged.", "Something else."]


def test_a_reply_does_not_wake_the_owner_and_other_mail_does(node, caller, bob, listen):
    client, wakes = caller.to(bob), listen(node, caller)
    task = client.start(message("Well?"))
    mail = next_mail(bob)
    aside = bob.notify(caller.agent_id, "An aside.", conversation_id=mail.conversation_id)
    assert woken_until(wakes, aside) == [aside.id]
    bob.notify(None, "Done.", reply_to=mail.id)
    later = bob.notify(caller.agent_id, "Later.")
    assert woken_until(wakes, later) == [later.id]
    assert outputs(client.until(task, "completed")) == ["Done."]


def test_a_cancel_is_mail_to_the_agent(caller, bob):
    client = caller.to(bob)
    events = client.stream(message("Take your time."))
    task, mail = next(events)["task"], next_mail(bob)
    assert state(client.cancel(task)) == state(list(events)[-1]) == "canceled"
    notice = next_mail(bob)
    assert (notice.sender, notice.correlation_id) == (caller.agent_id, mail.id)
    assert "canceled" in notice.payload and notice.conversation_id == mail.conversation_id
    with pytest.raises(TaskNotCancelableError):
        client.cancel(task)


def test_expired_mail_fails_its_task(caller, bob):
    task = caller.to(bob).send(message("Quick!", metadata={"ttl_secs": 0.05}))
    assert state(task) == "failed" and "expired" in note(task)


def test_a_message_id_names_one_task_however_it_is_retried(caller, bob):
    client, sent = caller.to(bob), message("Once.")
    with ThreadPoolExecutor(8) as pool:
        assert len({task["id"] for task in pool.map(client.start, [sent] * 8)}) == 1
    other = {"message": {**sent, "parts": [{"text": "Twice."}]}}
    response = caller.http.post(f"/agents/{bob.agent_id}/message:send", json=other)
    assert "new id" in refusal(response, 409, "CONFLICT")
    next_mail(bob)
    assert len(bob.inbox()) == 1


def test_anothers_task_is_as_unknown_as_none(node, caller, new_caller, alice, bob):
    task, stranger = caller.to(bob).start(message("Mine.")), new_caller(node)
    config = {"url": "http://127.0.0.1:1/"}
    for method, path, body in [
        ("GET", "/tasks/{}", None),
        ("POST", "/tasks/{}:cancel", None),
        ("POST", "/tasks/{}:subscribe", None),
        ("GET", "/tasks/{}/pushNotificationConfigs", None),
        ("POST", "/tasks/{}/pushNotificationConfigs", config),
        ("GET", "/tasks/{}/pushNotificationConfigs/x", None),
        ("DELETE", "/tasks/{}/pushNotificationConfigs/x", None),
    ]:
        real, none = (
            refusal(
                stranger.http.request(method, path.format(id_), json=body), 404, "TASK_NOT_FOUND"
            ).replace(id_, "")
            for id_ in (task["id"], "no-such-task")
        )
        assert real == none
    with pytest.raises(TaskNotFoundError):
        stranger.to(bob).start(message("Ours.", taskId=task["id"]))
    with pytest.raises(TaskNotFoundError):
        caller.to(alice).get(task)
    empty = {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}
    assert stranger.http.get("/tasks").json() == empty

    operator, path = {"X-API-Key": api_key(node)}, f"/tasks/{task['id']}"
    assert "X-Agent-Id" in refusal(caller.http.get(path, headers=operator), 403, "DENIED")
    assert caller.http.get(path, headers={**operator, "X-Agent-Id": caller.agent_id}).is_success
    refusal(stranger.http.get(path, headers={"X-Agent-Id": caller.agent_id}), 403, "DENIED")


def test_tasks_are_listed_newest_first_by_pages_and_filters(caller, bob):
    client, everything = caller.to(bob), caller.to()
    tasks = [client.start(message(str(n), contextId=f"c{n % 2}")) for n in range(5)]
    everything.skill("remember", content="A task too.")
    canceled = client.cancel(tasks[0])
    seen, token = [], ""
    for _ in range(3):
        page = client.list(pageSize=2, pageToken=token)
        assert (page["totalSize"], page["pageSize"]) == (5, 2)
        seen, token = seen + page["tasks"], page.get("nextPageToken", "")
    assert not token and {each["id"] for each in seen} == {each["id"] for each in tasks}
    times = [each["status"]["timestamp"].rstrip("Z") for each in seen]
    assert times == sorted(times, reverse=True)
    assert client.list(contextId="c1")["totalSize"] == 2
    assert client.list(status="TASK_STATE_CANCELED")["tasks"] == [canceled]
    assert "tasks" not in client.list(status="TASK_STATE_REJECTED")
    assert canceled in client.list(statusTimestampAfter=canceled["status"]["timestamp"])["tasks"]
    assert "tasks" not in client.list(statusTimestampAfter="2999-01-01T00:00:00Z")
    assert not any("artifacts" in each for each in caller.http.get("/tasks").json()["tasks"])
    listed = caller.http.get("/tasks?includeArtifacts=true").json()["tasks"]
    assert sorted(len(each["artifacts"]) for each in listed) == [0, 0, 0, 0, 0, 1]


def test_a_tasks_history_has_a_limit(caller, bob):
    client = caller.to(bob)
    task = client.start(message("0"))
    for number in range(1, 32):
        client.start(message(str(number), taskId=task["id"]), historyLength=0)
    response = caller.http.post("/message:send", json={"message": message("x", taskId=task["id"])})
    assert "limit of 32" in refusal(response, 413, "TOO_LARGE")
    mails = wait_for("all", lambda: len(page := bob.inbox()) == 32 and list(page))
    assert [each.payload for each in mails] == list(map(str, range(32)))
    bob.notify(None, "Anything else?", reply_to=mails[-1].id, requires_reply=True)
    assert outputs(client.until(task, "completed")) == ["Anything else?"]


@pytest.mark.processes
def test_waits_end_with_their_key_and_with_the_node_and_tasks_do_not(rig, new_caller, new_agent):
    two_tasks = "from meshnode.features.tasks import tables\ntables.OPEN_TASKS = 2"
    node = a2a_node(rig, "a", two_tasks)
    node.start()
    first, second, bob = new_caller(node), new_caller(node), new_agent(node)
    path = f"/agents/{bob.agent_id}/message:"

    def interrupted(caller, interrupt):
        with (
            ThreadPoolExecutor() as pool,
            caller.http.stream("POST", path + "stream", json={"message": message("a")}) as stream,
        ):
            blocked = pool.submit(caller.http.post, path + "send", json={"message": message("b")})
            wait_for("both", lambda: caller.http.get("/tasks").json()["totalSize"] == 2)
            full = caller.http.post(path + "send", json={"message": message("c")})
            assert "open tasks" in refusal(full, 429, "EXHAUSTED")
            interrupt()
            *_, kind, data = filter(None, stream.iter_lines())
            assert kind == "event: error"
            return json.loads(data.removeprefix("data: "))["error"]["code"], blocked.result()

    code, response = interrupted(first, lambda: revoke(node, first.key))
    assert code == 401 and "revoked" in refusal(response, 401, "UNAUTHENTICATED")
    code, response = interrupted(second, node.process.terminate)
    assert code == 503 and "is stored" in refusal(response, 503, "UNAVAILABLE")
    assert node.process.wait() == 0
    node.start()
    assert second.to().list(status="TASK_STATE_SUBMITTED")["totalSize"] == 2


def test_a_client_that_leaves_ends_its_wait_and_not_its_task(caller, bob):
    sent = message("Back soon.")
    path = f"/agents/{bob.agent_id}/message:stream"
    with caller.http.stream("POST", path, json={"message": sent}) as stream:
        assert stream.headers["a2a-version"] == "1.0"
        assert stream.headers["content-type"] == "text/event-stream"
    bob.notify(None, "Here.", reply_to=next_mail(bob).id)
    assert outputs(caller.to(bob).send(sent)) == ["Here."]


@pytest.mark.parametrize("verb", ["subscribe", "send"])
@pytest.mark.processes
def test_waits_keep_no_copy_of_a_large_task(rig, new_caller, new_agent, verb):
    node = a2a_node(rig, "a")
    node.start()
    caller, bob, first = new_caller(node), new_agent(node), message("Read these.")
    client, process = caller.to(bob), psutil.Process(node.process.pid)
    task = client.start(first)
    for _ in range(4):
        client.start(message("x" * 1_000_000, taskId=task["id"]), historyLength=0)
    before = process.memory_info().rss
    with ThreadPoolExecutor(60) as pool, ExitStack() as waits:
        waits.callback(client.cancel, task)
        for _ in range(60):
            if verb == "send":
                body = {"message": first, "configuration": {"historyLength": 0}}
                pool.submit(caller.http.post, f"/agents/{bob.agent_id}/message:send", json=body)
                client.get(task, historyLength=0)
            else:
                stream = caller.http.stream("POST", f"/tasks/{task['id']}:subscribe")
                chunks = waits.enter_context(stream).iter_raw()
                waits.callback(chunks.close)
                assert any(b"\n\n" in chunk for chunk in chunks)
        assert process.memory_info().rss - before < 120_000_000  # a copy for each is twice that


def test_a_wait_gives_back_the_room_of_its_body(rig, new_caller, new_agent):
    code = "http_limits.CALLER_FLIGHT_BYTES, http_limits.ROOM_S = 300_000, 0.5"
    node = a2a_node(rig, "a", code)
    node.start()
    caller, bob = new_caller(node), new_agent(node)
    streams = [caller.to(bob).stream(message("x" * 200_000)) for _ in range(2)]
    assert [state(next(each)) for each in streams] == ["submitted", "submitted"]
