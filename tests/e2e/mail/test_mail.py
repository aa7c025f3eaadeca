"""`notify`: its fields, its recipients and its dedupe keys."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from meshnode import MeshnodeError
from meshnode.lab.mesh import wait_for
from tests.e2e.rig import acting, ask, cli, payloads, refused, run, woken_until


@pytest.fixture
def send(alice, bob):
    return (*acting(alice), "notify", "--to", bob.agent_id)


def test_every_field_comes_back(node, alice, bob):
    receipt = ask(
        node,
        *("notify", "--target-agent-id", bob.agent_id, *acting(alice)),
        *("--title", "Größe", "--payload", " text ", "--dedupe-key", "k1", "--ttl", "1h"),
        *("--priority", "urgent", "--policy", "wake", "--requires-reply"),
        *("--conversation", "talk", "--correlation", "job-7"),
        *("--context", "a.py, b.py", "--context", "c.py"),
    )
    [message] = ask(node, "inbox", *acting(bob))["messages"]
    created, expires = (
        datetime.fromisoformat(message.pop(f"{t}_at")) for t in ("created", "expires")
    )
    assert abs(created - datetime.now(UTC)) < timedelta(minutes=5)
    assert abs(expires - created - timedelta(hours=1)) < timedelta(minutes=1)
    assert message == {
        "id": receipt["id"],
        "from": alice.agent_id,
        "to": bob.agent_id,
        "origin": node.name,
        "title": "Größe",
        "payload": " text ",
        "read": False,
        "ack_status": None,
        "priority": "urgent",
        "interrupt_policy": "wake",
        "conversation_id": "talk",
        "correlation_id": "job-7",
        "context_refs": ["a.py", "b.py", "c.py"],
        "requires_reply": True,
        "dedupe_key": "k1",
        "conflict": False,
        "wake_id": ask(node, "trace", receipt["id"])["wake_id"],
        "recipient_state": "offline",
    }


@pytest.mark.parametrize(
    "text", ["", "\ufeffa\r\nb\0 e\u0301 🙂\n\n", "x" * 2**20], ids=["empty", "odd", "largest"]
)
def test_text_from_stdin_comes_back_exactly(node, bob, send, text):
    cli(node, *send, "--payload", "-", stdin=text.encode())
    assert [m["payload"] for m in ask(node, "inbox", *acting(bob))["messages"]] == [text]


def test_text_for_a_terminal_has_no_control_characters(node, alice, bob):
    nasty = "\x1b[2J\x07\x9b\u202e\rtext\nsecond line"
    alice.notify(bob.agent_id, nasty, title=nasty, conversation_id=nasty, context_refs=[nasty])
    shown = cli(node, "inbox", *acting(bob)).out
    assert shown.count(r"\x1b[2J\x07\x9b\u202e") == 4
    assert shown.replace("\n", "").isprintable()
    assert "\nsecond line" not in shown


def test_a_misspelt_recipient_is_refused_with_the_nearest_name(node, alice):
    with node.agent("engineer"):
        send = (*acting(alice), "notify", "--to", "enginer", "--payload", "hi")
        assert "Did you mean engineer?" in refused(node, *send)
        assert ask(node, *send, status=1)["code"] == "not_found"
        cli(node, *send, "--allow-unknown")
    with node.agent("enginer") as late:
        assert payloads(late.inbox()) == ["hi"]


def test_equal_titles_texts_and_keys_of_others_are_separate_messages(node, alice, bob, new_agent):
    for sender in (alice, new_agent(node)):
        for key in (None, None, "shared key"):
            sender.notify(bob.agent_id, "same", title="same", dedupe_key=key)
    assert len({message.id for message in bob.inbox()}) == 6


def test_a_repeat_is_one_message_and_other_content_is_refused(node, alice, bob, send, listen):
    wakes = listen(node, bob)
    first = alice.notify(bob.agent_id, "once", dedupe_key="k")
    again = ask(node, *send, "--payload", "once", "--dedupe-key", "k")
    assert (first.duplicate, again["duplicate"], again["id"]) == (False, True, first.id)
    assert "use a new key" in refused(node, *send, "--payload", "other", "--dedupe-key", "k")
    last = alice.notify(bob.agent_id, "last")
    assert woken_until(wakes, last) == [first.id, last.id]

    bob.ack(all=True)
    alice.notify(bob.agent_id, "once", dedupe_key="k")
    assert payloads(bob.inbox()) == []


def test_only_mail_with_a_ttl_expires(alice, bob):
    alice.notify(bob.agent_id, "brief", ttl_s=0.05)
    alice.notify(bob.agent_id, "lasting")
    wait_for("the expiry", lambda: bob.inbox().unread_count == 1)
    assert payloads(bob.inbox()) == ["lasting"]


def test_only_the_recipient_can_read_ack_or_answer(node, alice, bob, new_agent):
    eve, receipt = new_agent(node), alice.notify(bob.agent_id, "private")
    assert payloads(eve.inbox(id=receipt.id)) == []
    for attempt in (lambda: eve.ack(receipt.id), lambda: eve.notify(None, "", reply_to=receipt.id)):
        with pytest.raises(MeshnodeError, match="There is no message"):
            attempt()
    assert bob.inbox().unread_count == 1


def test_home_and_agent_come_from_the_environment_or_from_anywhere(node, alice, bob, monkeypatch):
    program = (sys.executable, "-m", "meshnode")
    send = (*program, "notify", "--to", bob.agent_id, "--payload", "hi", "--json")
    monkeypatch.setenv("MESHNODE_AGENT", alice.agent_id)
    assert run([*send, "--home", str(node.home.path)]).json["from"] == alice.agent_id
    monkeypatch.setenv("MESHNODE_HOME", str(node.home.path))
    assert run([*send, *acting(bob)]).json["from"] == bob.agent_id


def test_notify_loads_neither_grpc_nor_asyncio(node, send, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    lines = cli(node, *send, "--payload", "hi").err.splitlines()
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "click" in loaded
    assert not loaded & {"grpc", "asyncio", "uvloop", "sqlite3", "rich", "pydantic"}
