"""Mail that was acked elsewhere wakes nobody, however a catch-up goes, and the rest is not lost."""

import pytest

from meshnode.features.mail import catch_up
from meshnode.features.mail.backlog import Backlog
from meshnode.features.mail.tables import catch_up as kept_mail
from meshnode.features.mail.tables.inboxes import MailChanges
from meshnode.model import limits
from meshnode.record.sqlite.database import renew_epoch, trust_epoch
from meshnode.trust.scope import EVERYTHING
from meshnode.wire.v1.link_pb2 import Cursor, Frame, Heads
from tests.sim.disk import Disk
from tests.sim.mesh import Mesh
from tests.sim.node import Node

STALL_S, ABSENCE_S = 20.0, 200.0


@pytest.fixture
def mesh(monkeypatch):
    """Bob has lived on c. Mail comes from a, and b is to be his next host."""
    monkeypatch.setattr(catch_up, "STALL_S", STALL_S)
    monkeypatch.setattr(catch_up, "ABSENCE_S", ABSENCE_S)
    monkeypatch.setattr(catch_up, "ALERT_S", 10.0)
    monkeypatch.setattr(kept_mail, "RELEASE_ROWS", 1)
    mesh = Mesh("abc", tracing=False)
    mesh["c"].register("bob")
    mesh.run()
    yield mesh
    mesh.stop()


def send(mesh):
    """Returns the id of the message that will be acked. Two others will stay unread."""
    done, *_ = [mesh["a"].send("alice", "bob", text).wait() for text in ("done", "x", "y")]
    return done.id


def ack_late(mesh, node, id_):
    """Writes the ack behind large messages, so that a peer gets it well after the mail."""
    for number in range(3):
        node.send("bob", "alice", "." * limits.PAYLOAD_BYTES, key=f"filler {number}").wait()
    node.ack("bob", id_).wait()
    mesh.run(40)


def kept(node):
    return node.disk.rows("SELECT count(*) FROM messages WHERE stage >= 4")[0][0]


def move_halfway(mesh):
    """Moves bob to b, and runs until b has the mail from a but not yet the ack."""
    a, b, c = mesh
    mesh.isolate(b)
    b.register("bob").wait()
    ack_late(mesh, c, send(mesh))
    c.crash()
    mesh.paths[a, b].delay_s = 0.1
    mesh.join(a, b)
    mesh.until(lambda: len(b.inbox("bob")) == 3)
    assert not any(shown.status for shown in b.inbox("bob"))
    return a, b


def assert_only_unread_mail_comes(mesh, node):
    mesh.until(lambda: not node.process.catch_up.is_under_way, 50 * STALL_S)
    assert node.unread("bob") == ["x", "y"]
    assert node.wakes == [shown.id for shown in node.inbox("bob", unread_only=True)]


def test_a_catch_up_that_makes_progress_may_take_any_time(mesh):
    a, b = move_halfway(mesh)
    mesh.paths[a, b].delay_s, began = 1.5, mesh.world.now
    assert_only_unread_mail_comes(mesh, b)
    assert mesh.world.now - began > STALL_S


@pytest.mark.parametrize("fault", ["link", "restart", "rebuild", "full disk"])
def test_a_catch_up_outlasts_a_fault(mesh, fault):
    a, b = move_halfway(mesh)
    if fault == "full disk":
        b.disk.full = True
    else:
        mesh.part(a, b)
    if fault in ("restart", "rebuild"):
        b.crash()
        if fault == "rebuild":
            b.rebuild()
        b.start()
    mesh.run(1.5 * STALL_S)
    assert (b.unread("bob"), b.wakes) == ([], [])
    mesh.heal()
    assert_only_unread_mail_comes(mesh, b)


def test_a_peer_that_is_gone_hides_mail_for_a_time_that_restarts_do_not_renew(mesh):
    a, b = move_halfway(mesh)
    a.crash()
    mesh.run(0.9 * ABSENCE_S)
    assert "meshnode peer remove a" in b.process.catch_up.alert()
    b.restart()
    assert mesh.until(lambda: len(b.wakes) == 3, ABSENCE_S) < 0.2 * ABSENCE_S


def test_what_other_peers_bring_does_not_renew_that_time(mesh):
    a, b = move_halfway(mesh)
    a.crash()
    d = mesh.nodes["d"] = Node(mesh, "d")
    d.start()
    d.allow(b, EVERYTHING)
    b.allow(d, EVERYTHING)
    for night in range(6):
        mesh.part(b, d)
        d.send("dora", "bob", f"night {night}", w=1)
        mesh.run(ABSENCE_S / 5)
        mesh.join(b, d)
        mesh.run(2)
    assert "night 0" in b.unread("bob")


def test_a_full_disk_keeps_mail_back_with_an_alert(mesh):
    _, b = move_halfway(mesh)
    b.disk.full = True
    mesh.run(2 * STALL_S)
    assert "keeps back 3 messages" in b.process.catch_up.alert()


def test_removing_that_peer_ends_the_wait(mesh):
    a, b = move_halfway(mesh)
    a.crash()
    b.allow(a, None)
    assert mesh.until(lambda: len(b.wakes) == 3) < 1


