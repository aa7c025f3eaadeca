"""An unexpected exception stops only its own part of a node, unless that part is the core."""

import asyncio
import errno
import os
import sqlite3
import subprocess
import sys
import threading
from dataclasses import replace

import httpx
import pytest

from meshnode.features.mail.expiry import MailExpiry
from meshnode.features.mail.kinds import InboxCache, MailChanges
from meshnode.features.mail.sender import MailSender
from meshnode.lab.mesh import PATIENCE_S, LabMesh
from meshnode.model import concurrency
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.node import node as wiring
from meshnode.record.kinds import Transaction
from meshnode.record.ledger import Ledger
from meshnode.record.log_reads import LogReads
from meshnode.record.sqlite.database import explain, write_note
from tests.node.inside import eventually, inside


@pytest.fixture
def node():
    with LabMesh() as mesh:
        yield mesh.add("a", listen=None, http_listen=mesh.free_address())


def failing(*_):
    raise KeyError("a secret")


def test_a_failing_watcher_stops_no_other_and_no_write(node, caplog, monkeypatch):
    async def scenario():
        async with inside(node, online=True) as a:
            await a.register("bob")
            key = (await a.change_token("MAKE"))["token"]
            seen = []
            a.store.subscribe(MailChanges, failing, first=True)
            a.store.subscribe(MailChanges, lambda changes: seen.extend(changes.arrivals))
            for _ in range(20):
                assert (await a.send("bob")).quorum_met
            assert len(seen) == 20
            [alert] = await a.alerts()
            assert "failing raised KeyError" in alert and "a secret" not in alert
            assert [bool(each.exc_info) for each in caplog.records] == [True]

            async with httpx.AsyncClient(trust_env=False) as client:
                url, headers = f"http://{node.config.http_listen}/metrics", {"X-API-Key": key}
                lines = (await client.get(url, headers=headers)).text.splitlines()
            assert f"meshnode_internal_errors_total {a.context.faults.count:.1f}" in lines
            assert a.context.faults.count >= 20
            monkeypatch.setattr(concurrency, "ALERT_S", 0.0)
            assert not await a.alerts()

    asyncio.run(scenario())


def callback_of_a_job(a, _):
    a.store.submit(Ledger.touch, failing)


def callback_of_the_outbox(a, _):
    a.context.outbox.busy = True
    a.context.outbox.after_commit(failing)
    a.context.outbox.busy = False


def watcher_of_presence(a, _):
    a.services.agents.presence.watchers.insert(0, failing)
    a.services.agents.presence.report("bob", "idle", "", 0)


def timer(a, _):
    a.context.driver.clock.call_later(0, failing)


def read_for_a_peer(a, monkeypatch):
    monkeypatch.setattr(LogReads, "read_batch", failing)
    a.store.read_batch(a.context.me, b"", 0, lambda batch: a.answers.append(batch))


@pytest.mark.parametrize(
    "inject",
    [callback_of_a_job, callback_of_the_outbox, watcher_of_presence, timer, read_for_a_peer],
)
def test_any_other_callback_that_fails_raises_an_alert_and_writes_go_on(node, monkeypatch, inject):
    async def scenario():
        async with inside(node) as a:
            await a.register("bob")
            a.answers = []
            inject(a, monkeypatch)
            for _ in range(2):
                assert (await a.send("bob")).quorum_met
            [alert] = await a.alerts()
            assert "raised KeyError" in alert
            assert a.answers == ([None] if inject is read_for_a_peer else [])

    asyncio.run(scenario())


def test_a_failure_while_a_batch_is_made_fails_that_batch_only(node, monkeypatch):
    async def scenario():
        async with inside(node) as a:
            await a.register("bob")
            with monkeypatch.context() as patch:
                patch.setattr(MailSender, "_check_duplicates", failing)
                with pytest.raises(MeshnodeError, match="Nothing was stored"):
                    await a.send("bob")
            assert (await a.send("bob")).quorum_met
            assert a.store.cache(InboxCache)["bob"].unread == 1 and await a.alerts()

    asyncio.run(scenario())


