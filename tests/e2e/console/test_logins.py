import json
import shlex
import stat
import sys

import pytest

from meshnode.client.connection import call_once
from meshnode.client.identity import Identity
from meshnode.features.agents.console_logins import CODE_S, LOGINS, SESSION_S
from meshnode.model.errors import DeniedError
from meshnode.wire.v1.api_pb2 import ChangeAgent, OpenConsole, Request
from tests.e2e.console.steps import link, request, session, spend
from tests.e2e.http.steps import api_key, body_of, call, patched_node, read, refusal, rest, url_of
from tests.e2e.rig import acting, ask, cli, refused

READS = ("state", "held", "trace", "memories", "memory", "inbox", "conversation", "message")
WRITES = ("logout", "shown", "ack", "send")


def state_with(node, secret):
    return request(node, "GET", "/console/data/state", secret)


def test_the_command_prints_a_link_that_works_once(node, alice):
    ran = cli(node, "console", "--no-open", *acting(alice))
    url = ran.out.strip()
    assert url.startswith(f"{url_of(node)}/console/#code=")
    assert f"ssh -N -L {node.config.http_listen.port}:{node.config.http_listen} " in ran.err
    secret = body_of(spend(node, url))["session"]
    assert body_of(state_with(node, secret))["inbox"]["agent_id"] == alice.agent_id
    assert "has been used" in refusal(spend(node, url), 401, "unauthenticated")
    assert url.partition("=")[2] not in node.home.log.read_text()


def test_a_browser_gets_a_private_file_and_not_the_code(node, tmp_path, monkeypatch):
    noted = tmp_path / "arguments"
    program = f"import json, sys; json.dump(sys.argv[1:], open({str(noted)!r}, 'w'))"
    (tmp_path / "browser.py").write_text(program)
    monkeypatch.setenv("BROWSER", shlex.join([sys.executable, str(tmp_path / "browser.py"), "%s"]))
    assert ask(node, "console").keys() == {"url", "agent_id", "expires_in_s"}
    cli(node, "console", "--no-open")
    assert not noted.exists()

    url = cli(node, "console").out.strip()
    page = node.home.path / "console.html"
    assert json.loads(noted.read_text()) == [page.as_uri()]
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert url in page.read_text()
    monkeypatch.setenv("BROWSER", "'unclosed %s")
    assert "Check BROWSER" in cli(node, "console").err


def test_the_command_says_what_is_missing(rig, node):
    assert "agents register" in refused(node, "console", "--agent-id", "nobody")
    closed = rig.add("closed")
    assert "not running" in refused(closed, "console")
    closed.start()
    assert "`listen` under [http]" in refused(closed, "console")


def test_no_agent_can_make_a_link(node, alice, bob):
    for inbox in ("", alice.agent_id, bob.agent_id):
        opening = OpenConsole(agent_id=inbox)
        with pytest.raises(DeniedError, match="operator"):
            call_once(Identity(node.home, alice.agent_id), Request(open_console=opening))


def test_an_agent_with_no_key_file_on_the_host_has_an_inbox_too(node, alice):
    node.home.agent_key(alice.agent_id).unlink()
    url = ask(node, "console", *acting(alice))["url"]
    secret = body_of(spend(node, url))["session"]
    assert body_of(state_with(node, secret))["inbox"]["agent_id"] == alice.agent_id


def test_no_data_without_a_session(node):
    code = link(node).partition("#code=")[2]
    routes = [("GET", name) for name in READS] + [("POST", name) for name in WRITES]
    for secret in (None, code, api_key(node)):
        for method, name in routes:
            refusal(request(node, method, f"/console/data/{name}", secret), 401, "unauthenticated")


def test_sessions_and_api_keys_do_not_stand_in_for_each_other(node):
    with session(node) as client, rest(node, client.secret) as posing:
        refusal(posing.get("/agents"), 401, "unauthenticated")
        refusal(posing.post("/call"), 401, "unauthenticated")
        refusal(client.post("/call"), 404, "not_found")
        refusal(client.post("/login"), 401, "unauthenticated")
    with rest(node, api_key(node)) as operator:
        assert call(operator, open_console=OpenConsole()).failure.code == "denied"


def test_other_sites_and_hosts_are_refused_before_a_code_is_spent(node):
    url = link(node)
    refusal(spend(node, url, Origin="https://other.example"), 403, "denied")
    refusal(spend(node, url, Host="other.example"), 403, "denied")
    refusal(request(node, "GET", "/console/", Host="other.example"), 403, "denied")
    body_of(spend(node, url, Origin=url_of(node)))


@pytest.mark.parametrize(
    ("path", "status"),
    [("/", 200), ("/main.js", 200), ("", 308), ("/data/state", 401), ("/%2e%2e/door.py", 404)],
)
def test_every_answer_has_the_strict_headers(node, path, status):
    response = request(node, "GET", f"/console{path}")
    policy = response.headers["content-security-policy"]
    assert response.status_code == status
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert response.headers["cache-control"] == "no-store"
    assert response.headers["x-content-type-options"] == "nosniff"


def test_a_logout_ends_that_session_alone(node):
    with session(node) as one, session(node) as other:
        body_of(one.post("/logout"))
        refusal(one.get("/state"), 401, "unauthenticated")
        assert read(other, "/state")["name"] == node.name


@pytest.mark.parametrize("action", [ChangeAgent.ACTION_REVOKE_KEY, ChangeAgent.ACTION_SUCCEED])
def test_codes_and_sessions_end_with_their_agents_key(node, alice, action):
    unspent = link(node, alice)
    with session(node, alice) as client:
        node.call(Request(change_agent=ChangeAgent(action=action, agent_id=alice.agent_id)))
        node.agent(alice.agent_id).close()
        refusal(client.get("/state"), 401, "unauthenticated")
    refusal(spend(node, unspent), 401, "unauthenticated")


def test_one_too_many_ends_the_oldest(node):
    dropped, *links = (link(node) for _ in range(LOGINS + 1))
    refusal(spend(node, dropped), 401, "unauthenticated")
    first, second, *_ = (body_of(spend(node, url))["session"] for url in links)
    body_of(state_with(node, first))
    body_of(spend(node, link(node)))
    refusal(state_with(node, first), 401, "unauthenticated")
    body_of(state_with(node, second))


@pytest.mark.processes
def test_codes_and_sessions_expire_and_do_not_outlast_the_node(rig, tmp_path):
    offset = tmp_path / "offset"
    offset.write_text("0")
    shifted = (
        "import pathlib, time, meshnode.federation.driver as c\n"
        f"c.LoopClock.wall = lambda _: time.time() + int(pathlib.Path({str(offset)!r}).read_text())"
    )

    def set_clock(ahead_s):
        (tmp_path / "next").write_text(str(ahead_s))
        (tmp_path / "next").replace(offset)

    node = patched_node(rig, "solo", shifted)
    node.start()
    unspent, secret = link(node), body_of(spend(node, link(node)))["session"]
    set_clock(CODE_S)
    refusal(spend(node, unspent), 401, "unauthenticated")
    body_of(state_with(node, secret))
    set_clock(SESSION_S)
    refusal(state_with(node, secret), 401, "unauthenticated")

    unspent, secret = link(node), body_of(spend(node, link(node)))["session"]
    node.kill()
    node.start()
    refusal(spend(node, unspent), 401, "unauthenticated")
    refusal(state_with(node, secret), 401, "unauthenticated")
