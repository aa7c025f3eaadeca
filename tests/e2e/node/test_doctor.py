"""Each finding is provoked for real, and its remedy is pasted into a shell."""

import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from meshnode.lab.mesh import LabNode, wait_for
from meshnode.model.errors import NotFoundError
from meshnode.model.home import Home
from meshnode.node.background import stop as stop_home
from meshnode.node.doctor import home_checks, peer_checks
from meshnode.node.doctor import run as examination
from tests.e2e.fleet.steps import (
    admit,
    peers,
    send,
    wait_for_alert,
    wait_for_links,
    wait_for_problem,
)
from tests.e2e.rig import arrived, ask, cli, run, stop
from tests.e2e.storage.steps import alter
from tests.faults.disks import can_mount, tmpfs
from tests.needs import need

pytestmark = pytest.mark.processes

NEEDS_THE_NODE = {"peers", "quorum", "clock", "alerts", "send", "wake", "replication"}


class Report:
    def __init__(self, findings):
        self.findings = findings
        assert list(dict.fromkeys(f["check"] for f in findings)) == list(examination.CHECKS)
        for finding in findings:
            assert bool(finding["remedy"]) == (finding["level"] != "ok"), finding

    def __repr__(self):
        return "\n".join(map(str, self.findings))

    def checks(self, *levels):
        return {each["check"] for each in self.findings if each["level"] in levels}

    @property
    def troubles(self):
        return self.checks("warn", "fail")

    def find(self, check, level, words=""):
        found = [
            each
            for each in self.findings
            if (each["check"], each["level"]) == (check, level) and words in each["detail"]
        ]
        assert len(found) == 1, self
        return found[0]


def doctor(node):
    """In this process, which is quicker than the command."""
    return Report(
        [
            {"check": check, "level": v.level, "detail": v.detail, "remedy": v.remedy}
            for check, v in examination.run_checks(node.home)
        ]
    )


def doctor_command(*words):
    ran = run([sys.executable, "-m", "meshnode", *words, "doctor", "--json"], status=None)
    report = Report(ran.json["findings"])
    assert (ran.status, ran.json["ok"]) == ((1, False) if report.checks("fail") else (0, True))
    return report


def paste(finding, *, on=None, status=0, cwd=".", **variables):
    """`on` is another host, where the node is in the default home."""
    _, *commands = finding["remedy"].split("\n")
    assert commands
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    if on:
        assert f"n {on.name}" in finding["remedy"]
        env["MESHNODE_HOME"] = str(on.home.path)
    script = "\n".join(commands)
    return run(["sh", "-ec", f'cd "$0"\n{script}', str(cwd)], env=env, status=status)


def flip(path, text):
    data = path.read_bytes()
    assert text in data
    path.write_bytes(data.replace(text, text.swapcase()))


@pytest.fixture
def rig(rig):
    """A remedy can start a node that the rig does not know of."""
    yield rig
    for node in rig.nodes:
        node.kill()
        stop_home(node.home)


@pytest.fixture
def solo(rig):
    """Not started. Its path needs quoting."""
    config = rig.add("model").config
    rig.nodes.append(LabNode(Home(rig.path / "it's a $HOME"), replace(config, name="solo")))
    return rig.nodes[-1]


