"""On a real, full disk the remedies work, and nothing else uses the room that is kept for them."""

import asyncio
import os
import shutil

import pytest

from meshnode.features.mail.kinds import InboxCache
from meshnode.lab.mesh import LabMesh, wait_for
from meshnode.model.errors import MeshnodeError, StorageError
from meshnode.node.homes import card_of
from meshnode.record.sqlite import reserve
from meshnode.record.sqlite.database import write_note
from meshnode.record.sqlite.reserve import Need
from meshnode.wire.v1.api_pb2 import Ack, ChangeAgent, MakeInvite, Pause, UseInvite
from meshnode.wire.v1.memory_pb2 import DeleteMemory, MemoryFields, NewMemory, StoreMemories
from tests.e2e.fork_server import ForkedNode
from tests.e2e.rig import ask, cli, refused, stop
from tests.e2e.storage.steps import files_with
from tests.faults.disks import can_mount, tmpfs
from tests.needs import need
from tests.node.inside import eventually, inside

FULL = "the disk is full"
DISK_MIB = 32
RESERVE = DISK_MIB // 8 << 20


@pytest.fixture
def disk():
    need(can_mount(tmpfs), "root and mount, for a tmpfs")
    with tmpfs(DISK_MIB) as disk:
        yield disk


@pytest.fixture
def mesh(disk):
    """The home of its first node, `a`, is on the small disk."""
    with LabMesh(ForkedNode) as mesh:
        scratch, mesh.path = mesh.path, disk.path
        mesh.add("a")
        mesh.path = scratch
        yield mesh


def reserved(node):
    return (node.home.path / "reserve").stat().st_blocks * 512


async def send_until_refused(a, payload):
    ids = []
    with pytest.raises(MeshnodeError, match=FULL):
        while True:
            ids.append((await a.send("bob", payload)).id)
    return ids


async def ack(a, id_):
    return await a.call("bob", ack=Ack(status="ACK_STATUS_READ", ids=[id_]))


async def admit(founder, member):
    token = (await founder.call(invite=MakeInvite()))["token"]
    await member.call(join=UseInvite(token=token))


def test_the_commands_work_on_a_running_and_on_a_stopped_node(mesh, disk):
    [a], others = mesh.nodes[:1], [mesh.add(name) for name in "bcde"]
    a.start()
    for other in others:
        a.enroll(other)
    for agent in ("x", "y"):
        a.agent(agent).close()
    keys = [ask(a, "agents", "token", "--operator")["id"] for _ in range(2)]

    for revoked, removed, agent, key in (("b", "c", "x", keys[0]), ("d", "e", "y", keys[1])):
        for words in (
            ("peer", "revoke", revoked),
            ("peer", "remove", removed),
            ("pause", "--agent-id", agent),
            ("agents", "token", "--revoke", key),
            ("agents", "revoke-key", "--agent-id", agent),
        ):
            disk.fill()
            cli(a, *words)
        assert FULL in refused(a, "peer", "invite")
        if a.process:
            stop(a)

    disk.fill()
    a.start()
    status = a.status()
    assert not status["peers"] and status["paused_agents"] == ["x", "y"]
    assert any(FULL in alert for alert in status["alerts"])
    assert not ask(a, "agents", "token", "--list")["tokens"]
    assert all(each["key_revoked"] for each in ask(a, "agents", "list")["agents"])

    disk.make_room()
    wait_for("recovery", lambda: not any(FULL in alert for alert in a.status()["alerts"]))
    assert reserved(a) == RESERVE
    wait_for("the keys' file", lambda: keys[1] not in a.home.api_keys.read_text())
    assert "Traceback" not in a.home.log.read_text()