def test_a_chore_that_fails_is_done_again_and_the_others_go_on(node, monkeypatch):
    looks, expiries, saves, run = [], [], [], MailExpiry._expire_mail

    def no_descriptors(*_):
        looks.append(None)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def expire(expiry):
        expiries.append(None)
        await (failing if len(expiries) == 1 else run)(expiry)

    async def scenario():
        async with inside(node, online=True) as a:
            monkeypatch.setattr(wiring, "own_addresses", no_descriptors)
            await eventually(lambda: len(looks) > 2)
            saves.clear()
            await eventually(lambda: saves and len(expiries) == 2)
            alerts = await a.alerts()
            assert len(alerts) == 2
            assert any("_follow_addresses raised OSError (Too many open" in x for x in alerts)

    monkeypatch.setattr(MailExpiry, "_expire_mail", expire)
    monkeypatch.setattr(
        "meshnode.features.membership.links.Links.save", lambda _: saves.append(None)
    )
    monkeypatch.setattr(concurrency, "RESTART_S", 0.01)
    monkeypatch.setattr(wiring, "ADDRESS_CHECK_S", 0.01)
    monkeypatch.setattr("meshnode.features.membership.service.SAVE_S", 0.01)
    asyncio.run(scenario())


def breaks_a_constraint(ledger):
    ledger.db.execute("INSERT INTO meta VALUES ('epoch', x'00')")


@pytest.mark.parametrize("bad", [failing, breaks_a_constraint])
def test_a_failing_job_leaves_nothing_behind_and_fails_no_other_of_its_group(node, bad):
    def half_done(ledger):
        write_note(ledger.db, "half", b"done")
        ledger.set_local(replace(ledger.trust.local, guest=True))
        bad(ledger)

    async def scenario():
        async with inside(node) as a:
            await a.register("bob")
            begun, may_end = threading.Event(), threading.Event()
            slow = asyncio.create_task(a.store.run(lambda _: (begun.set(), may_end.wait())))
            await asyncio.to_thread(begun.wait)
            calls = [
                a.store.run(lambda ledger: write_note(ledger.db, "before", b"kept")),
                a.store.run(half_done),
                a.send("bob"),
            ]
            group = asyncio.gather(*calls, return_exceptions=True)
            await eventually(lambda: a.context.outbox._taken == 2)
            await asyncio.sleep(0)
            may_end.set()
            await slow
            before, failure, receipt = await group
            assert before is None and isinstance(failure, StorageError) and receipt.quorum_met
            assert (a.store.read_note("before"), a.store.read_note("half")) == (b"kept", None)
            assert not await a.store.run(lambda ledger: ledger.trust.local.guest)
            assert not node.home.trust.exists()
            assert a.store.cache(InboxCache)["bob"].unread == 1 and not a.store.failure
            assert bool(await a.alerts()) == (bad is failing)

    asyncio.run(scenario())


def test_a_statement_that_sqlite_rejects_is_not_blamed_on_the_disk():
    db = sqlite3.connect(":memory:")
    for sql in ("SELECT FROM", "SELECT ?"):
        with pytest.raises(sqlite3.Error) as failure:
            db.execute(sql)
        assert "disk" not in explain(failure.value)
    db.close()


@pytest.mark.parametrize(
    ("part", "where"),
    [
        ("the store's writer", (Ledger, "commit")),
        ("the store's writer", (Transaction, "flush")),
        ("the replication core", ("meshnode.replication.replica.Replica.on_stored",)),
    ],
    ids=["a dead thread", "every commit fails", "replication"],
)
def test_a_command_on_a_stopped_node_does_not_hang_on_a_broken_core(node, monkeypatch, part, where):
    async def scenario():
        async with inside(node) as a:
            monkeypatch.setattr(*where, failing)
            await a.register("bob")

    with pytest.raises(MeshnodeError, match=f"because {part} raised KeyError"):
        asyncio.run(scenario())


BREAKS_AT_THE_FIRST_WRITE = """
from meshnode.cli.entry import main
from meshnode.replication.replica import Replica
Replica.on_stored = lambda: None
main()
"""


def test_a_node_whose_core_is_broken_exits_with_an_error_and_starts_again_whole(node):
    words = ["--home", str(node.home.path), "serve", "--quiet"]
    command = [sys.executable, "-c", BREAKS_AT_THE_FIRST_WRITE, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node.process:
        try:
            node.wait_until_up()
            with pytest.raises(MeshnodeError):
                node.agent("bob")
            error = node.process.communicate(timeout=PATIENCE_S)[1]
        finally:
            node.process.kill()
    assert node.process.returncode == 1
    assert "the replication core raised TypeError" in error and "Traceback" not in error
    assert "Traceback" in node.home.log.read_text()

    async def scenario():
        async with inside(node) as a:
            assert (await a.send("bob")).quorum_met

    asyncio.run(scenario())