def test_a_sound_mesh_passes_and_the_probe_disturbs_nobody(rig, listen):
    a, b = rig.enrolled("ab")
    alice, bob = a.agent("alice"), b.agent("bob")
    listener = listen(a, alice, namespaces=["**"])
    first = doctor_command("--home", str(a.home.path))
    assert first.checks("ok") == set(examination.CHECKS), first
    sent = first.find("send", "ok", "on 2 of the 2")["detail"].split()[1]
    first.find("wake", "ok", "woke its listener")
    trace = ask(b, "trace", sent)
    assert (trace["state"], trace["stored_on"]) == ("acked", ["a", "b"])

    with ThreadPoolExecutor() as pool:
        for report in pool.map(doctor, [a, a, b, b]):
            assert report.checks("ok") == set(examination.CHECKS), report
    rig.converge()
    probes = {f"doctor:{node.status()['fingerprint'][:8]}": node for node in (a, b)}
    assert {agent.agent_id for agent in alice.agents()} == {"alice", "bob"}
    with pytest.raises(NotFoundError, match="agents list"):  # and not "Did you mean"
        alice.notify(f"{next(iter(probes))}x", "a slip")
    for (agent, node), runs in zip(probes.items(), (3, 2), strict=True):
        inbox = ask(node, "inbox", "--all", "--agent-id", agent)
        assert (inbox["count"], inbox["unread_count"]) == (runs, 0)
    assert not alice.inbox(include_acked=True).count + bob.inbox(include_acked=True).count
    receipt = bob.notify("alice", "the first that she hears of")
    while (wake := listener.wait(60)).reason == "welcome":
        pass
    assert wake.inbox_row_id == receipt.id


def test_a_missing_home_is_a_finding_and_is_not_made(tmp_path):
    home = tmp_path / "no home"
    report = doctor_command("--home", str(home))
    assert report.checks("skipped") == set(examination.CHECKS) - {"home"}
    text = run([sys.executable, "-m", "meshnode", "doctor", "--home", str(home)], status=1).out
    assert text.startswith("FAIL     home ") and "1 failure, 0 warnings, 16 skipped." in text
    assert not home.exists()
    paste(report.find("home", "fail"))
    assert doctor_command("--home", str(home)).troubles == {"node"}
    doctor_command("--home", str(home / "node.key")).find("home", "fail", "is not a folder")


def test_a_stopped_node_and_a_suspended_one(solo):
    report = doctor(solo)
    assert report.troubles == {"node"} and not solo.home.store.exists()
    paste(report.find("node", "fail", "not running"))
    os.kill(pid := solo.status()["pid"], signal.SIGSTOP)
    try:
        report = doctor(solo)
        assert report.troubles == {"node"} and report.checks("skipped") >= NEEDS_THE_NODE
        paste(report.find("node", "fail", "suspended"))
        assert not doctor(solo).troubles
    finally:
        os.kill(pid, signal.SIGCONT)
    stop_home(solo.home)
    assert doctor(solo).checks("skipped") == NEEDS_THE_NODE


def files_of(node):
    paths = (path for path in node.home.path.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def test_nothing_changes_in_a_home_whose_node_was_stopped_or_killed(rig):
    a, b = rig.running("ab")
    [laptop] = rig.running(["a-laptop"], listen=None)
    admit(a, laptop)
    admit(a, b)
    cli(a, "peer", "allow", "b", "--senders", "bob", "--local")
    send(b.agent("eve"), "alice", "held")
    a.agent("alice")
    a.home.agent_key("alice").unlink()
    wait_for("the entries to be held", lambda: a.status()["held"] == 2)
    running = doctor(a)
    assert running.find("admins", "warn")["remedy"].endswith("peer invite --admin")
    stop(a)
    laptop.kill()
    for node in (laptop, a):
        before = files_of(node)
        stopped = doctor(node)
        assert files_of(node) == before
        stopped.find("store", "ok")
    for check in ("agents", "held", "admins"):
        assert stopped.find(check, "warn") == running.find(check, "warn")


def test_an_old_sqlite_and_a_network_file_system(solo, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 33, 0))
    monkeypatch.setattr(home_checks, "network_type", lambda home: "nfs4")
    report = doctor(solo)
    report.find("store", "fail", "needs 3.34 or later")
    report.find("disk", "warn", "network file system (nfs4)")


