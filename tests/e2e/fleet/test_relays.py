import re

import pytest

from meshnode.lab.mesh import wait_for
from tests.e2e.fleet.steps import peers, send, wait_for_mail, within
from tests.e2e.rig import ask, cli, stop


@pytest.fixture
def star(rig):
    """Two nodes that only dial out, and the one that both reach."""
    rig.start([rig.add("hub"), rig.add("x", listen=None), rig.add("y", listen=None)])
    rig.join_all()
    _, x, y = rig.nodes
    wait_for("routes", lambda: all(peers(n).get(m, {}).get("via") for n, m in ((x, "y"), (y, "x"))))
    return rig.nodes


def test_two_nodes_that_only_dial_out_exchange_mail_and_wakes_through_a_third(rig, star):
    _, x, y = star
    xena, yuri = x.agent("xena"), y.agent("yuri")
    wakes = rig.stream(y, "wake-listen", "--agent-id", "yuri")
    assert wakes.next()["reason"] == "welcome"

    sent = send(xena, "yuri", "ping")
    assert sent.quorum_met
    within(1, "mail to cross a relay", lambda: yuri.inbox(peek=True).count)
    wake = wakes.next()
    assert (wake["reason"], wake["inbox_row_id"]) == ("wake", sent.id)
    assert yuri.inbox().messages[0].origin == "x"
    yuri.notify(None, "pong", reply_to=sent.id)
    assert wait_for_mail(xena, "pong") == ["pong"]

    assert re.search(r"^y +member +via hub ", cli(x, "status").out, re.MULTILINE)
    assert ask(x, "trace", sent.id)["stored_on"] == ["hub", "x", "y"]


def test_a_relay_does_not_lend_its_own_rights_to_what_it_passes_on(star):
    hub, x, y = star
    yuri = y.agent("yuri")
    cli(y, "peer", "allow", "x", "--senders", "xena")
    posing = send(x.agent("boss"), "yuri", "as the boss")
    send(x.agent("xena"), "yuri", "as myself")
    send(hub.agent("boss"), "yuri", "the real boss")
    wait_for_mail(yuri, "as myself")
    assert sorted(wait_for_mail(yuri, "the real boss")) == ["as myself", "the real boss"]
    held = {entry["id"]: entry["origin"] for entry in ask(y, "peer", "held")["held"]}
    assert held[posing.id] == "x"


def test_a_laptop_writes_offline_and_shows_its_progress_when_it_catches_up(rig):
    hub, laptop = rig.add("hub"), rig.add("laptop", listen=None)
    rig.start(rig.nodes)
    rig.join_all()
    alice, lena = hub.agent("alice"), laptop.agent("lena")
    rig.converge()
    stop(laptop)
    for number in range(150):
        send(alice, "lena", f"{number:<200000}", quorum=1)
    assert peers(hub)["laptop"]["lag"] == 150
    stop(hub)

    laptop.start()
    offline = cli(laptop, "notify", "--agent-id=lena", "--to=alice", "--payload=hi", status=3)
    assert "Do not resend" in offline.err
    text = cli(laptop, "status").out
    assert "Unreplicated: 1 entry" in text
    assert "nothing listens there" in text

    hub.launch()
    assert 0 < wait_for("progress", lambda: laptop.status()["to_catch_up"]) <= 150
    hub.wait_until_up()
    assert wait_for_mail(alice, "hi") == ["hi"]
    rig.converge()
    assert lena.inbox(limit=1, peek=True).unread_count == 150
    status = laptop.status()
    assert (status["to_catch_up"], status["unreplicated"]) == (0, 0)