def test_a_false_claim_is_not_fed_by_live_mail(mesh):
    a, b, c = mesh
    b.register("bob")
    mesh.part(a, b)
    mesh.run()
    claim = Cursor(log=a.process.replica.writer.log, after=10**6)
    mesh.inject(c, b, Frame(heads=Heads(awaited=[claim])))
    for number in range(int(STALL_S) + 2):
        a.send("alice", "bob", str(number))
        mesh.run(1)
        assert number > STALL_S - 3 or not b.wakes
    assert len(b.wakes) == STALL_S + 2
    receipt = a.send("alice", "bob", "afterwards")
    assert mesh.until(lambda: receipt.id in b.wakes) < 0.1


def test_a_relay_that_catches_up_says_so():
    mesh = Mesh(tracing=False)
    a, b, c, relay = mesh
    b.register("bob")
    mesh.run()
    mesh.part(b, a, c)
    mesh.part(relay, a, c)
    ack_late(mesh, c, send(mesh))
    mesh.run(100)  # until the relay has no word of b's former links
    mesh.paths[a, relay].delay_s = 1
    mesh.join(a, relay)
    mesh.until(lambda: b.inbox("bob"))
    assert_only_unread_mail_comes(mesh, b)
    mesh.stop()


@pytest.mark.parametrize("return_by", ["link", "start"])
def test_mail_that_was_unread_before_an_absence_waits_for_the_other_hosts_acks(mesh, return_by):
    a, b, c = mesh
    b.register("bob")
    done = send(mesh)
    mesh.run()
    mesh.isolate(b)
    ack_late(mesh, c, done)
    b.wakes.clear()
    if return_by == "start":
        b.restart()
        mesh.run(5)
        assert b.unread("bob") == []
    mesh.paths[a, b].delay_s = 0.1
    mesh.join(a, b)
    mesh.until(lambda: kept(b) == 3)
    assert_only_unread_mail_comes(mesh, b)


def test_an_agent_with_one_host_keeps_its_unread_mail_through_a_catch_up(mesh):
    a, _, c = mesh
    send(mesh)
    mesh.run()
    mesh.isolate(c)
    a.send("alice", "bob", "new")
    c.restart()
    mesh.heal()
    mesh.until(lambda: len(c.unread("bob")) != 3)
    assert c.unread("bob") == ["done", "x", "y", "new"]


@pytest.mark.parametrize("store", ["restored", "emptied"])
def test_a_node_waits_for_its_own_lost_acks(mesh, store):
    a, _, c = mesh
    done = send(mesh)
    mesh.run()
    backup = c.disk.copy()
    trust_epoch(backup.db, replace=False)
    renew_epoch(backup.db)
    ack_late(mesh, c, done)
    mesh.isolate(c)
    c.wakes.clear()
    c.restart(backup if store == "restored" else Disk(c.disk.local))
    mesh.run(STALL_S / 2)
    assert c.unread("bob") == []
    mesh.paths[a, c].delay_s = 0.1
    mesh.join(a, c)
    mesh.until(lambda: c.wakes)
    assert_only_unread_mail_comes(mesh, c)


def test_mail_that_expires_while_it_is_kept_back_never_arrives(mesh):
    a, b, _ = mesh
    mesh.isolate(b)
    b.register("bob").wait()
    a.send("alice", "bob", "brief", ttl_s=50)
    ack_late(mesh, mesh["c"], send(mesh))
    mesh.paths[a, b].delay_s = 0.1
    mesh.join(a, b)
    mesh.until(lambda: kept(b) == 4)
    mesh.part(a, b)
    mesh.run(15)
    mesh.heal()
    assert_only_unread_mail_comes(mesh, b)


def test_mail_that_is_damaged_while_it_is_kept_back_is_repaired_and_wakes(mesh):
    _, b = move_halfway(mesh)
    last = "SELECT max(entry) FROM messages WHERE stage >= 4"
    b.disk.db.execute(f"UPDATE entries SET body = zeroblob(length(body)) WHERE key = ({last})")
    b.disk.db.commit()
    mesh.until(lambda: len(b.wakes) == 2, 50 * STALL_S)
    assert_only_unread_mail_comes(mesh, b)


def test_large_mail_is_released_in_steps_of_a_bounded_size(mesh, monkeypatch):
    monkeypatch.setattr(kept_mail, "RELEASE_ROWS", 100)
    monkeypatch.setattr(kept_mail, "RELEASE_BYTES", 25_000)
    a, b, _ = mesh
    b.register("carol").wait()
    mesh.run()
    mesh.isolate(b)
    for number in range(7):
        a.send("alice", "carol", "." * 10_000, key=str(number)).wait()
    steps = []
    b.process.store.subscribe(MailChanges, lambda changes: steps.append(len(changes.arrivals)))
    mesh.heal()
    mesh.until(lambda: len(b.wakes) == 7, 50 * STALL_S)
    assert list(filter(None, steps)) == [3, 3, 1]


def test_mail_that_one_commit_keeps_back_and_releases_wakes_nobody_again(mesh, monkeypatch):
    monkeypatch.setattr(kept_mail, "RELEASE_ROWS", 100)
    a, _, c = mesh
    sent = a.send("alice", "bob", "x").wait()
    mesh.run()

    def keep_and_release(ledger):
        inboxes = ledger.tables(kept_mail.Inboxes)
        inboxes.note_backlog(Backlog())
        inboxes.keep("bob")
        return inboxes.release()

    results = []
    c.process.store.submit(keep_and_release, results.append)
    mesh.run()
    assert (results, c.wakes, c.unread("bob")) == ([True], [sent.id], ["x"])
