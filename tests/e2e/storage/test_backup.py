"""Backups, and the ways back from a lost or outdated store."""

import json
import shutil
import sys
import zipfile

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import InvalidError, MeshnodeError
from meshnode.model.home import Home
from meshnode.node.homes import card_of
from meshnode.node.recovery import restore
from meshnode.runners.bindings import agent_at
from meshnode.wire.v1.api_pb2 import MakeInvite, Request
from tests.e2e.rig import arrived, ask, cli, payloads, refused, run, stop
from tests.e2e.storage.steps import alter, ids, lose_store, sending, whole_inbox

pytestmark = pytest.mark.processes

MANIFEST = "meshnode-backup.json"


@pytest.fixture(scope="module")
def backup(shared_rig, node):
    node.agent("keeper").close()
    return shared_rig.path / ask(node, "backup", str(shared_rig.path / "backup"))["path"]


def repacked(backup, path, changes):
    """Members are replaced, added or, for None, left out. The manifest counts them anew."""
    with zipfile.ZipFile(backup) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    members = {name: content for name, content in members.items() if content is not None}
    if MANIFEST not in changes:
        members[MANIFEST] = json.dumps({**json.loads(members[MANIFEST]), "files": len(members) - 1})
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def refusal_of(source):
    """And nothing is left of the attempt, in the home or beside it."""
    home = Home(source.with_name("home"))
    with pytest.raises(MeshnodeError) as refusal:
        restore(source, home)
    assert set(source.parent.rglob("*")) <= {source, home.path, home.lock}
    return str(refusal.value)


def has_all(agent, receipts):
    return wait_for("the mail to come back", lambda: ids(whole_inbox(agent)) == ids(receipts))


def test_a_backup_under_load_restores_and_catches_up(rig, new_agent, tmp_path):
    a, b = rig.enrolled(["a", "b"])
    alice, bob, file = new_agent(a), new_agent(b), str(tmp_path / "backup")
    with sending(bob, alice) as receipts:
        before = list(receipts)
        cursor = alice.inbox(limit=2).next_cursor
        cli(a, "backup", file)
    late = alice.notify(bob.agent_id, "after the backup", timeout_s=PATIENCE_S)
    a.kill()
    stop(b)
    shutil.rmtree(a.home.path)

    assert ask(a, "restore", file)["name"] == "a"
    modes = {path.stat().st_mode & 0o777 for path in (a.home.path, *a.home.path.rglob("*"))}
    assert modes == {0o600, 0o700}
    a.start()
    assert set(ids(before)) <= set(ids(whole_inbox(alice)))
    assert "nothing was acked" in refused(
        a, "ack", "--agent-id", alice.agent_id, "--through", cursor
    )
    alone = alice.notify(bob.agent_id, "before the peer is back", quorum=1)

    b.start()
    rig.converge()
    linked = alice.notify(bob.agent_id, "linked again", timeout_s=PATIENCE_S)
    assert linked.quorum_met
    assert has_all(alice, receipts) and has_all(bob, [late, alone, linked])
    assert alice.notify(bob.agent_id, "after the backup", dedupe_key=late.dedupe_key).duplicate
    assert not a.status()["alerts"] and not b.status()["alerts"]


@pytest.mark.parametrize("ending", [stop, lambda node: node.kill()], ids=["stopped", "killed"])
def test_a_backup_of_a_node_that_is_down_has_all_its_mail(rig, new_agent, tmp_path, ending):
    [node] = rig.running(["a"])
    bob, file = new_agent(node), str(tmp_path / "backup")
    bob.notify(bob.agent_id, "kept")
    node.call(Request(invite=MakeInvite()))
    ending(node)
    cli(node, "backup", file)
    shutil.rmtree(node.home.path)
    cli(node, "restore", file)
    assert "invites" not in json.loads(node.home.trust.read_text())
    node.start()
    assert payloads(bob.inbox()) == ["kept"]


def test_a_backup_is_private_and_replaces_nothing_unless_forced(node, tmp_path):
    precious, link = tmp_path / "precious", tmp_path / "link"
    precious.write_text("mine")
    link.symlink_to(tmp_path / "elsewhere")
    assert "--force" in refused(node, "backup", str(precious))
    assert "already exists" in refused(node, "backup", str(link))
    assert "inside the home" in refused(node, "backup", str(node.home.store), "--force")
    assert precious.read_text() == "mine"
    assert ask(node, "backup", str(precious), "--force")["bytes"] == precious.stat().st_size
    assert precious.stat().st_mode & 0o777 == 0o600 and zipfile.is_zipfile(precious)
    assert set(tmp_path.iterdir()) == {precious, link}


