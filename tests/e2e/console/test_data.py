from meshnode.doors.console.routes import PREVIEW_CHARS
from meshnode.lab.mesh import wait_for
from tests.e2e.console.steps import session
from tests.e2e.http.steps import body_of, read, refusal
from tests.e2e.rig import payloads


def letter(recipient, **fields):
    return {"to": recipient.agent_id, "payload": "hello", "dedupe_key": "one", **fields}


def test_a_session_without_an_agent_has_no_mail_whomever_it_names(node, alice, bob):
    sent = alice.notify(bob.agent_id, "private")
    with session(node) as client:
        client.headers["X-Agent-Id"] = bob.agent_id
        assert read(client, "/state")["inbox"] is None
        for response in (
            client.get("/inbox"),
            client.get("/conversation", params={"id": sent.id}),
            client.get("/message", params={"id": sent.id}),
            client.post("/shown", json={"id": sent.id}),
            client.post("/ack", json={"all": True}),
            client.post("/send", json=letter(alice)),
        ):
            assert "console --agent-id" in refusal(response, 403, "denied")


def test_a_session_has_the_mail_of_its_own_agent_only(node, alice, bob):
    sent = bob.notify(bob.agent_id, "private")
    with session(node, alice) as client:
        client.headers["X-Agent-Id"] = bob.agent_id
        assert read(client, "/inbox")["messages"] == []
        refusal(client.get("/inbox", params={"agent_id": bob.agent_id}), 403, "denied")
        refusal(client.post("/send", json=letter(alice, agent_id=bob.agent_id)), 403, "denied")
        for response in (
            client.get("/conversation", params={"id": sent.id}),
            client.get("/memory", params={"id": sent.id}),
            client.get("/message", params={"id": sent.id}),
            client.post("/shown", json={"id": sent.id}),
            client.post("/ack", json={"ids": [sent.id]}),
            client.post("/send", json=letter(bob, reply_to=sent.id)),
        ):
            refusal(response, 404, "not_found")
        for path in ("/state", "/trace", "/held", "/memories"):
            assert "private" not in str(read(client, path, id=sent.id))
    assert payloads(bob.inbox()) == ["private"]


def test_no_read_marks_a_message_as_shown(node, alice, bob):
    first, second = (alice.notify(bob.agent_id, "x" * 5000) for _ in range(2))
    with session(node, bob) as client:
        listed = read(client, "/inbox")["messages"]
        assert [each["id"] for each in listed] == [second.id, first.id]
        assert listed[0]["preview"] == "x" * PREVIEW_CHARS + "…"
        read(client, "/state")
        read(client, "/conversation", id=first.id)
        read(client, "/trace", id=first.id)
        [opened] = read(client, "/message", id=first.id)["messages"]
        assert opened["payload"] == "x" * 5000
        refusal(client.post("/shown", json={"id": ""}), 400, "invalid")

        body_of(client.post("/shown", json={"id": second.id}))
        wait_for("the receipt", lambda: read(client, "/trace", id=second.id)["shown"])
        assert not read(client, "/trace", id=first.id)["shown"]


def test_the_oldest_unread_message_may_have_been_shown_or_not(node, alice, bob):
    def waiting():
        [row] = (a for a in read(client, "/state")["agents"] if a["agent_id"] == bob.agent_id)
        return row["unread"], row["oldest_unread"] and row["oldest_unread"]["id"]

    first, second, third = (alice.notify(bob.agent_id, "hello").id for _ in range(3))
    with session(node) as client:
        bob.inbox(id=first)
        bob.inbox(id=third)
        assert waiting() == (3, first)
        bob.ack(first)
        assert waiting() == (2, second)
        bob.ack(all=True)
        assert waiting() == (0, None)


def test_a_message_needs_a_dedupe_key_and_is_stored_once(node, alice, bob):
    with session(node, alice) as client:
        refusal(client.post("/send", json=letter(bob, dedupe_key=None)), 400, "invalid")
        receipts = [body_of(client.post("/send", json=letter(bob)), 201) for _ in range(2)]
    assert [each["duplicate"] for each in receipts] == [False, True]
    assert payloads(bob.inbox()) == ["hello"]


def test_bad_input_is_refused_with_its_cause(node, alice):
    with session(node, alice) as client:
        for response, cause in (
            (client.get("/trace?id=xyz"), "not a message id"),
            (client.get("/trace"), "id is missing"),
            (client.get("/memories?after=xyz"), "cursor"),
            (client.get("/memories?namespace=a*b"), "pattern"),
            (client.get("/inbox?after=xyz"), "cursor"),
            (client.post("/send", content=b"{"), "not valid JSON"),
            (client.post("/send", json=letter(alice, to="a b")), "not an agent id"),
        ):
            assert cause in refusal(response, 400, "invalid")
