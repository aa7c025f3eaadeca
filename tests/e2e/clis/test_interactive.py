"""The real CLIs in a terminal: idle sessions, and questions to their user."""

import pytest

from tests.e2e.clis.steps import becomes, notices, only, reveals, send
from tests.e2e.clis.vendors import Claude, Codex, Gemini
from tests.e2e.rig import acting, state_of

pytestmark = pytest.mark.timeout(420)  # the first test may have to install the CLIs


def wake(user, sender, agent, count=1):
    """Sends mail once the agent is idle. Returns it, and the request that it causes."""
    becomes(agent, "idle")
    assert not user.has_request
    mail = send(sender, agent)
    request = user.request()
    assert set(notices(request)) == {(count, sender.agent_id)}
    assert not reveals(request, mail)
    assert state_of(agent) == "active"
    return mail, request


def wake_twice_around_a_question(user, terminal, alice, bob):
    """The second message comes while the CLI asks its user, and must not answer for them."""
    first, request = wake(user, alice, bob)
    user.offering(request, "memory_ack").call("memory_ack", ids=[first.id])
    terminal.shows(user.vendor.asking)
    becomes(bob, "waiting_user")
    second = send(alice, bob)
    assert [message.id for message in bob.inbox(peek=True)] == [first.id, second.id]

    terminal.press("Enter", until=lambda: user.has_request)
    request = user.request()
    assert notices(request) == [(1, alice.agent_id)]
    assert [message.id for message in bob.inbox(peek=True)] == [second.id]
    request.say("Done.")
    user.request().say("I will not read it.")  # the turn goes on once, for the second message

    _, request = wake(user, alice, bob, count=2)
    request.say("Nor that.")
    becomes(bob, "idle")


def trust_hooks(terminal):
    terminal.shows("Hooks need review")
    terminal.press("Down", until=lambda: "\u203a 2. Trust all" in terminal.screen)
    terminal.press("Enter", until=lambda: "Hooks need review" not in terminal.screen)


def have_a_turn(user, terminal):
    """Codex runs no hook before its first prompt."""
    terminal.shows(Codex.ready)
    terminal.enter("Begin.", until=lambda: user.has_request)
    user.request().say("Ready.")


@only(Claude)
def test_a_background_hook_wakes_claude_code(user, open_terminal, alice, bob):
    terminal = open_terminal(user.project)
    wake_twice_around_a_question(user, terminal, alice, bob)
    terminal.enter("/exit", until=terminal.has_ended)
    becomes(bob, "offline")


@only(Claude)
def test_a_cleared_session_is_woken_and_a_killed_one_goes_offline(user, open_terminal, alice, bob):
    def session():
        return next(each.session_id for each in bob.agents() if each.agent_id == bob.agent_id)

    terminal = open_terminal(user.project)
    terminal.shows(Claude.ready)
    becomes(bob, "idle")
    old = session()
    terminal.enter("/clear", until=lambda: session() not in (None, old))
    _, request = wake(user, alice, bob)
    request.say("Later.")
    becomes(bob, "idle")
    terminal.kill()
    becomes(bob, "offline")


@only(Codex)
def test_its_queue_wakes_codex(user, open_terminal, alice, bob):
    with (user.home / ".codex" / "config.toml").open("a") as settings:  # else it would not ask
        settings.write('\n[mcp_servers.meshnode.tools.memory_ack]\napproval_mode = "prompt"\n')
    terminal = open_terminal(user.project)
    trust_hooks(terminal)
    have_a_turn(user, terminal)
    wake_twice_around_a_question(user, terminal, alice, bob)


@only(Codex)
def test_two_folders_are_two_agents_in_one_codex_daemon(user, open_terminal, alice, bob, new_agent):
    first = open_terminal(user.project)
    trust_hooks(first)
    have_a_turn(user, first)
    carol = new_agent(user.node, "carol")
    user.install(carol, user.other_project)  # the hooks stay as they are, and so stay trusted
    have_a_turn(user, open_terminal(user.other_project))

    for agent, other in ((bob, carol), (carol, bob)):
        becomes(other, "idle")
        mail, request = wake(user, alice, agent)
        assert state_of(other) == "idle"
        request = user.call(request, "memory_inbox")
        assert mail.payload in request.news
        request.say("Done.")


@only(Gemini)
def test_a_nudge_in_tmux_wakes_gemini_cli(user, open_terminal, alice, bob):
    terminal = open_terminal(user.project)
    terminal.shows(Gemini.ready)
    becomes(bob, "idle")
    watch = user.node.command("watch", *acting(bob), "--tmux-target", terminal.pane)
    user.start("env", f"TMUX={terminal.socket}", *watch)
    wake_twice_around_a_question(user, terminal, alice, bob)
    # Until its menu has narrowed to this entry, Enter runs the first of all the commands.
    terminal.enter("/quit", until=terminal.has_ended, once_shown="quit   Exit the cli")
    becomes(bob, "offline")
