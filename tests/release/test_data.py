"""A home that a past release filled, and its backup, show this version what they showed it."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import pytest

from tests.release.hosts import Host, start, wait_for
from tests.release.releases import PATIENCE_S

TEXT = "'; <b>\0\r\n記憶 🦊"
EXCLUDING = "team/**,!team/secrets/**"
"""Release 1 took this, and `!team` was a name like any other to it."""
NOT_STORED = {"version of the node", "pid", "cpu_s", "problem", "bytes_sent", "bytes_received"}
NOT_STORED |= {"lag", "last_seen", "session_id", "advice", "reason"}
NOT_STORED |= {"round_trip_ms", "clock_offset_ms"}
"""What a node learns anew after a start, and sentences for people."""


class History:
    """Gives the host `a` some of everything. Its peers are stopped at the end, and so is it."""

    def __init__(self, fleet, old):
        self.folder, self.mail, self.memories = fleet.path, {}, {}
        self.a, self.b = fleet.add("a", old, a2a=True), fleet.add("b", old)
        self.scoped = fleet.add("scoped", old)
        self.a.configure({"retention": "1s"})
        start(self.a, self.b, self.scoped)
        self._members(fleet, old)
        self._erased_mail()
        self._split()
        self._mail()
        self._memories()
        self._tasks()
        self._agents()
        self.a.wait_until_level(self.b)
        self.b.stop()

        self.backup = fleet.path / "old.backup"
        self.a.cli("backup", self.backup)
        self.seen = self.look(self.a)
        self.a.stop()

    def _members(self, fleet, old):
        a, scoped = self.a, self.scoped
        self.b.join(a, "--admin")
        a.register("ai:alice", "ai:bob", "ai:twin")
        self.b.register("ai:carol", "ai:twin")
        scoped.join(a, "--senders", "ci:*", "--namespaces", EXCLUDING, "--ephemeral", "30d")
        scoped.register("ci:build", "ai:stranger")
        self.mail["scoped"] = scoped.send("ci:build", "ai:bob", "In scope.")
        self.held = scoped.send("ai:stranger", "ai:bob", "Out of scope.", quorum=1)
        wait_for("entries to be held", lambda: a.cli("status")["held"] == 2)
        scoped.stop()

        self.invite = a.cli("peer", "invite", "--ttl", "1d", "--uses", "2", "--read", EXCLUDING)
        self.stolen = fleet.add("stolen", old)
        self.stolen.cli("join", self.invite["token"])
        a.cli("peer", "revoke", "stolen")
        card = fleet.add("enrolled", old).cli("peer", "card")["card"]
        a.cli("peer", "enroll", card, "--senders", "*,-ci:build", "--namespaces", EXCLUDING)

    def _erased_mail(self):
        a = self.a
        erased = self.mail["erased"] = a.send("ai:alice", "ai:bob", "To be erased.")
        a.rest("POST /inbox/ack", "ai:bob", ids=[erased["id"]])
        wait_for("retention", lambda: a.cli("trace", erased["id"])["erased_on"])

    def _split(self):
        """Each of two hosts writes while the other is stopped."""
        a, b = self.a, self.b
        id_ = self.memories["conflict"] = a.rest("POST /memories", "ai:alice", content="First")[
            "id"
        ]
        b.wait_for_memory(id_, "First")
        a.stop()
        a.configure(
            {
                "retention": "forever",
                "quorum": 1,
                "advertise": ["127.0.0.1:1"],
                "http.allowed_hosts": ["node.example"],
                "guard.exempt": ["ci:*", "-ci:build"],
            }
        )
        for host in (b, a):
            if host is a:
                b.stop()
                start(a)
            host.rest(f"PUT /memories/{id_}", "ai:twin", content=f"From {host.name}", quorum=1)
            twice = {"dedupe_key": "twice", "quorum": 1}
            self.mail["conflict"] = host.send("ai:twin", "ai:bob", f"From {host.name}", **twice)
        start(b)
        wait_for("the conflict", lambda: a.memory(id_)["conflicts"])
        wait_for("both texts", lambda: a.received("ai:bob", self.mail["conflict"])["conflict"])

    def _mail(self):
        a, mail = self.a, self.mail
        a.register("ai:worker")
        mail["failed"] = a.send("ai:alice", "ai:worker", "It fails.")
        worker = ("run", "--agent-id", "ai:worker", "--debounce", "0", "--max-attempts", "1")
        with subprocess.Popen(a.command(*worker, "false"), stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(
                    "the worker", lambda: a.received("ai:worker", mail["failed"])["ack_status"]
                )
            finally:
                process.terminate()
        mail["expired"] = a.send("ai:alice", "ai:bob", "Too late.", ttl_secs=0.001)
        for status in ("shown", "read", "deferred", "replied"):
            mail[status] = a.send("ai:alice", "ai:bob", status, dedupe_key=status)
        self.cursor = a.rest("GET /inbox", "ai:bob")["next_cursor"]
        for status in ("read", "deferred"):
            a.rest("POST /inbox/ack", "ai:bob", ids=[mail[status]["id"]], status=status)
        mail["reply"] = a.send("ai:bob", None, "Done.", reply_to=mail["replied"]["id"])
        fields = {"title": "T", "priority": "urgent", "interrupt_policy": "queue"}
        fields |= {"conversation_id": "talk", "correlation_id": "job", "context_refs": ["a", "b"]}
        mail["unread"] = self.b.send(
            "ai:carol", "ai:bob", TEXT, requires_reply=True, ttl_secs=86_400, **fields
        )
        a.received("ai:bob", mail["unread"])
        mail["large"] = a.send("ai:bob", "ai:alice", "x" * 2**20)
        mail["for another host"] = a.send("ai:alice", "ai:carol", "Hello.")

    def _memories(self):
        a, memories = self.a, self.memories

        def store(name, content, **fields):
            fields = {"namespace": "team/ops", "dedupe_key": name, "content": content, **fields}
            memories[name] = a.rest("POST /memories", "ai:alice", **fields)["id"]

        a.rest("POST /interests", "ai:alice", text="release notes", tags=["a"], threshold=0.9)
        a.rest("POST /interests", "ai:twin", text="database migrations", namespace="team/**")
        a.rest("POST /interests", "ai:twin", text="anything else", namespace="!team/**")
        store("matched", "The database migrations failed.")
        wait_for("the pointer", lambda: a.rest("GET /inbox", "ai:twin", peek=True)["count"])
        fields = {"title": "T", "tags": ["a", "b"], "tier": "long", "priority": 9, "source": "s"}
        store("full", TEXT, confidence=0.5, metadata={"k": [1]}, ttl_secs=86_400, **fields)
        store("expired", "Deploys were on Sundays.", ttl_secs=0.001)
        store("oddly named", "Deploys in an odd place.", namespace="!team/[ops]")
        store("deleted", "Deploys are secret.")
        a.rest(f"DELETE /memories/{memories['deleted']}", "ai:bob")
        store("edited", "Deploys are on Fridays.")
        a.rest(f"PUT /memories/{memories['edited']}", "ai:bob", content="Deploys are on Mondays.")

    def _tasks(self):
        a, self.tasks = self.a, {}
        a.register("ai:platform", "ai:helper")
        for name in ("completed", "canceled", "open"):
            message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": name}]}
            route, at_once = (
                "POST /a2a/v1/agents/ai:helper/message:send",
                {"returnImmediately": True},
            )
            answer = a.rest(route, "ai:platform", message=message, configuration=at_once)
            self.tasks[name] = f"/a2a/v1/agents/ai:helper/tasks/{answer['task']['id']}"
        self.complete(a, "completed")
        a.rest(f"POST {self.tasks['canceled']}:cancel", "ai:platform")
        push = {"url": f"{self.b.url}/hook", "token": "secret"}
        a.rest(f"POST {self.tasks['open']}/pushNotificationConfigs", "ai:platform", **push)

    def complete(self, host, name):
        inbox = host.rest("GET /inbox", "ai:helper", peek=True)["messages"]
        [mail] = [each for each in inbox if each["payload"] == name]
        host.send("ai:helper", None, "Finished.", reply_to=mail["id"])

        def is_completed():
            task = host.rest(f"GET {self.tasks[name]}", "ai:platform")
            return task["status"]["state"] == "TASK_STATE_COMPLETED"

        wait_for("the task to be completed", is_completed)

    def _agents(self):
        a = self.a
        a.rest("POST /agents", agent_id="ai:limited", agent_type="ci", namespaces=[EXCLUDING])
        a.register("ai:gone")
        a.cli("agents", "revoke-key", "--agent-id", "ai:gone")
        a.cli("identity", "succeed", "--agent-id", "ai:bob")
        self.key, self.revoked_key = (
            a.cli("agents", "token", "--agent-id", "ai:bob") for _ in "12"
        )
        a.cli("agents", "token", "--revoke", self.revoked_key["id"])
        self.bundle = self.folder / "bob.bundle"
        a.cli("identity", "delegate", "--agent-id", "ai:bob", "--out", self.bundle)
        a.cli("pause", "ai:worker")
        a.cli("pause", "--host")

    def look(self, host):
        """All that the node shows of it. Looking changes nothing."""
        status, agents = host.cli("status"), host.rest("GET /agents")["agents"]
        status["version of the node"] = status.pop("version")
        seen = {
            "status": status | {"peers": None, "alerts": None, "unreplicated": None},
            "agents": [agent | {"state": None} for agent in agents],
            "peers": host.cli("peer", "list"),
            "held": host.cli("peer", "held"),
            "keys": host.cli("agents", "token", "--list"),
            "threads": host.cli("threads", "--agent-id", "ai:bob"),
            "namespaces": host.rest("GET /namespaces"),
            "memories": host.rest("GET /memories"),
            "odd namespace": host.rest("GET /memories", namespace="!team/[ops]"),
            "limited memories": host.rest("GET /memories", "ai:limited"),
            "search": sorted(m["id"] for m in host.rest("GET /search", q="deploys")["results"]),
            "pushes": host.rest(f"GET {self.tasks['open']}/pushNotificationConfigs", "ai:platform"),
        }
        for agent in ("ai:alice", "ai:bob", "ai:twin", "ai:worker", "ai:helper", "ai:platform"):
            seen[f"all of {agent}"] = host.rest("GET /inbox", agent, all=True, peek=True)
            seen[f"unread of {agent}"] = host.rest("GET /inbox", agent, peek=True)
            seen[f"interests of {agent}"] = host.rest("GET /interests", agent)
        for name, id_ in self.memories.items():
            seen[f"{name} memory"] = host.memory(id_) or "gone"
        for name in ("edited", "conflict"):
            seen[f"{name} history"] = host.rest(f"GET /memories/{self.memories[name]}/history")
        for name, path in self.tasks.items():
            seen[f"{name} task"] = host.rest(f"GET {path}", "ai:platform")
        for name in ("erased", "expired", "shown", "unread", "failed"):
            trace = host.cli("trace", self.mail[name]["id"])
            facts = ("shown", "acked", "ack_status", "expired", "erased_on", "recipient_state")
            seen[f"{name} trace"] = {fact: trace[fact] for fact in facts}
        return seen


def differences(before, after, ignored, path=""):
    """Where `after` lacks or contradicts something that `before` says."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before.keys() - ignored:
            yield from differences(before[key], after.get(key, "(gone)"), ignored, f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, ignored, f"{path}[{index}]")
    elif before != after:
        yield f"{path}: {before!r:.300} is now {after!r:.300}"


