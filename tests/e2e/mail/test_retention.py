"""With `retention` at its shortest, settled text leaves every file."""

import pytest

from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model.errors import ConflictError
from meshnode.replication.tracing import MAX_QUERIES
from meshnode.wire.v1.api_pb2 import Request, Trace
from tests.e2e.rig import arrived, ask, cli
from tests.e2e.storage.steps import files_with, ids, lose_store, whole_inbox

pytestmark = [pytest.mark.processes, pytest.mark.usefixtures("pair")]


def erased(receipt, text, nodes):
    """The trace, once every node has erased the message and no file holds its text."""
    request = Request(trace=Trace(id=bytes.fromhex(receipt.id)))
    wait_for("the text to leave the files", lambda: not files_with(text, nodes))
    wait_for("the erasure", lambda: len(nodes[0].call(request)["erased_on"]) == len(nodes))
    return ask(nodes[0], "trace", receipt.id)


def test_acked_text_is_erased_and_a_retry_is_still_one_message(shared_rig, pair, alice, bob):
    def send(text, key):
        options = {"title": text[:20], "dedupe_key": key, "timeout_s": PATIENCE_S}
        return alice.notify(bob.agent_id, text, **options)

    secret = "quince marmalade " * 2000
    unacked, deferred, acked = send("plum", "1"), send("pear", "2"), send(secret, "3")
    assert all(files_with("quince", [node]) for node in pair)
    bob.ack([deferred.id], status="deferred")
    bob.ack([acked.id])
    trace = erased(acked, "quince", pair)
    assert (trace["state"], trace["delivered"], trace["stored_on"]) == ("acked", True, [])
    assert "erased" in cli(pair[1], "trace", acked.id).out

    retry = send(secret, "3")
    assert (retry.id, retry.duplicate, retry.quorum_met) == (acked.id, True, True)
    with pytest.raises(ConflictError):
        send("other text", "3")
    assert ids(whole_inbox(bob)) == ids([unacked, deferred])
    wait_for("the retry's text to leave the files", lambda: not files_with("quince", pair))
    assert ask(pair[1], "verify")["ok"]

    lose_store(pair[1])
    pair[1].start()
    shared_rig.converge()
    assert [arrived(bob, each).payload for each in (unacked, deferred)] == ["plum", "pear"]
    assert bob.inbox().unread_count == 2 and not files_with("quince", pair)


def test_expired_text_is_erased_and_trace_says_so(pair, alice, bob):
    receipt = alice.notify(bob.agent_id, "medlar jelly", ttl_s=0.5, timeout_s=PATIENCE_S)
    trace = erased(receipt, "medlar", pair)
    assert (trace["state"], trace["delivered"], trace["acked"]) == ("expired", True, False)
    assert "ttl ran out" in trace["advice"][0]
    assert not whole_inbox(bob)


def test_polling_trace_never_makes_a_linked_peer_look_unreachable(pair, alice, bob):
    receipt = alice.notify(bob.agent_id, "sloe gin", timeout_s=PATIENCE_S)
    request = Request(trace=Trace(id=bytes.fromhex(receipt.id)))
    for _ in range(MAX_QUERIES + 2):
        assert pair[0].call(request)["stored_on"] == ["a", "b"]