def test_several_broken_files_are_all_found_and_none_is_touched(solo, tmp_path):
    need(shutil.which("unzip"), "unzip")
    home = solo.home
    solo.start()
    ask(solo, "peer", "invite")
    cli(solo, "backup", str(tmp_path / "BACKUP"))
    stop(solo)
    home.config.write_text("qourum = 2\n" + home.config.read_text())
    home.node_key.write_text("not a key")
    home.trust.write_text("{")
    home.store.write_bytes(b"not a store" * 1000)
    home.path.chmod(0o755)
    home.node_key.chmod(0o644)
    before = {path: path.read_bytes() for path in home.path.iterdir() if path.is_file()}

    report = doctor_command("--home", str(home.path))
    assert report.checks("fail") == {"permissions", "config", "keys", "store", "node"}
    assert report.checks("ok") == {"home", "disk"}
    assert {path: path.read_bytes() for path in before} == before
    paste(report.find("permissions", "fail", "the home (0755), node.key (0644)"))
    paste(report.find("config", "fail", "Did you mean quorum?"), EDITOR="sed -i.bak 1d")
    paste(report.find("keys", "fail", "node.key"), cwd=tmp_path)
    paste(report.find("keys", "fail", "trust.json"), cwd=tmp_path)
    paste(report.find("store", "fail", "damaged"))
    assert not doctor(solo).troubles
    [kept] = home.path.glob("damaged-*/store.db")
    assert kept.read_bytes() == before[home.store]


@pytest.mark.parametrize("cure", ["restart", "backup", "invite"])
def test_a_lost_trust_file(rig, tmp_path, cure):
    need(shutil.which("unzip"), "unzip")
    a, b = rig.running("ab")
    doctor(b).find("keys", "ok")
    admit(a, b)
    bob = b.agent("bob")
    rig.converge()
    a.agent("alice").notify("bob", "from before")
    rig.converge()
    cli(b, "backup", str(tmp_path / "BACKUP"))
    stop(b)
    b.home.trust.unlink()
    report = doctor(b)
    report.find("admins", "warn", "a is the only admin")
    missing = report.find("keys", "warn", "trust.json is missing")
    if cure == "restart":
        paste(missing)
    else:
        alter(b.home.store, "DELETE FROM meta WHERE name GLOB 'trust*'")  # as in release 1
        lost = doctor(b).find("keys", "fail", "trust.json is missing")
        if cure == "backup":
            paste(lost, cwd=tmp_path)
        else:
            admit(a, b)
            b.start()
    wait_for_links(b, "a")
    doctor(b).find("keys", "ok")
    wait_for("the old mail", lambda: bob.inbox().count == 1)


def test_files_of_another_user(solo):
    need(os.geteuid() == 0, "root")
    os.chown(solo.home.node_key, 54321, -1)
    paste(doctor(solo).find("permissions", "fail"))
    assert doctor(solo).troubles == {"node"}

    os.chown(solo.home.path, 54321, -1)
    _, command = doctor(solo).find("home", "fail")["remedy"].split("\n")
    as_owner = ["sudo", "-u", "#54321", "meshnode", "--home", str(solo.home.path), "doctor"]
    assert shlex.split(command) == as_owner


def test_root_adds_no_file_to_the_home_of_another_user(solo):
    need(os.geteuid() == 0, "root")
    solo.home.config.unlink()
    os.chown(solo.home.node_key, 54321, -1)
    assert "belongs to another user" in cli(solo, "init", status=1).err
    assert not solo.home.config.exists()


def test_no_hand_enrolled_or_narrow_peer_is_proposed_as_an_admin(rig):
    hub, by_hand, ci, full = rig.running(["hub", "by-hand", "ci", "full"])
    admit(hub, ci, "--senders", "ci:*")
    assert doctor(hub).find("admins", "warn")["remedy"].endswith("peer invite --admin")
    admit(hub, full)
    hub.enroll(by_hand)
    paste(doctor(hub).find("admins", "warn"))
    roles = {name: peer["role"] for name, peer in peers(hub).items()}
    assert roles == {"by-hand": "member", "ci": "member", "full": "admin"}


def test_settings_that_parse_but_keep_a_node_from_starting(solo):
    http = {"http_listen": solo.config.listen, "http_certificate": "absent.pem"}
    solo.home.config.write_text(replace(solo.config, **http).to_text())
    doctor(solo).find("config", "fail", "absent.pem, cannot be read")
    solo.home.config.unlink()
    paste(doctor(solo).find("config", "fail", "is missing"))
    doctor(solo).find("config", "ok")