@pytest.fixture(scope="module")
def history(shared_fleet, old):
    return History(shared_fleet, old)


@pytest.fixture
def host(history, fleet, new):
    """The host `a` with this version, and a home that does not exist yet."""
    host = Host("a", new, fleet.path / "a", history.a.url.removeprefix("http://"))
    host.operator_key = history.a.operator_key
    fleet.hosts.append(host)
    return host


@pytest.fixture
def resume(history, host, fleet, old):
    """Starts the host and lets it hear from `b`. The mail of an agent of both waits for that."""

    def resume():
        peer = Host("b", old, fleet.path / "b", history.b.url.removeprefix("http://"))
        fleet.hosts.append(peer)
        shutil.copytree(history.b.home, peer.home)
        start(host, peer)
        host.wait_until_level(peer)
        wait_for("the catch-up", lambda: host.rest("GET /inbox", "ai:twin", peek=True)["count"])
        peer.stop()

    return resume


def assert_whole(history, host, *, ignoring=()):
    found = list(differences(history.seen, history.look(host), {*NOT_STORED, *ignoring}))
    assert not found, "\n".join(found)
    assert host.cli("verify")["ok"]


def test_the_history_has_what_it_is_meant_to(history):
    seen = history.seen
    inbox = seen["all of ai:bob"]["messages"]
    assert {each["ack_status"] for each in inbox} == {None, "read", "deferred", "replied"}
    assert seen["expired trace"]["expired"] and seen["erased trace"]["erased_on"]
    assert seen["shown trace"]["shown"] and not seen["unread trace"]["shown"]
    assert (seen["deleted memory"], seen["expired memory"]) == ("gone", "gone")
    assert len(seen["search"]) == 2 and (history.a.home / "index").is_dir()
    assert (seen["status"]["host_paused"], seen["status"]["paused_agents"]) == (True, ["ai:worker"])
    assert [each["role"] for each in seen["peers"]["former"]] == ["revoked"]
    assert seen["held"]["count"] == 2 and seen["pushes"]["configs"]


