"""The Python SDK and the command line over HTTP."""

import asyncio
import json
import os
import socket
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import pytest

from meshnode import (
    AsyncClient,
    AsyncWakeListener,
    Client,
    MeshnodeError,
    OutcomeUnknownError,
    UnavailableError,
    WakeListener,
)
from meshnode.client import memory_requests
from meshnode.client.endpoint import Endpoint
from meshnode.client.remote import stream
from meshnode.client.remote.exchange import Exchange
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.wire.v1.api_pb2 import Response
from tests.e2e.http.steps import api_key, revoke, url_of
from tests.e2e.rig import Stream, acting, cli, next_wake, payloads, run, woken_until
from tests.e2e.sdk.network import Relay, start_three

pytestmark = pytest.mark.processes

TEXT = "'; DROP TABLE x; <b>\0\r\n記憶 🦊"
MESHNODE = (sys.executable, "-m", "meshnode")


@pytest.fixture(scope="module")
def started(shared_rig):
    files = start_three(shared_rig)
    return {"files": files, **{node.name: node for node in shared_rig.nodes}}


@pytest.fixture(scope="module")
def node(started):
    return started["plain"]


@pytest.fixture
def way(node, bob):
    """The arguments that bring bob in over HTTP."""
    return {"url": url_of(node), "api_key": api_key(node, bob.agent_id)}


@pytest.fixture
def environment(way, monkeypatch):
    monkeypatch.setenv("MESHNODE_URL", way["url"])
    monkeypatch.setenv("MESHNODE_API_KEY", way["api_key"])


@pytest.fixture
def relay(node):
    with Relay(node) as relay:
        yield relay


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def blocking(kind, *arguments, **options):
    """A client of either kind, as a function that makes one of its calls and waits for it."""
    client = kind(*arguments, **options)
    with asyncio.Runner() as runner:

        def call(use):
            return runner.run(use(client)) if kind is AsyncClient else use(client)

        try:
            yield call
        finally:
            call(lambda client: client.close())


both_clients = pytest.mark.parametrize("kind", [Client, AsyncClient])


# Calls


@both_clients
def test_an_agents_key_is_all_that_a_client_needs(kind, alice, bob, environment):
    with blocking(kind) as call:
        receipt = call(lambda c: c.notify(alice.agent_id, TEXT, title="t"))
        assert (receipt.sender, payloads(alice.inbox())) == (bob.agent_id, [TEXT])
        alice.notify(None, "x" * 2**20, reply_to=receipt.id)
        page = call(lambda c: c.inbox(wait_s=PATIENCE_S))
        assert page == bob.inbox()
        assert call(lambda c: c.ack(page)) == 1
        stored = call(lambda c: c.memory.store(TEXT, namespace="team"))
        call(lambda c: c.memory.update(stored.id, title="edited"))
        memory = call(lambda c: c.memory.get(stored.id))
        assert (memory, memory.title, memory.content) == (bob.memory.get(stored.id), "edited", TEXT)
        with pytest.raises(MeshnodeError, match="No agent nobody") as refusal:
            call(lambda c: c.notify("nobody", "hi"))
        assert refusal.value.code == "not_found"
        with pytest.raises(MeshnodeError, match="not over HTTP"):
            call(lambda c: c.delegate())


@both_clients
def test_only_an_operators_key_registers_or_acts_as_another(kind, node, alice, way):
    name, operator = f"new-{kind.__name__}", {**way, "api_key": api_key(node)}
    with blocking(kind, name, **operator) as call:
        call(lambda c: c.register("ci", namespaces=["team/**"]))
        assert call(lambda c: c.notify(alice.agent_id, "hi")).sender == name
        with pytest.raises(MeshnodeError, match=r"team/\*\*"):
            call(lambda c: c.memory.store("x", namespace="other"))
    with blocking(kind, **way) as call:
        call(lambda c: c.register())
        with pytest.raises(MeshnodeError, match="operator key"):
            call(lambda c: c.register(namespaces=["**"]))
    with blocking(kind, alice.agent_id, **way) as call:
        for use in (lambda c: c.inbox(), lambda c: c.register()):
            with pytest.raises(MeshnodeError) as refusal:
                call(use)
            assert refusal.value.code == "denied"
    with pytest.raises(MeshnodeError, match="Say which agent"), WakeListener(**operator):
        pass