def test_a_hub_that_is_off_or_gone_and_a_config_that_is_not_in_force(solo):
    solo.start()
    solo.home.config.write_text(replace(solo.config, hub_enabled=False).to_text())
    paste(doctor(solo).find("node", "warn", "not in force"))
    report = doctor_command("--home", str(solo.home.path))
    assert report.troubles == {"wake"} and not report.checks("fail")
    paste(report.find("wake", "warn"), EDITOR="sed -i.bak /^enabled/s/false/true/")
    assert not doctor(solo).troubles

    solo.home.hub_socket.unlink()
    report = doctor(solo)
    assert report.troubles == {"wake"}
    paste(report.find("wake", "fail", "socket is gone"))
    assert not doctor(solo).troubles


def test_a_pause_and_a_lost_agent_key(solo):
    solo.start()
    solo.agent("alice")
    cli(solo, "pause", "--host")
    solo.home.agent_key("alice").write_text("?")
    report = doctor(solo)
    assert report.troubles == {"alerts", "agents"}
    paste(report.find("alerts", "warn", "paused"))
    paste(report.find("agents", "warn", "alice"))
    assert not doctor(solo).troubles


def test_one_agent_on_two_hosts_and_one_key_in_two_processes(rig):
    a, b = rig.enrolled("ab")
    a.agent("alice")
    b.agent("alice")
    rig.converge()
    twice = doctor(a).find("alerts", "warn", "registered on a, b")
    paste(twice, MESHNODE_HOME=str(b.home.path))
    wait_for("the alert to end", lambda: not doctor(a).troubles | doctor(b).troubles)

    copy = rig.add("b")
    for name in ("node.key", "trust.json"):
        shutil.copy(b.home.path / name, copy.home.path)
    copy.start()
    wait_for_alert(a, "Two live processes")
    paste(doctor(a).find("alerts", "fail", "Two live"), MESHNODE_HOME=str(copy.home.path))
    assert copy.process.wait(60) == 0


def test_damaged_entries_and_views_and_a_store_too_large_to_read(rig, monkeypatch):
    a, b = rig.enrolled("ab")
    alice = a.agent("alice")
    alice.notify("alice", "a precious text")
    stop(a)
    flip(a.home.store, b"a precious text")
    a.start()
    paste(doctor(a).find("store", "fail", "Damage was found"), status=1)
    wait_for("a sound copy", lambda: not doctor(a).troubles)

    stop(a)
    alter(a.home.store, "UPDATE inboxes SET unread = 7")
    paste(doctor(a).find("store", "fail", "counts do not match"))
    wait_for_links(a, "b")
    assert not doctor(a).troubles

    monkeypatch.setattr(home_checks, "READ_S", 0.0)
    assert "all sound" in paste(doctor(a).find("store", "skipped", "not be read in full")).out
    stop(b)
    alter(b.home.store, "PRAGMA user_version = 99")
    assert "\n" not in doctor(b).find("store", "fail", "format 99")["remedy"]


def test_a_full_disk_here_and_at_the_peer(rig):
    need(can_mount(tmpfs), "to mount a tmpfs")
    with tmpfs(64) as disk:
        a, b = rig.add("a"), rig.add("b")
        a = rig.nodes[0] = LabNode(Home(disk.path / "a"), a.config)
        try:
            rig.start([a, b])
            rig.enroll_all()
            rig.converge()
            report = doctor(a)
            assert report.troubles == {"disk"} and report.find("disk", "warn", "Room is short")
            disk.fill()
            report = doctor(a)
            assert "100%" in paste(report.find("disk", "fail", "full")).out
            report.find("send", "fail", "the disk is full")
            report.find("wake", "skipped", "The hub admits")
            there = paste(doctor(b).find("send", "fail", "missed its quorum"), on=a, status=1)
            assert "The store cannot be written" in there.out
            disk.make_room()
            wait_for("the node to recover", lambda: not doctor(a).checks("fail"))
        finally:
            a.kill()