def test_its_home_opens_whole_and_goes_on_working(history, host, resume, fleet, new):
    shutil.copytree(history.a.home, host.home)
    settings = (host.home / "config.toml").read_bytes()
    resume()
    assert_whole(history, host)
    assert (host.home / "config.toml").read_bytes() == settings
    assert host.http.get("/api/v1/health", headers={"Host": "node.example"}).is_success

    # Cursors, dedupe keys, API keys and bundles mean what they meant.
    page = host.rest("GET /inbox", "ai:bob", after=history.cursor, peek=True)
    assert [message["payload"] for message in page["messages"]] == [TEXT]
    assert host.send("ai:alice", "ai:bob", "read", dedupe_key="read")["duplicate"]
    again = {"namespace": "team/ops", "dedupe_key": "deleted", "content": "Deploys are secret."}
    assert host.request("POST", "/api/v1/memories", "ai:alice", json=again).status_code == 409
    for key, status in ((history.key, 200), (history.revoked_key, 401)):
        answer = host.http.get("/api/v1/inbox?peek=true", headers={"X-API-Key": key["token"]})
        assert answer.status_code == status
    with listening(host, "--bundle", history.bundle) as next_line:
        assert next_line()["reason"] == "welcome"

    # A scope that reads as an exclusion is pointed out.
    warnings = host.cli("peer", "list")["warnings"]
    assert any("scoped" in each and "allow-list" in each for each in warnings)

    # What was under way can be finished.
    history.complete(host, "open")
    host.cli("peer", "allow", "scoped", "--senders", "*")
    assert host.received("ai:bob", history.held)["payload"] == "Out of scope."
    host.rest(f"PUT /memories/{history.memories['conflict']}", "ai:bob")
    assert host.memory(history.memories["conflict"])["conflicts"] == []
    host.rest("POST /memories", "ai:bob", namespace="team/x", content="Database migrations ran.")
    wait_for("a second pointer", lambda: host.rest("GET /inbox", "ai:twin")["count"] == 2)

    # Its open invite admits one more host, with the scope that it had.
    assert fleet.add("late", new).cli("join", history.invite["token"])["read"] == (
        EXCLUDING.split(",")
    )
    fleet.add("too-late", new).cli("join", history.invite["token"], status=1)


