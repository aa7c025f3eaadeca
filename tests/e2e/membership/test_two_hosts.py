"""Two hosts of which one sleeps, and the command that sets the default quorum."""

import re
import shlex

import pytest

from meshnode.node.config import Config
from meshnode.runtime.quorum import _with_quorum
from tests.e2e.fleet.steps import admit, invite, wait_for_links, wait_for_mail
from tests.e2e.node.test_doctor import doctor, paste
from tests.e2e.rig import ask, cli, refused, stop


def test_each_place_offers_the_command_and_it_lasts_until_a_third_host_joins(rig):
    desk, laptop, third = rig.running(["desk", "laptop", "third"])
    joined = cli(laptop, "join", invite(desk)).out
    assert "quorum 1` here, and the same on desk" in joined and "one disk" in joined
    alice, bob = desk.agent("alice"), laptop.agent("bob")
    wait_for_links(desk, ["laptop"])
    doctor(desk).find("quorum", "ok", "With two hosts")

    stop(laptop)
    wait_for_links(desk, [])
    missed = cli(desk, "notify", "--agent-id", "alice", "--to", "bob", "--payload", "1", status=3)
    assert "no link with laptop. With two hosts" in missed.err and "one disk" in missed.err
    assert "quorum 1`" in alice.memory.store(namespace="n", title="t", content="c").reason
    assert "two hosts" not in alice.notify("bob", "2", quorum=3).reason
    remedy = doctor(desk).find("quorum", "fail", "With two hosts")
    offered = re.search("`(.*quorum 1)`", missed.err)[1]
    assert shlex.split(remedy["remedy"].split("\n")[1]) == shlex.split(offered)

    before, pid = desk.home.config.read_text(), desk.status()["pid"]
    assert "one disk" in paste(remedy).out
    assert desk.home.config.read_text() == before.replace("# quorum = 2", "quorum = 1")
    receipt = alice.notify("bob", "3")
    assert (receipt.quorum_met, receipt.acks, receipt.needed) == (True, 1, 1)
    asked_for_two = alice.notify("bob", "4", quorum=2)
    assert (asked_for_two.quorum_met, asked_for_two.reason) == (False, "no link with laptop")
    report = doctor(desk)
    assert not report.checks("fail") and desk.status()["pid"] == pid
    report.find("node", "ok")
    report.find("quorum", "ok", "lowered to 1")
    report.find("replication", "warn", "on this disk only")

    assert ask(laptop, "quorum", "1")["quorum"] == 1
    laptop.start()
    assert laptop.status()["quorum"] == 1
    assert wait_for_mail(bob, "4") == ["1", "2", "3", "4"]

    assert not admit(desk, third)["advice"]
    paste(doctor(desk).find("quorum", "warn", "laptop, third keep a copy"))
    assert desk.status()["quorum"] == 2 and desk.home.config.read_text() == before


def test_bad_input_changes_nothing_and_other_edits_still_need_a_restart(rig):
    [node] = rig.running("a")
    path = node.home.config
    for word in ("0", "1.5", "9999"):
        assert "is not a quorum" in cli(node, "quorum", word, status=2).err
    path.write_text(f"quorum = = 1\n{(before := path.read_text())}")
    assert "is not valid TOML" in refused(node, "quorum", "2")
    assert node.status()["quorum"] == 1

    kept_elsewhere = rig.path / "dotfiles.toml"
    kept_elsewhere.write_bytes(b"\xef\xbb\xbf" + before.replace("\n", "\r\n").encode())
    path.unlink()
    path.symlink_to(kept_elsewhere)
    assert "every write will miss it" in cli(node, "quorum", "2").err
    assert path.is_symlink() and b"\r\nquorum = 2\r\n" in kept_elsewhere.read_bytes()
    assert Config.load(path).quorum == node.status()["quorum"] == 2
    doctor(node).find("node", "warn", "not in force")


@pytest.mark.parametrize(
    ("text", "quorum", "edited"),
    [
        ("# why\n  Quorum=3  # mine\n", 1, "# why\n  Quorum=1  # mine\n"),
        ('"quorum" = 0x2 # mine\n', 0, "# quorum = 2 # mine\n"),
        ('name = "a"\n', 0, 'name = "a"\n'),
        ("[hub]\n# quorum = 2\n", 1, "quorum = 1\n[hub]\n# quorum = 2\n"),
        ("# quorum = 5\nquorum = 3\n", 1, "# quorum = 5\nquorum = 1\n"),
    ],
)
def test_only_the_setting_changes(text, quorum, edited):
    assert _with_quorum(text, quorum) == edited
