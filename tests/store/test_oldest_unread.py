"""The oldest unread message is the one that was sent first, and finding it reads few rows."""

import random

from meshnode.model.names import LogName
from meshnode.replication.chain import Batch, genesis
from meshnode.store.oldest_unread import oldest_unread
from tests.sim import entries
from tests.sim.disk import finish


def oldest(node, *agents):
    found = finish(oldest_unread(node.disk.fetch, agents))
    return {agent: header.object_id for agent, header in found.items()}


def test_mail_that_arrives_late_is_the_oldest_until_it_is_acked(mesh):
    a, b, c, _ = mesh
    mesh.isolate(a)
    first = a.send("alice", "bob", "first", w=1).wait().id
    mesh.run()
    second = c.send("carol", "bob", "second").wait().id
    for_dora = c.send("carol", "dora", "elsewhere").wait().id
    mesh.run()
    third = a.send("alice", "bob", "third", w=1).wait().id
    mesh.heal()
    mesh.run(10)
    assert b.unread("bob") == ["second", "first", "third"]
    for id_ in (first, second, third):
        assert oldest(b, "bob", "dora", "nobody") == {"bob": id_, "dora": for_dora}
        b.ack("bob", id_).wait()
    assert oldest(b, "bob") == {}


def test_the_work_does_not_grow_with_the_unread_mail(mesh):
    node, chance = mesh["b"], random.Random(0)

    def steps_after(log_number, count):
        log = LogName(node.key + bytes([log_number]) * 16)
        mail = [
            entries.message(chance, "alice", "bob", "", f"{log_number}-{number}")
            for number in range(count)
        ]
        batch = Batch.seal(node.signing_key, log, genesis(log), *map(list, zip(*mail, strict=True)))
        node.run(lambda ledger: ledger.entries.append(batch))
        steps = []
        node.disk.db.set_progress_handler(lambda: steps.append(None), 1)
        assert oldest(node, "bob")
        node.disk.db.set_progress_handler(None, 1)
        return len(steps)

    few = steps_after(1, 2)
    assert steps_after(2, 250) < 2 * few
    assert len(node.unread("bob")) == 252