def test_threads_and_tasks_share_a_client(bob, way):
    async def gathered():
        async with AsyncClient(**way) as client:
            sends = (client.notify(client.agent_id, str(n)) for n in range(40, 140))
            return await asyncio.gather(*sends)

    with Client(**way) as client, ThreadPoolExecutor(8) as threads:
        receipts = list(threads.map(lambda n: client.notify(bob.agent_id, str(n)), range(40)))
    receipts += asyncio.run(gathered())
    stored = {message.id: message.payload for message in bob.inbox(limit=1000)}
    assert [stored[receipt.id] for receipt in receipts] == list(map(str, range(140)))


def test_closing_a_client_does_not_interrupt_another_threads_wait(alice, bob, way, relay):
    with Client(**{**way, "url": relay.url}) as client, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.inbox, wait_s=PATIENCE_S)
        wait_for("the wait", lambda: b"/call" in relay.heard)
        client.close()
        alice.notify(bob.agent_id, "hi")
        assert payloads(waiting.result(PATIENCE_S)) == ["hi"]
    assert relay.heard.count(b"/call") == 1


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_an_ended_wait_marks_nothing_shown(ending, alice, bob, way, relay):
    async def main():
        async with AsyncClient(**{**way, "url": relay.url}) as client:
            waiting = asyncio.create_task(client.inbox(wait_s=10 * PATIENCE_S))
            await asyncio.to_thread(wait_for, "the wait", lambda: b"/call" in relay.heard)
            waiting.cancel() if ending == "cancel" else await client.close()
            with pytest.raises(asyncio.CancelledError if ending == "cancel" else UnavailableError):
                await waiting
            await client.agents()
            alice.notify(bob.agent_id, "one")
            await client.agents()
            alice.notify(bob.agent_id, "two")
            page = await client.inbox(wait_s=PATIENCE_S)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return page

    assert payloads(asyncio.run(main())) == ["one", "two"]


# A network that fails


@both_clients
def test_a_lost_answer_is_retried_once_and_then_unknown(kind, alice, bob, way, relay):
    with blocking(kind, **{**way, "url": relay.url}) as call:
        stored = call(lambda c: c.memory.store("old"))
        relay.answers_to_lose = 1
        assert call(lambda c: c.notify(alice.agent_id, "kept")).duplicate

        relay.answers_to_lose = 2
        with pytest.raises(OutcomeUnknownError) as unknown:
            call(lambda c: c.notify(alice.agent_id, "unknown"))
        key = unknown.value.dedupe_key
        assert call(lambda c: c.notify(alice.agent_id, "unknown", dedupe_key=key)).duplicate
        assert payloads(alice.inbox()) == ["kept", "unknown"]

        relay.answers_to_lose = 1
        with pytest.raises(OutcomeUnknownError):
            call(lambda c: c.memory.update(stored.id, "new"))
        assert len(bob.memory.history(stored.id)) == 2


@pytest.mark.parametrize("code", ["storage", "unavailable"])
def test_a_repeat_that_is_turned_away_says_nothing_of_the_first_attempt(code, way):
    request = memory_requests.store([memory_requests.new_memory("a", None, "key", {})], None, 1)
    failure = {"failure": {"code": code, "message": "Nothing was stored."}}
    for said in (Response(**failure), Response(memory_receipts={"receipts": [failure]})):
        call = Exchange(Endpoint.of(way["url"], way["api_key"], ""), request)
        call.on_fault(httpx2.ReadError("lost"))
        headers = {"Content-Type": "application/x-protobuf"}
        with pytest.raises(OutcomeUnknownError) as unknown:
            call.on_answer(httpx2.Response(200, headers=headers, content=said.SerializeToString()))
        assert unknown.value.dedupe_key == "key"


