"""The oldest unread message is the one that was sent first."""

from meshnode.features.mail.queries.pending import PendingQueries
from tests.sim.disk import finish


def oldest(node, *agents):
    found = finish(PendingQueries.on(node.disk.db).oldest_unread(agents))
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
