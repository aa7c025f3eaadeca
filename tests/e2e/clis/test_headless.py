"""The real CLIs, set up by `install`, each for one prompt."""

import os
import re
import shlex
from contextlib import suppress

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.clis.steps import becomes, notices, only, reveals, send, state_of
from tests.e2e.clis.vendors import Codex
from tests.e2e.rig import acting

pytestmark = pytest.mark.timeout(420)  # the first test may have to install the CLIs


def writer_of(pipe):
    """None until something reads it."""
    with suppress(OSError):
        return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")
    return None


def test_the_cli_lists_the_server(desk, vendor):
    def is_listed():
        """Gemini CLI gives a server a few seconds to start, which a busy machine can exceed."""
        print(ran := desk.run(vendor.name, "mcp", "list"))
        return re.search(vendor.listed, ran.out + ran.err)

    wait_for("the CLI to list the server", is_listed)


def test_waiting_mail_is_announced_at_the_prompt_then_read_and_acked(desk, vendor, alice, bob):
    first, second = send(alice, bob), send(alice, bob)
    desk.start(*vendor.headless, "Begin.")
    request = desk.request()
    assert set(notices(request)) == {(2, alice.agent_id)}
    assert not reveals(request, first) and not reveals(request, second)

    request = desk.call(request, "memory_inbox")
    for mail in (first, second):
        assert mail.id in request.news and mail.payload in request.news
    desk.call(request, "memory_ack", ids=[first.id]).say("Done.")
    desk.finish()
    assert [message.id for message in bob.inbox(peek=True)] == [second.id]


def test_the_state_follows_a_turn_and_mail_waits_for_its_tool(desk, vendor, alice, bob):
    os.mkfifo(desk.project / "pipe")
    assert state_of(bob) == "offline"
    desk.start(*vendor.headless, "Begin.")
    request = desk.request()
    assert state_of(bob) == "active"
    assert not notices(request)

    vendor.run_shell(request, "cat pipe")
    with wait_for("the tool to run", lambda: writer_of(desk.project / "pipe")):
        assert state_of(bob) == "running_tool"
        mail = send(alice, bob)
    request = desk.request()
    assert state_of(bob) == "active"
    assert notices(request) == [(1, alice.agent_id)]
    assert not reveals(request, mail)

    request = desk.call(request, "memory_inbox")
    assert mail.payload in request.news
    desk.call(request, "memory_ack", ids=[mail.id]).say("Done.")
    desk.finish()
    assert not bob.inbox(peek=True)
    becomes(bob, "offline")


def test_late_mail_makes_the_turn_go_on_once(desk, vendor, alice, bob):
    desk.start(*vendor.headless, "Begin.")
    request = desk.request()
    mail = send(alice, bob)
    request.say("Done.")

    request = desk.request()
    assert set(notices(request)) == {(1, alice.agent_id)}  # Claude Code quotes a reason twice
    assert not reveals(request, mail)
    assert state_of(bob) == "active"

    request.say("I will not read it.")
    desk.finish()
    assert [message.id for message in bob.inbox(peek=True)] == [mail.id]


@only(Codex)
def test_a_command_in_the_sandbox_points_to_mcp(desk, node, bob):
    desk.start(*Codex.headless, "Begin.")
    Codex.run_shell(desk.request(), shlex.join(node.command("inbox", *acting(bob))))
    request = desk.request()
    assert "A sandbox keeps this command" in request.news and "memory_inbox" in request.news
    request.say("Done.")
    desk.finish()