def test_agents_ack_and_delete_while_their_writes_leave_the_reserve_alone(mesh, disk):
    [node] = mesh.nodes

    async def scenario():
        async with inside(node) as a:
            await a.register("bob")
            new = NewMemory(namespace="n", fields=MemoryFields(content="a leaked secret " * 20_000))
            stored = await a.call("bob", store_memories=StoreMemories(memories=[new]))
            ids = [(await a.send("bob")).id for _ in range(300)]
            disk.fill()
            await send_until_refused(a, "x" * 50_000)
            disk.fill()
            await send_until_refused(a, "x")
            held, logs = reserved(node), len(a.context.driver.state.logs[a.context.me])
            assert held == RESERVE

            for id_ in ids:
                assert (await ack(a, id_))["count"] == 1
                with pytest.raises(StorageError, match="Nothing was stored or sent"):
                    await a.send("bob")
            assert len(a.context.driver.state.logs[a.context.me]) <= logs + 1
            assert reserved(node) > held - 300 * 2048

            disk.fill()
            delete = DeleteMemory(id=stored.memory_receipts.receipts[0].memory.id)
            await a.call("bob", delete_memory=delete)
            assert not files_with("a leaked secret", [node])

    asyncio.run(scenario())


def test_cleaning_up_cannot_take_the_room_of_a_revocation(mesh, disk):
    [node] = mesh.nodes

    def grow(ledger):
        write_note(ledger.db, os.urandom(8).hex(), os.urandom(30_000))

    async def scenario():
        async with inside(node) as a:
            await a.register("bob")
            receipt = await a.send("bob")
            with pytest.raises(StorageError, match=FULL):
                while True:
                    disk.fill()
                    await a.store.run(grow, Need.CLEANUP)
            assert RESERVE // 10 < reserved(node) < RESERVE // 4
            disk.fill()
            revoke = ChangeAgent(action="ACTION_REVOKE_KEY", agent_id="bob")
            calls = (a.send("bob"), ack(a, receipt.id), a.call(pause=Pause()))
            sent, _, paused = await asyncio.gather(*calls, return_exceptions=True)
            assert FULL in str(sent) and paused["paused"]
            assert (await a.call(change_agent=revoke))["key"] is None

    asyncio.run(scenario())


def test_a_store_that_filled_the_disk_takes_mail_again_after_retention(mesh):
    [node] = mesh.nodes

    async def scenario():
        async with inside(node) as a:
            await a.register("bob")
            ids = []
            while not a.store.is_full:
                ids += await send_until_refused(a, "x" * 20_000)
            for id_ in ids[:200]:
                await ack(a, id_)
                await a.store.run(lambda ledger: ledger.erase(-1000), Need.CLEANUP)
            assert not a.store.failure
            more = []
            while not a.store.is_full:
                more += await send_until_refused(a, "x" * 20_000)
            assert len(more) > 150 and reserved(node) > RESERVE * 3 // 4

    asyncio.run(scenario())


def test_a_peers_revocation_is_taken_and_its_backlog_is_not(mesh, disk):
    [node], admin, thief = mesh.nodes[:1], mesh.add("admin"), mesh.add("thief")

    async def scenario():
        async with inside(admin, online=True) as root, inside(node, online=True) as a:
            await admit(root, a)
            async with inside(thief) as stolen:
                await admit(root, stolen)
            await root.register("bob")
            key = card_of(thief.home).key
            await eventually(lambda: key in a.context.policy.peers)
            disk.fill()
            while not a.store.is_full:
                disk.fill()
                await root.send("bob", "x" * 100_000)
            for _ in range(60):
                await root.send("bob", "x" * 100_000)
            unread = (
                a.store.cache(InboxCache)["bob"].unread if "bob" in a.store.cache(InboxCache) else 0
            )

            await root.change_peer("REVOKE", "thief")
            await eventually(lambda: a.context.policy.members[key].revoked)
            assert reserved(node) > RESERVE - 100_000 and unread < 30

            disk.make_room()
            await eventually(
                lambda: a.store.cache(InboxCache).get("bob") == root.store.cache(InboxCache)["bob"]
            )
            assert reserved(node) == RESERVE and not await a.alerts()

    asyncio.run(scenario())


def test_the_reserve_takes_real_room_without_fallocate_and_outlasts_failed_starts(
    mesh, disk, monkeypatch
):
    [node] = mesh.nodes
    monkeypatch.delattr(reserve.os, "posix_fallocate")

    async def start():
        async with inside(node):
            pass

    asyncio.run(start())
    assert reserved(node) == RESERVE <= shutil.disk_usage(disk.path).used
    node.home.trust.write_text("{")
    for _ in range(3):
        with pytest.raises(MeshnodeError, match="cannot be read"):
            asyncio.run(start())
    assert reserved(node) == RESERVE