def test_clients_waits_and_listeners_ride_out_a_restart(node, alice, bob, way, relay):
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())
        stale = [stack.enter_context(blocking(kind, **way)) for kind in (Client, AsyncClient)]
        failing = stack.enter_context(Client(**way))
        waiter = stack.enter_context(Client(**{**way, "url": relay.url}))
        wakes = stack.enter_context(WakeListener(**way, poll_s=60))
        for call in (*stale, lambda use: use(failing)):
            call(lambda c: c.agents())
        waiting = threads.submit(waiter.inbox, wait_s=PATIENCE_S)
        wait_for("the wait", lambda: b"/call" in relay.heard)

        node.kill()
        try:
            with pytest.raises(UnavailableError, match="cannot be reached: connection refused"):
                failing.notify(bob.agent_id, "lost")
        finally:
            node.start()
        missed = [call(lambda c: c.notify(bob.agent_id, "after")) for call in stale]
        assert not any(receipt.duplicate for receipt in missed)
        assert waiting.result(PATIENCE_S).messages[0].id == missed[0].id
        assert woken_until(wakes, missed[-1]) == [receipt.id for receipt in missed]


# Listeners


def test_a_remote_listener_hears_what_a_local_one_does(node, alice, bob, way, listen):
    async def main():
        async with AsyncWakeListener(**way, namespaces=["a", "team/**"]) as wakes:
            assert (wakes.agent_id, (await anext(wakes)).reason) == (bob.agent_id, "welcome")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(wakes), 0.01)
            alice.notify(bob.agent_id, "hi")
            alice.memory.store("unheard", namespace="other")
            alice.memory.store("heard", namespace="team/x")
            heard = [await anext(wakes), await anext(wakes)]
            pending = asyncio.ensure_future(anext(wakes, None))
            await asyncio.sleep(0)
        assert await pending is None
        return heard

    local = listen(node, bob, namespaces=["team/**"])
    assert asyncio.run(main()) == [next_wake(local), next_wake(local)]


def test_a_silent_stream_is_replaced_and_resumed(alice, bob, way, relay, monkeypatch):
    monkeypatch.setattr(stream, "STALL_S", 1.0)
    with WakeListener(**{**way, "url": relay.url}, poll_s=60) as wakes:
        first = alice.notify(bob.agent_id, "heard")
        assert woken_until(wakes, first) == [first.id]
        relay.silence()
        second = alice.notify(bob.agent_id, "swallowed")
        wake = wait_for(
            "the replay", lambda: (w := wakes.wait(0.1)) and w.reason != "welcome" and w
        )
        assert wake.inbox_row_id == second.id


def test_a_listener_outlasts_a_proxy_without_its_node(alice, bob, way, relay, caplog):
    with WakeListener(**{**way, "url": relay.url}, poll_s=60) as wakes:
        relay.stand_in = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
        relay.answers_to_lose = 1
        receipt = alice.notify(bob.agent_id, "hi")
        wait_for("the warning", lambda: not wakes.wait(0.01) and "HTTP 404" in caplog.text)
        relay.stand_in = b""
        assert woken_until(wakes, receipt) == [receipt.id]


def test_with_the_hub_off_mail_comes_by_poll(started, new_agent):
    node = started["hubless"]
    bob = new_agent(node)
    way = {"url": url_of(node), "api_key": api_key(node, bob.agent_id)}
    with WakeListener(**way, poll_s=0.05) as wakes:
        assert wakes.wait().reason == "welcome"
        bob.notify(bob.agent_id, "by poll")
        wake = wait_for("a poll that outlasts each wait", lambda: wakes.wait(0.001))
    assert (wake.reason, wake.inbox_count, wake.agent_id) == ("backstop", 1, bob.agent_id)
    assert wake.hub_id == node.status()["fingerprint"]
    with pytest.raises(MeshnodeError, match="switched off"), WakeListener(**way, namespaces="**"):
        pass


