"""One tour of the command line, with each pairing of a command line and a node.

The tour of the release by itself says which JSON keys there are. Every other tour must print them.
"""

import json
import subprocess

import pytest

from tests.release.hosts import start, wait_for
from tests.release.releases import PATIENCE_S, run

ALICE, BOB = ("--agent-id", "ai:alice"), ("--agent-id", "ai:bob")
NOT_ON_THE_TOUR = {
    "bench": "it starts nodes of its own",
    "demo": "it starts nodes of its own",
    "gate run": "it starts nodes of its own",
    "gate host": "only `gate run` starts it",
    "supervise": "it passes on the lines of `run`",
    "peer discover": "it needs mDNS",
    "completion": "it prints no JSON",
    "hook": "test_installed.py runs it",
    "mcp": "test_installed.py runs it",
    "serve": "every node here runs it",
}


def types_in(value, path=""):
    """The type of each value in a JSON document, by its path. None where it is null."""
    found = {path: None if value is None else type(value).__name__.replace("float", "int")}
    if isinstance(value, dict):
        for key, each in value.items():
            found |= types_in(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            if isinstance(each, dict):
                found |= {k: v or found.get(k) for k, v in types_in(each, f"{path}[]").items()}
    return found


class Tour:
    def __init__(self, fleet, old, *, command_line, node):
        self._fleet, self._using = fleet, command_line
        self.host, self.peer = fleet.add("host", node), fleet.add("peer", old)
        self.types, self.commands = {}, set()
        start(self.host, self.peer)
        self.peers()
        self.agents()
        self.mail()
        self.memory()
        self.streams()
        self.installing()
        self.node()

    def cli(self, command, *words, on=None, step="", **options):
        host = on or self.host
        document = host.cli(*command.split(), *words, using=self._using, **options)
        return self._note(command, document, step)

    def lines(self, command, *words, count):
        """The first lines of a command that goes on."""
        words = self.host.command("--json", command, *words, using=self._using)
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            try:
                lines = [json.loads(process.stdout.readline()) for _ in range(count)]
            finally:
                process.terminate()
                process.wait(PATIENCE_S)
        return self._note(command, lines)

    def _note(self, command, document, step=""):
        self.commands.add(command)
        self.types |= types_in(document, f"{command}{step} ")
        return document

    def peers(self):
        host, peer = self.host, self.peer
        token = self.cli("peer invite", "--senders", "ci:*", "--ephemeral", "--uses", "2")["token"]
        peer.cli("join", token)
        peer.register("ai:stranger")
        wait_for("an entry to be held", lambda: host.cli("status")["held"])
        assert self.cli("peer held")["count"] == 1
        self.cli("peer allow", "peer", "--senders", "*")
        host.wait_until_level(peer)

        self.spare = self._fleet.add("spare", self._using)
        self.cli("peer enroll", self.cli("peer card", on=self.spare)["card"], *_EVERYTHING)
        self.cli("peer remove", "spare")
        assert self.cli("peer list")["former"]
        self.newcomer = self._fleet.add("newcomer", self._using)
        self.cli("join", token, on=self.newcomer)
        self.cli("peer revoke", "newcomer")

    def agents(self):
        self.cli("agents register", *ALICE, "--agent-type", "test", "--namespaces", "team/**")
        self.host.register("ai:bob", "ai:gone")
        self.cli("identity succeed", *BOB)
        self.cli("identity delegate", *BOB)
        self.cli("agents revoke-key", "--agent-id", "ai:gone")
        self.cli("agents state", *ALICE, "--set", "active", "--session", "s1")
        self.cli("agents list")
        key = self.cli("agents token", *BOB)
        self.cli("agents token", "--list", step=" --list")
        self.cli("agents token", "--revoke", key["id"], step=" --revoke")
        self.cli("pause", "ai:bob")
        self.cli("resume", "ai:bob")

    def mail(self):
        to_bob = (*ALICE, "--to", "ai:bob", "--payload", "-")
        sent = self.cli("notify", *to_bob, "--ttl", "1d", "--timeout", "30", stdin="Hello.")
        [message] = self.cli("inbox", *BOB, "--wait")["messages"]
        assert (message["id"], message["payload"]) == (sent["id"], "Hello.")
        assert self.cli("ack", *BOB, sent["id"])["count"] == 1
        assert self.cli("trace", sent["id"])["acked"]
        self.cli("notify", *ALICE, "--to", "nobody", "--payload", "x", step=" refused", status=1)

        question = (*to_bob, "--dedupe-key", "question")
        asked = self.cli(
            "ask", *question, "--timeout", "10ms", stdin="Ready?", step=" timeout", status=None
        )
        self.host.send("ai:bob", None, "Yes.", reply_to=asked["receipt"]["id"])
        assert self.cli("ask", *question, stdin="Ready?")["reply"]["payload"] == "Yes."
        self.cli("threads", *ALICE)

    def memory(self):
        interest = self.cli("interest add", *BOB, "deploys", "--namespace", "other/**")
        self.cli("interest list", *BOB)
        self.cli("interest remove", *BOB, interest["id"])
        fields = ("--namespace", "team/ops", "--tags", "a,b", "--ttl", "1d", "--timeout", "30")
        id_ = self.cli("memory store", *ALICE, "--content", "Never on Fridays.", *fields)["id"]
        self.cli("memory update", *ALICE, id_, "--title", "Deploys", "--timeout", "30")
        assert self.cli("memory get", id_)["memory"]["content"] == "Never on Fridays."
        self.cli("memory history", id_)
        self.cli("memory list")
        self.cli("memory namespaces")
        self.cli("memory search", "fridays")
        self.cli("memory recall", "fridays", "--budget-tokens", "500")
        line = json.dumps(self.cli("memory export"))
        imported = self.cli("memory import", *BOB, "-", stdin=f"{line}\nnot JSON\n", status=1)
        assert (imported["skipped"], imported["failed"]) == (1, 1)
        self.cli("memory delete", *ALICE, id_, "--timeout", "30")

    def streams(self):
        self.host.send("ai:alice", "ai:bob", "Work.")
        assert self.lines("wake-listen", *BOB, count=1)[0]["reason"] == "welcome"
        assert self.lines("watch", *BOB, count=1)[0]["payload"] == "Work."
        self.lines("run", *BOB, "--debounce", "0", "--", "true", count=3)

    def installing(self):
        project = ("--project", self._fleet.path)
        self.cli("install", "claude", *BOB, *project)
        self.cli("uninstall", "claude", *project)
        self.cli("service install", "--dry-run")
        self.cli("service uninstall", "--dry-run")

    def node(self):
        self.cli("init")
        assert self.cli("status")["version"] == self.host.installation.version
        self.cli("console", "--no-open", *BOB)
        self.cli("wake-hub", "--health", step=" --health")
        self.cli("wake-hub", "--posture", step=" --posture")
        self.cli("gate list")

    def store(self):
        """The commands that open the store's file, or start a node on it."""
        host, backup = self.host, self._fleet.path / "backup"
        self.cli("doctor", status=None)
        assert self.cli("verify")["ok"]
        self.cli("backup", backup)
        self.cli("down")
        assert host.process.wait(PATIENCE_S) == 0
        self.cli("rebuild")
        host.home.rename(host.home.with_name("lost"))
        self.cli("restore", backup)
        try:
            self.cli("up")
            assert host.cli("status", using=self._using)["version"] == self._using.version
            assert host.rest("GET /inbox", "ai:bob", all=True)["count"] == 3
        finally:
            run(host.command("down", using=self._using))
        return self


_EVERYTHING = ("--senders", "*", "--namespaces", "**")


@pytest.fixture(scope="module")
def before(shared_fleet, old):
    return Tour(shared_fleet, old, command_line=old, node=old).store()


def assert_same_keys(before, after):
    wanted = {
        path: kind
        for path, kind in before.types.items()
        if any(path.startswith(f"{command} ") for command in after.commands)
    }
    assert sorted(wanted.keys() - after.types.keys()) == []
    changed = {path: (kind, after.types[path]) for path, kind in wanted.items()}
    assert {path: kinds for path, kinds in changed.items() if len({*kinds} - {None}) > 1} == {}


def test_the_tour_leaves_out_no_command(old, before):
    offers = json.loads(old.script("commands.py"))["offers"]
    paths = {each.removeprefix("meshnode ") for each in offers[1:]}
    commands = {path for path in paths if " -" not in f" {path}" and " argument " not in path}
    groups = {command.rpartition(" ")[0] for command in commands}
    assert commands - groups - before.commands == NOT_ON_THE_TOUR.keys()


def test_this_version_prints_every_key_that_the_release_did(fleet, old, new, before):
    assert_same_keys(before, Tour(fleet, old, command_line=new, node=new).store())


def test_the_old_command_line_works_with_a_new_node(fleet, old, new, before):
    """It cannot open a newer store, so those commands are left out."""
    assert_same_keys(before, Tour(fleet, old, command_line=old, node=new))


def test_the_new_command_line_works_with_an_old_node_that_still_runs(fleet, old, new, before):
    assert_same_keys(before, Tour(fleet, old, command_line=new, node=old).store())
