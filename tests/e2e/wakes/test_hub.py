"""The wake hub: whom it admits, and what a bundle is good for."""

import json
import shutil
import stat

import pytest

from meshnode import Bundle, MeshnodeError, WakeListener
from meshnode.client.identity import Identity
from meshnode.ipc.frames import frame
from meshnode.trust.keys import SigningKey
from meshnode.wire.v1.api_pb2 import Response
from meshnode.wire.v1.hub_pb2 import Hint, HubEvent, Listen
from tests.e2e.raw_socket import RawSocket
from tests.e2e.rig import acting, ask, cli, next_wake, refused, send_many, woken_until


@pytest.fixture
def bundle_file(bob, tmp_path):
    bob.delegate().save(tmp_path / "bundle.json")
    return tmp_path / "bundle.json"


def test_a_bundle_hears_wakes_without_the_agents_key(shared_rig, node, alice, bob):
    made = ask(node, "identity", "delegate", *acting(bob), "--ttl", "10m")
    assert stat.S_IMODE(next(node.home.path.glob("bundles/*")).stat().st_mode) == 0o600
    node.home.agent_key(bob.agent_id).unlink()
    wakes = shared_rig.stream(node, "wake-listen", "--bundle", made["path"])
    assert (wakes.next()["reason"], made["agent_id"]) == ("welcome", bob.agent_id)
    receipt = alice.notify(bob.agent_id, "hi")
    assert wakes.next()["inbox_row_id"] == receipt.id


def test_a_bundle_is_never_written_over_anything(node, bob, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for path in (tmp_path / "file", tmp_path / "link", "/"):
        said = refused(node, "identity", "delegate", *acting(bob), "--out", str(path))
        assert "already exists" in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "link"]
    assert (tmp_path / "file").read_text() == "mine"


def test_a_bundle_cannot_log_in_to_read_mail(node, bob):
    key = SigningKey(bob.delegate()._stored.secret)
    with RawSocket(node.home.api_socket) as wire:
        wire.send(Identity(node.home, bob.agent_id).login(key, wire.challenge))
        assert wire.read(Response).failure.code == "denied"
        assert wire.read(Response) is None


def test_a_bundle_cannot_join_another_hub(rig, node, bob, bundle_file):
    [other] = rig.running(["other"])
    other.home.agent_keys.mkdir()
    shutil.copy(node.home.agent_key(bob.agent_id), other.home.agent_keys)
    other.agent(bob.agent_id).close()  # even with the same key
    assert "for another hub" in refused(other, "wake-listen", "--bundle", str(bundle_file))


def test_a_bundle_cannot_listen_for_another_agent(node, alice, bob, bundle_file):
    said = refused(node, "wake-listen", "--bundle", str(bundle_file), *acting(alice))
    assert f"This bundle is for {bob.agent_id}" in said
    bobs_key = Identity(node.home, bob.agent_id).key()
    hub_id = bob.delegate().hub_id
    forged = Bundle._signed_by(bobs_key, Identity(node.home, alice.agent_id), hub_id, 60)
    with pytest.raises(MeshnodeError, match="not signed by"), WakeListener(bundle=forged):
        pass


def test_a_bundle_is_useless_without_its_secret(node, alice, bundle_file, tmp_path):
    alice.delegate().save(tmp_path / "other.json")
    secret = json.loads((tmp_path / "other.json").read_text())["secret"]
    bundle_file.write_text(json.dumps({**json.loads(bundle_file.read_text()), "secret": secret}))
    assert "does not hold the key" in refused(node, "wake-listen", "--bundle", str(bundle_file))


def test_the_hub_ends_a_bundle_at_its_expiry(node, bob):
    with RawSocket(node.home.hub_socket) as first, RawSocket(node.home.hub_socket) as second:
        bundle = bob.delegate(0.5)
        first.send(bundle._listen(first.nonce, Listen()))
        while not (event := first.read(HubEvent)).HasField("failure"):
            assert event.hint.reason == "welcome"
        assert "expired" in event.failure.message
        second.send(bundle._listen(second.nonce, Listen()))
        assert "expired" in second.read(HubEvent).failure.message
    with pytest.raises(MeshnodeError, match="expired"), WakeListener(bundle=bundle):
        pass


@pytest.mark.parametrize("ending", [("agents", "revoke-key"), ("identity", "succeed")])
def test_a_bundle_ends_with_its_agents_key(shared_rig, node, bob, bundle_file, ending):
    wakes = shared_rig.stream(node, "wake-listen", "--bundle", str(bundle_file))
    assert wakes.next()["reason"] == "welcome"
    cli(node, *ending, *acting(bob))
    ended = wakes.ended()
    assert (ended.status, ended.json["code"]) == (1, "denied")
    bob.register()
    assert "revoked or replaced" in refused(node, "wake-listen", "--bundle", str(bundle_file))


def test_only_the_node_emits_wakes(node, alice, bob, listen):
    wakes = listen(node, bob)
    with RawSocket(node.home.hub_socket) as wire:
        wire.send(bob.delegate()._listen(wire.nonce, Listen()))
        assert wire.read(HubEvent).hint.reason == "welcome"
        wire.send(frame(HubEvent(hint=Hint(reason="wake", message_id=bytes(20)))))
        assert "Only the node emits wakes" in wire.read(HubEvent).failure.message
    last = alice.notify(bob.agent_id, "last")
    assert woken_until(wakes, last) == [last.id]


def test_alternate_recipients_see_no_gap(node, alice, bob, listen):
    listeners = {agent: listen(node, agent) for agent in (alice, bob)}
    for number in range(1, 6):
        for agent, wakes in listeners.items():
            alice.notify(agent.agent_id, "hi")
            wake = next_wake(wakes)
            assert (wake.reason, wake.seq_high_watermark) == ("wake", number)


def test_a_listener_that_stops_reading_is_told_and_delays_nobody(node, alice, bob, listen):
    stalled, healthy = listen(node, bob), listen(node, bob)
    sent = 0
    while not ask(node, "wake-hub", "--posture")["counters"]["dropped"]:
        for _ in range(10):
            receipts = send_many(node, alice, bob, 250)
            assert woken_until(healthy, receipts[-1]) == [receipt.id for receipt in receipts]
            sent += len(receipts)
    lagged = next_wake(stalled, skipping=("welcome", "wake"))
    assert (lagged.reason, lagged.inbox_count) == ("lagged", sent)
    last = alice.notify(bob.agent_id, "last")
    assert woken_until(stalled, last) == [last.id]


def test_health_and_posture(node):
    before = ask(node, "wake-hub", "--posture")
    assert ask(node, "wake-hub", "--health")["healthy"]
    assert "healthy" in cli(node, "wake-hub", "--health").out
    after = ask(node, "wake-hub", "--posture")
    assert after["counters"]["wake"] == before["counters"]["wake"] + 2
    assert (after["modes"]["socket"], after["modes"]["folder"]) == ("0600", "0700")
    assert f"listeners {after['limits']['listeners']}" in cli(node, "wake-hub", "--posture").out