def test_a_listener_stops_when_its_key_is_revoked(node, way):
    with WakeListener(**way) as wakes:
        revoke(node, way["api_key"])
        with pytest.raises(MeshnodeError, match="revoked") as refusal:
            next_wake(wakes)
    assert refusal.value.code == "denied"


# Settings


@pytest.mark.parametrize("tail", ["/", "/api/v1", "/api/v1/ \n"])
def test_settings_work_as_people_paste_them(tail, bob, way, closed_port, monkeypatch):
    monkeypatch.setenv("MESHNODE_URL", f" {way['url']}{tail}")
    monkeypatch.setenv("MESHNODE_API_KEY", f" {way['api_key']}\r\n")
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, closed_port)
    monkeypatch.setenv("no_proxy", "")
    with Client() as client:
        assert client.agent_id == bob.agent_id


@pytest.mark.parametrize(
    ("url", "key", "remedy"),
    [
        ("{url}", None, "needs an API key"),
        (None, "SECRET", "Give `url`"),
        ("{url}", "SECRET", "unknown on this node"),
        ("{url}", "SECRET\nX: y", "line break"),
        ("SECRET", "{url}", "does not start with http"),
        ("", "SECRET", "does not start with http"),
        ("http://", "SECRET", "no valid host"),
        ("http://127.0.0.1:99999", "SECRET", "no valid host and port"),
        ("http://[::1", "SECRET", "cannot be read"),
        ("{url}?key=SECRET", "SECRET", "a query"),
        ("{url}/other", "{key}", "no extra path"),
        ("{tls}", "SECRET", "does not speak TLS"),
        ("{closed}", "SECRET", "cannot be reached"),
    ],
)
def test_a_wrong_setting_names_its_remedy_and_never_the_key(url, key, remedy, way, closed_port):
    values = {"url": way["url"], "key": way["api_key"], "closed": closed_port}
    values["tls"] = way["url"].replace("http", "https")
    url, key = (text and text.format(**values) for text in (url, key))
    for kind in (Client, AsyncClient):
        with (
            pytest.raises(MeshnodeError, match=remedy) as refusal,
            blocking(kind, url=url, api_key=key) as call,
        ):
            call(lambda c: c.notify("nobody", "hi"))
        assert not isinstance(refusal.value, OutcomeUnknownError)
        assert "SECRET" not in "".join(traceback.format_exception(refusal.value))


def test_a_home_argument_means_the_local_socket(node, alice, closed_port, monkeypatch):
    monkeypatch.setenv("MESHNODE_URL", closed_port)
    with (
        Client(alice.agent_id, home=node.home.path) as client,
        WakeListener(bundle=client.delegate()) as wakes,
    ):
        assert wakes.wait().reason == "welcome"
    with pytest.raises(MeshnodeError, match="not both"):
        Client(alice.agent_id, home=node.home.path, url=closed_port)


def test_only_other_hosts_are_reached_through_a_proxy(closed_port, monkeypatch):
    monkeypatch.setenv("http_proxy", closed_port)
    monkeypatch.setenv("no_proxy", "near.invalid")
    hosts = ("far.invalid", "near.invalid", "LOCALHOST", "[::1]", "127.0.0.2")
    proxies = [Endpoint.of(f"http://{host}:9078", "key", "").proxy for host in hosts]
    assert proxies == [closed_port, None, None, None, None]


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [(307, "invalid", "redirect"), (200, "invalid", "as a node"), (502, "outcome_unknown", "502")],
)
def test_what_stands_before_a_node_is_not_taken_for_it(status, code, remedy, alice, way):
    class Front(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, b'{"hub_id": "h", "agent_id": "a"}')

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(status, b"<html>")

        def answer(self, status, body):
            self.send_response_only(status)
            self.send_header("Location", way["url"] + self.path)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Front) as front:
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{front.server_port}"
        with Client(**{**way, "url": url}) as client, pytest.raises(MeshnodeError) as refusal:
            client.notify(alice.agent_id, "hi")
        front.shutdown()
    assert (refusal.value.code, remedy in str(refusal.value)) == (code, True)
    assert not alice.inbox()