def test_an_unreachable_peer_a_missed_quorum_and_unreplicated_writes(rig):
    a, b, c = rig.enrolled("abc")
    stop(c)
    wait_for_problem(a, "c", "nothing listens there")
    assert doctor(a).troubles == {"peers"}

    rig.converge()
    stop(b)
    wait_for_problem(a, "b", "nothing listens there")
    send(a.agent("alice"), "bob", "hello")
    report = doctor(a)
    assert report.checks("fail") == {"quorum", "send"}
    report.find("replication", "warn", "Unreplicated: 2 entries")
    report.find("wake", "ok")
    report.find("clock", "skipped")
    there = paste(report.find("peers", "warn", "b is unreachable: 127.0.0.1"), on=b, status=1)
    assert "The node is not running." in there.out
    paste(doctor(b).find("node", "fail"))
    wait_for_links(a, "b")
    assert doctor(a).troubles == {"peers"}


def test_a_peer_that_is_behind(rig, monkeypatch):
    a, b, _ = rig.enrolled("abc")
    alice = a.agent("alice")
    monkeypatch.setattr(peer_checks, "BACKLOG", 2)
    b.process.send_signal(signal.SIGSTOP)
    for _ in range(3):
        alice.notify("alice", "hello")
    doctor(a).find("replication", "warn", "b is ")
    b.process.send_signal(signal.SIGCONT)
    rig.converge()
    assert not doctor(a).troubles


def test_one_way_enrolment_shows_on_both_sides(rig, tmp_path):
    a, b, c = rig.running("abc")
    a.enroll(b)
    c.enroll(b)
    wait_for_problem(a, "b", "has not enrolled")
    report = doctor(a)
    assert report.checks("fail") == {"peers", "quorum", "send"}
    paste(report.find("peers", "fail", "one way"), on=b)
    wait_for_links(a, "b")
    assert not doctor(a).troubles

    wait_for("c to be noticed", lambda: "peers" in doctor(b).troubles)
    (tmp_path / "peer.card").write_text(cli(c, "peer", "card").out)
    paste(doctor(b).find("peers", "warn", "not enrolled here"), cwd=tmp_path)
    wait_for("c to be no stranger", lambda: not doctor(b).troubles)


def test_a_relayed_peer_and_a_lone_admin(rig):
    [hub] = rig.running(["hub"])
    a, b = rig.running("ab", listen=None)
    [c] = rig.running("c", advertise=(rig.free_address(),))
    rig.join_all()
    wait_for(
        "relays", lambda: peers(a).get("b", {}).get("via") and peers(a).get("c", {}).get("via")
    )
    report = doctor(a)
    report.find("peers", "ok", "b is relayed by hub")
    report.find("peers", "warn", "c is only relayed, by hub")
    paste(report.find("admins", "warn", "hub is the only admin"), on=hub)
    doctor(hub).find("admins", "ok", "invite and revoke: hub, c.")
    cli(hub, "peer", "allow", "a", "--admin")
    doctor(hub).find("admins", "ok", "only revoke, as they do not listen: a.")

    for node in (b, c):
        cli(node, "peer", "remove", "hub")
    orphaned = doctor(b).find("admins", "warn", "no root")
    for node in (b, c):
        paste(orphaned, MESHNODE_HOME=str(node.home.path))
    assert c.status()["role"] == peers(b)["c"]["role"] == "root"


def test_a_revoked_node_sends_no_probe(rig):
    a, b = rig.joined("ab")
    cli(a, "peer", "revoke", "b")
    wait_for_problem(b, "a", "refused")
    report = doctor(b)
    report.find("peers", "fail", "one way")
    report.find("alerts", "fail", "This node was revoked")
    report.find("send", "skipped")
    assert "quorum 1" not in repr(report) + send(b.agent("bob"), "bob", "hello").reason


