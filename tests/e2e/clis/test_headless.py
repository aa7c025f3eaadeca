"""The real CLIs, set up by `install`, each for one prompt."""

import os
import re
import shlex
from contextlib import suppress

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.clis.steps import becomes, notices, only, reveals, send
from tests.e2e.clis.vendors import Codex
from tests.e2e.rig import acting, state_of

pytestmark = pytest.mark.timeout(420)  # the first test may have to install the CLIs


def writer_of(pipe):
    """None until something reads it."""
    with suppress(OSError):
        return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")
    return None


def test_the_cli_lists_the_server(user, vendor):
    def is_listed():
        """Gemini CLI gives a server a few seconds to start, which a busy machine can exceed."""
        print(ran := user.run(vendor.name, "mcp", "list"))
        return re.search(vendor.listed, ran.out + ran.err)

    wait_for("the CLI to list the server", is_listed)


def test_waiting_mail_is_announced_at_the_prompt_then_read_and_acked(user, vendor, alice, bob):
    first, second = send(alice, bob), send(alice, bob)
    user.start(*vendor.headless, "Begin.")
    request = user.request()
    assert set(notices(request)) == {(2, alice.agent_id)}
    assert not reveals(request, first) and not reveals(request, second)

    request = user.call(request, "memory_inbox")
    for mail in (first, second):
        assert mail.id in request.news and mail.payload in request.news
    user.call(request, "memory_ack", ids=[first.id]).say("Done.")
    user.finish()
    assert [message.id for message in bob.inbox(peek=True)] == [second.id]


def test_the_state_follows_a_turn_and_mail_waits_for_its_tool(user, vendor, alice, bob):
    os.mkfifo(user.project / "pipe")
    assert state_of(bob) == "offline"
    user.start(*vendor.headless, "Begin.")
    request = user.request()
    assert state_of(bob) == "active"
    assert not notices(request)

    vendor.run_shell(request, "cat pipe")
    with wait_for("the tool to run", lambda: writer_of(user.project / "pipe")):
        assert state_of(bob) == "running_tool"
        mail = send(alice, bob)
    request = user.request()
    assert state_of(bob) == "active"
    assert notices(request) == [(1, alice.agent_id)]
    assert not reveals(request, mail)

    request = user.call(request, "memory_inbox")
    assert mail.payload in request.news
    user.call(request, "memory_ack", ids=[mail.id]).say("Done.")
    user.finish()
    assert not bob.inbox(peek=True)
    becomes(bob, "offline")


def test_late_mail_makes_the_turn_go_on_once(user, vendor, alice, bob):
    user.start(*vendor.headless, "Begin.")
    request = user.request()
    mail = send(alice, bob)
    request.say("Done.")

    request = user.request()
    assert set(notices(request)) == {(1, alice.agent_id)}  # Claude Code quotes a reason twice
    assert not reveals(request, mail)
    assert state_of(bob) == "active"

    request.say("I will not read it.")
    user.finish()
    assert [message.id for message in bob.inbox(peek=True)] == [mail.id]


@only(Codex)
def test_a_command_in_the_sandbox_points_to_mcp(user, node, bob):
    user.start(*Codex.headless, "Begin.")
    Codex.run_shell(user.request(), shlex.join(node.command("inbox", *acting(bob))))
    request = user.request()
    assert "A sandbox keeps this command" in request.news and "memory_inbox" in request.news
    request.say("Done.")
    user.finish()
