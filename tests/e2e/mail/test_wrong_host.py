"""Acting as an agent on a host where it does not live. No advice may double its mail."""

import asyncio

import pytest

from meshnode import AsyncClient, Client, WakeListener
from meshnode.model.errors import DeniedError
from tests.e2e.http.steps import api_key, refusal, rest, serving
from tests.e2e.mcp.sessions import over_stdio
from tests.e2e.rig import cli, refused, stop

WHERE = "bob lives on b, not on this node"


@pytest.fixture(scope="module")
def pair(shared_rig):
    a, b = serving(shared_rig, "ab")
    b.agent("bob").close()
    shared_rig.converge()
    return a, b


@pytest.mark.parametrize(
    "words",
    [
        "inbox",
        "memory list",
        "wake-listen",
        "run true",
        "identity succeed",
        "agents token",
        "console",
        "pause",
    ],
)
def test_a_command_says_where_the_agent_lives(pair, words):
    said = refused(pair[0], "--agent-id", "bob", *words.split())
    assert WHERE in said and "agents register" not in said


def test_the_sdk_and_rest_say_where_the_agent_lives(pair):
    a, _ = pair

    async def read():
        async with AsyncClient("bob", home=a.home.path) as client:
            await client.inbox()

    with pytest.raises(DeniedError, match=WHERE):
        asyncio.run(read())
    with pytest.raises(DeniedError, match=WHERE), WakeListener("bob", home=a.home.path):
        pass
    with rest(a, api_key(a), acting="bob") as client:
        assert WHERE in refusal(client.get("/inbox"), 403, "denied")


def test_mcp_says_where_the_agent_lives(pair):
    with over_stdio(pair[0].command("mcp", "--agent-id", "bob")) as session:
        assert WHERE in session.refused("denied", "inbox")


def test_install_warns_of_an_agent_that_it_puts_on_a_second_host(pair, shared_rig, tmp_path):
    a, b = pair
    b.agent("dora").close()
    shared_rig.converge()
    installed = cli(a, "install", "claude", "--agent-id", "dora", "--project", str(tmp_path))
    assert "dora is also registered on b" in installed.err


def test_registering_is_advised_only_when_no_other_host_has_a_key(pair, shared_rig):
    a, b = pair
    b.agent("cat").close()
    shared_rig.converge()
    with Client("cat", home=a.home.path) as cat:
        with pytest.raises(DeniedError, match="revoke-key --agent-id cat"):
            cat.inbox()
        cli(b, "agents", "revoke-key", "--agent-id", "cat")
        shared_rig.converge()
        with pytest.raises(DeniedError, match=r"Run: .* agents register --agent-id cat"):
            cat.inbox()
        stop(a)
        try:
            with pytest.raises(DeniedError, match="agents list` shows it on another host"):
                cat.inbox()
        finally:
            a.start()
