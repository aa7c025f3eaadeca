"""remember, recall, query and share, on one node."""

import json

from meshnode.lab.mesh import wait_for
from tests.e2e.a2a.steps import message, outputs, refusal, state
from tests.e2e.rig import cli


def contents(found):
    return [each["content"] for each in found["memories"]]


def test_the_skills_take_the_fields_of_rest(caller):
    client, here = caller.to(), {"namespace": caller.agent_id}
    fields = {"title": "Pools", "tags": ["ops"], "priority": 7, "metadata": {"n": 1, "m": [0.5]}}
    receipt = client.skill("remember", content="Use the teal pool.", **fields, **here)
    assert (receipt["agent_id"], receipt["quorum_met"]) == (caller.agent_id, True)
    [event] = client.stream(message({"skill": "share", **here}, "Drain the mauve pool."))
    assert state(event) == "completed"

    [found] = client.skill("recall", context="teal", **here)["memories"]
    assert fields | {"metadata": {**fields["metadata"], "agent_id": caller.agent_id}} == {
        name: found[name] for name in fields
    }
    assert contents(client.skill("query", q="mauve", **here)) == ["Drain the mauve pool."]
    assert contents(client.skill("query", tags=["ops"], **here)) == ["Use the teal pool."]
    page = client.skill("query", limit=1, **here)
    rest = client.skill("query", after=page["next_cursor"], **here)
    assert contents(page) + contents(rest) == ["Drain the mauve pool.", "Use the teal pool."]

    [event] = client.stream(message("teal", contextId="chat"), acceptedOutputModes=["text/plain"])
    assert (event["message"]["role"], event["message"]["contextId"]) == ("ROLE_AGENT", "chat")
    assert contents(json.loads(event["message"]["parts"][0]["text"])) == ["Use the teal pool."]
    assert client.list()["totalSize"] == 2


def test_a_retry_is_the_same_memory_and_other_content_is_refused(caller):
    client = caller.to()
    data = {"skill": "remember", "content": "Once.", "namespace": caller.agent_id}
    sent = message({**data, "metadata": dict.fromkeys("abcdefgh", 1)})
    assert client.send(sent) == client.send(sent)
    for change in ({"content": "Twice."}, {"namespace": "elsewhere"}, {"skill": "share"}):
        other = {**sent, "parts": [{"data": {**sent["parts"][0]["data"], **change}}]}
        refusal(caller.http.post("/message:send", json={"message": other}), 409, "CONFLICT")
    assert client.skill("query", created_by=caller.agent_id)["count"] == 1


def test_an_agents_namespaces_bind_it_here_too(node, caller):
    caller.to().skill("remember", content="A vermilion secret.", namespace="vault")
    cli(node, "agents", "register", "--agent-id", caller.agent_id, "--namespaces", "open/**")
    sent = message({"skill": "share", "content": "x", "namespace": "vault"})
    refusal(caller.http.post("/message:send", json={"message": sent}), 403, "DENIED")
    assert not caller.to().skill("recall", q="vermilion")["memories"]


def test_no_task_or_push_keeps_the_text_of_a_deleted_memory(node, caller, webhook):
    client, hook = caller.to(), webhook(then=500)
    sent = message({"skill": "share", "title": "xylophone-title", "content": "xylophone-text"})
    task = client.send(sent, taskPushNotificationConfig={"url": hook.url})
    assert client.skill("recall", q="xylophone-text")["count"] == 1
    with node.agent(caller.agent_id) as owner:
        owner.memory.delete(outputs(task)[0]["id"])
    files = list(node.home.path.glob("store.db*"))
    wait_for("the scrub", lambda: not any(b"xylophone" in each.read_bytes() for each in files))
    assert "xylophone" not in str([client.get(task), [each.event for each in hook.attempts]])


def test_a_retry_does_not_bring_a_deleted_memory_back(node, caller):
    client, sent = caller.to(), message({"skill": "remember", "content": "Briefly."})
    task = client.send(sent)
    with node.agent(caller.agent_id) as owner:
        owner.memory.delete(task["metadata"]["memory_id"])
    response = caller.http.post("/message:send", json={"message": sent})
    assert "was deleted" in refusal(response, 409, "CONFLICT")
    assert client.skill("query", created_by=caller.agent_id)["count"] == 0