def test_a_restore_needs_an_empty_home(node, backup, tmp_path):
    assert "is not empty" in refused(node, "restore", str(backup))
    (tmp_path / "config.toml").write_text("mine")
    ran = run([sys.executable, "-m", "meshnode", "restore", backup, "--home", tmp_path], status=1)
    assert "is not empty" in ran.err and (tmp_path / "config.toml").read_text() == "mine"


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_backup_that_is_cut_off(backup, tmp_path, share):
    whole = backup.read_bytes()
    (tmp_path / "cut").write_bytes(whole[: int(share * len(whole))])
    assert "cut off" in refusal_of(tmp_path / "cut")


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({MANIFEST: None}, "not a meshnode backup"),
        ({MANIFEST: "[]"}, "not a meshnode backup"),
        ({MANIFEST: '{"format": 2}'}, "newer meshnode"),
        ({MANIFEST: '{"format": 1, "files": 99}'}, "damaged"),
        ({"node.key": None}, "damaged"),
        ({"node.key": "no key"}, "its node.key does not hold a key"),
        ({"store.db": "no store" * 100}, "its store.db cannot be used"),
        ({"../outside": "x"}, "not a meshnode backup"),
        ({"agents/../../../outside": "x"}, "not a meshnode backup"),
        ({"store.db-wal": "x"}, "not a meshnode backup"),
        ({"node.key\n": "x"}, "not a meshnode backup"),
    ],
)
def test_a_file_that_is_no_backup_of_this_version(backup, tmp_path, changes, advice):
    assert advice in refusal_of(repacked(backup, tmp_path / "odd", changes))


def test_a_backup_with_an_absolute_name(backup, tmp_path):
    odd = repacked(backup, tmp_path / "odd", {str(tmp_path / "outside"): "x"})
    assert "not a meshnode backup" in refusal_of(odd)


def test_a_backup_with_a_newer_store(backup, tmp_path):
    with zipfile.ZipFile(backup) as archive:
        store = tmp_path / archive.extract("store.db", tmp_path)
    alter(store, "PRAGMA user_version = 999")
    newer = repacked(backup, tmp_path / "newer", {"store.db": store.read_bytes()})
    store.unlink()
    assert "Upgrade meshnode" in refusal_of(newer)


def test_a_store_that_is_put_back_by_copying_ends_later_cursors(rig, new_agent, tmp_path):
    [node] = rig.running(["a"])
    bob = new_agent(node)
    stop(node)
    shutil.copy(node.home.store, tmp_path)
    node.start()
    bob.notify(bob.agent_id, "read, and then lost")
    cursor = bob.inbox().next_cursor
    stop(node)
    shutil.copy(tmp_path / "store.db", node.home.store)
    node.start()
    for text in ("takes its number", "comes after it"):
        with pytest.raises(InvalidError, match="nothing was acked"):
            bob.ack(through=cursor)
        bob.notify(bob.agent_id, text)
    page = bob.inbox(after=cursor)
    assert page.warning and payloads(page) == ["takes its number", "comes after it"]


@pytest.mark.parametrize("meeting", ["enrolled", "joined"])
def test_a_lost_store_comes_back_from_a_peer(rig, new_agent, meeting):
    a, b = getattr(rig, meeting)(["a", "b"])
    alice, bob = new_agent(a), new_agent(b)
    acked, unread = (alice.notify(bob.agent_id, text, timeout_s=PATIENCE_S) for text in "12")
    bob.ack(arrived(bob, acked))
    rig.converge()

    def is_back():
        rig.converge()
        wait_for("the node to catch up", lambda: not b.status()["to_catch_up"])
        return has_all(bob, [acked, unread]) and ids(bob.inbox(peek=True)) == [unread.id]

    lose_store(b)
    b.start()
    assert is_back()

    lose_store(b)
    b.home.trust.unlink()
    if meeting == "joined":
        cli(b, "join", a.call(Request(invite=MakeInvite()))["token"])
    else:
        cli(b, "peer", "enroll", card_of(a.home).to_text(), "--senders=*", "--namespaces=**")
    b.start()
    assert is_back()
    assert bob.notify(alice.agent_id, "back", timeout_s=PATIENCE_S).quorum_met


def test_a_restored_home_knows_its_bound_folders(node, tmp_path):
    cli(node, "install", "gemini", "--agent-id", "bound", "--project", str(tmp_path))
    cli(node, "backup", str(tmp_path / "backup"))
    home = Home(tmp_path / "home")
    restore(tmp_path / "backup", home)
    assert agent_at(home, tmp_path) == "bound"