def test_a_clock_that_is_off(rig):
    need(shutil.which("faketime"), "faketime")
    library = subprocess.check_output(["faketime", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
    a, b = rig.add("a"), rig.add("b")
    b.wrapper = ["env", f"LD_PRELOAD={library.strip()}", "FAKETIME=+10m", "DONT_FAKE_MONOTONIC=1"]
    rig.start([a, b])
    rig.enroll_all()
    rig.converge()
    report = doctor(a)
    assert report.troubles == {"clock"}
    report.find("clock", "warn", "b is 10m ahead")
    stop(b)
    b.wrapper = []
    b.start()
    rig.converge()
    assert not doctor(a).troubles


def test_one_command_releases_all_that_is_held(rig):
    a, b = rig.running("ab")
    a.enroll(b)
    card = cli(a, "peer", "card").out
    cli(b, "peer", "enroll", card, "--senders=ai:*", "--namespaces=ai/**", "--mail-to=ai:*")
    rig.converge()
    bob, eve, ann = b.agent("bob"), a.agent("eve"), a.agent("ai:ann")
    receipt = send(eve, "bob", "hello")
    ann.memory.store(namespace="ops", title="A", content="b")
    rig.converge()
    doctor(a).find("held", "warn", "writes as eve is held by b")
    stop(b)
    held = doctor(b).find("held", "warn", "senders: eve; mail-to: bob; namespaces: ops")
    assert "read their inboxes" in held["remedy"]
    paste(held)
    b.start()
    assert arrived(bob, receipt).payload == "hello" and not b.status()["held"]

    rig.converge()
    a.agent("zed")
    paste(doctor(a).find("held", "warn", "as zed"), on=b)
    wait_for("zed to be released", lambda: not b.status()["held"])
    wait_for("a to hear of it", lambda: "held" not in doctor(a).troubles)


def test_the_probe_stays_within_the_scope_that_peers_allow(rig):
    hub, ci, lone, early = rig.running(["hub", "ci", "lone", "early"])
    doctor(early).find("send", "ok")
    admit(hub, ci, "--senders", "ci:*")
    admit(hub, lone, "--senders", "ai:alice")
    wait_for_links(lone, ["hub", "ci"])
    doctor(ci).find("send", "ok", "on 2 of the 2")
    report = doctor(lone)
    report.find("wake", "skipped")
    rig.nodes.remove(early)
    rig.converge()
    rig.nodes.append(early)
    assert [node.status()["held"] for node in (hub, ci, lone)] == [0, 0, 0]
    assert ask(hub, "agents", "list")["agents"] == []
    probe = f"ci:doctor:{ci.status()['fingerprint'][:8]}"
    assert ask(ci, "inbox", "--all", "--agent-id", probe)["count"] == 1
    paste(report.find("send", "skipped", "would hold"), on=hub)
    wait_for("the probe to be allowed", lambda: doctor(lone).checks("ok") >= {"send", "wake"})

    admit(hub, early, "--senders", "ai:bob")
    wait_for("the earlier probe to be held", lambda: hub.status()["held"] == 3)
    doctor(hub).find("held", "ok", "Held as intended: 3 entries")


def test_peers_that_may_not_read_the_mail_do_not_make_a_quorum(rig):
    a, b = rig.running("ab")
    a.enroll(b, senders="ci:*", namespaces="ci/**")
    b.enroll(a)
    rig.converge()
    report = doctor(a)
    assert report.checks("warn") == {"quorum", "send"} and not report.checks("fail")
    paste(report.find("quorum", "warn"))
    assert not doctor(a).troubles


def test_a_check_that_hangs_or_breaks_hides_no_other(solo, monkeypatch):
    solo.start()
    monkeypatch.setattr(examination, "CHECK_S", 3.0)
    solo.home.config.unlink()
    os.mkfifo(solo.home.config, 0o600)
    solo.home.trust.mkdir(0o700)
    report = doctor(solo)
    solo.home.config.write_text("")  # lets the reader go
    report.find("config", "fail", "did not end")
    report.find("keys", "fail", "Is a directory")
    report.find("send", "ok")