@contextmanager
def listening(host, *flags):
    command = host.command("--json", "wake-listen", *flags)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield lambda: json.loads(process.stdout.readline())
        finally:
            process.terminate()
            process.wait(PATIENCE_S)


def test_its_backup_is_restored_whole(history, host, resume):
    host.cli("restore", history.backup)
    resume()
    assert_whole(history, host, ignoring={"next_cursor"})


def in_any_order(seen):
    """A rebuild takes mail in the order of the logs, and not in that of its arrival."""
    return {
        name: part | {"messages": sorted(part["messages"], key=itemgetter("id", "payload"))}
        if " of " in name and "messages" in part
        else part
        for name, part in seen.items()
    }


def test_its_logs_give_the_same_views_when_they_are_rebuilt(history, host, resume):
    shutil.copytree(history.a.home, host.home)
    host.cli("rebuild")
    resume()
    before, after = map(in_any_order, (history.seen, history.look(host)))
    assert list(differences(before, after, {*NOT_STORED, "next_cursor", "threads"})) == []


def test_a_backup_taken_before_the_restart_is_the_way_back(history, host, fleet, old, new):
    """The new command must leave the store of a running old node as it is."""
    shutil.copytree(history.a.home, host.home)
    host.installation = old
    start(host)
    host.cli("backup", fleet.path / "backup", using=new)
    host.stop()
    shutil.rmtree(host.home)
    host.cli("restore", fleet.path / "backup")
    start(host)
    assert_whole(history, host, ignoring={"next_cursor"})


def test_doctor_reads_its_stopped_home_and_changes_nothing(history, host):
    def files():
        paths = filter(Path.is_file, host.home.rglob("*"))
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    shutil.copytree(history.a.home, host.home)
    before = files()
    levels = {each["check"]: each["level"] for each in host.cli("doctor", status=1)["findings"]}
    assert {levels[check] for check in ("store", "agents", "held", "admins")} <= {"ok", "warn"}
    assert files() == before