@both_clients
def test_tls_takes_an_authority_and_a_client_certificate(kind, started, monkeypatch):
    node, files = started["secure"], started["files"]
    way = {"url": url_of(node), "api_key": api_key(node, kind.__name__)}

    def send():
        with blocking(kind, **way) as call:
            return call(lambda c: c.notify(kind.__name__, "hi"))

    for name, path in (("CA_FILE", "ca"), ("CLIENT_CERT", "cert"), ("CLIENT_KEY", "key")):
        with pytest.raises(MeshnodeError, match=f"MESHNODE_{name}") as refusal:
            send()
        assert not isinstance(refusal.value, OutcomeUnknownError)
        monkeypatch.setenv(f"MESHNODE_{name}", files[path])
    with WakeListener(**way) as wakes:
        assert send().id == next_wake(wakes).inbox_row_id


# The command line


def remotely(*words, **options):
    ran = run([*MESHNODE, *words], **options)
    assert "warning" not in ran.err
    return ran


def test_agent_commands_need_no_home(node, bob, environment, monkeypatch):
    wakes = Stream([*MESHNODE, "wake-listen", "--json", "--once"])
    try:
        assert wakes.next()["reason"] == "welcome"
        sent = remotely("notify", "--to", bob.agent_id, "--payload", "hi", "--json").json
        assert wakes.next()["inbox_row_id"] == sent["id"]
        assert (wakes.ended().status, sent["from"]) == (0, bob.agent_id)
    finally:
        wakes.close()
    monkeypatch.setenv("MESHNODE_HOME", str(Path.home() / "none"))
    printed = {
        ("inbox", "--wait"): "hi",
        ("ack", sent["id"]): "Marked 1 message",
        ("trace", sent["id"]): sent["id"],
        ("status",): "meshnode peer invite (on its host)",
        ("agents", "list"): bob.agent_id,
        ("agents", "state", "--set", "blocked"): "blocked",
        ("memory", "get", bob.memory.store("remembered").id): "remembered",
        ("memory", "import", "-", "--json"): '"created": 1',
    }
    line = json.dumps({"content": bob.agent_id}).encode()
    with ThreadPoolExecutor(2) as threads:
        first, *rest = printed
        outs = [remotely(*first).out, *threads.map(lambda w: remotely(*w, stdin=line).out, rest)]
    for out, expected in zip(outs, printed.values(), strict=True):
        assert expected in out

    monkeypatch.setenv("MESHNODE_API_KEY", api_key(node))
    assert "is registered on plain" in remotely("agents", "register", "--agent-id", "far").out
    assert not any(Path.home().iterdir())


def test_no_command_takes_another_node_in_silence(started, environment, monkeypatch, tmp_path):
    local = started["hubless"]
    ran = cli(local, "status", "--json")
    assert (ran.json["name"], ran.err) == ("hubless", "")
    ran = run([*MESHNODE, "--home", str(tmp_path), "status", "--json"])
    assert (ran.json["name"], "goes to MESHNODE_URL" in ran.err) == ("plain", True)

    monkeypatch.setenv("MESHNODE_HOME", str(local.home.path))
    assert f"the local home, {local.home.path}," in run([*MESHNODE, "peer", "list"]).err
    assert "not over HTTP" in run([*MESHNODE, "identity", "delegate"], status=1).err


def test_the_local_socket_loads_nothing_for_http(node, alice):
    words = ("notify", *acting(alice), "--to", alice.agent_id, "--payload", "hi")
    loaded = cli(node, *words, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "meshnode.client.sync" in loaded
    assert not any(name in loaded for name in ("httpx2", "client.remote", "asyncio"))
