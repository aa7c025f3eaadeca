"""`verify` and `rebuild`, and a store that is too new for either."""

import signal
import sqlite3
import sys
from contextlib import closing

import pytest

from meshnode.node.homes import card_of
from tests.e2e.rig import acting, ask, cli, refused, run, send_many, stop
from tests.e2e.storage.steps import alter, sending, whole_inbox

pytestmark = pytest.mark.processes

INTERRUPTED = """
import os, sys
from meshnode.cli import main
from meshnode.cli.commands import maintenance

def report(done, total):
    if done > total * 0.75:
        os.kill(os.getpid(), number)

number = int(sys.argv.pop(1))
maintenance._progress = lambda _: report
main.main()
"""
"""The real command, which sends itself a signal when the new views are half made."""


def contents(store):
    with closing(sqlite3.connect(store)) as db:
        return list(db.iterdump())


def test_verify_reports_progress_and_counts_running_or_stopped(node, alice, bob):
    with sending(alice, bob):
        ran = cli(node, "verify")
    assert "all sound" in ran.out and ran.err.startswith("Verified ")
    running = ask(node, "verify")
    assert running["ok"] and running["entries"] >= len(whole_inbox(bob)) + 2
    assert 0 < running["logs"] <= running["signatures"] <= running["entries"]
    stop(node)
    assert ask(node, "verify") == running
    node.start()


def test_verify_and_rebuild_before_a_first_start(rig):
    node = rig.add("new")
    assert ask(node, "verify")["entries"] == ask(node, "rebuild")["entries"] == 0


def test_verify_names_a_folder_that_is_no_home(tmp_path):
    ran = run([sys.executable, "-m", "meshnode", "verify", "--home", tmp_path], status=1)
    assert "There is no node" in ran.err and not ran.out


def test_a_rebuild_gives_the_same_inbox_and_ends_cursors(node, alice, bob):
    receipts = send_many(node, alice, bob, 300)
    cursor = bob.inbox(limit=10).next_cursor
    for receipt, status in zip(receipts, ["read", "deferred", "replied"], strict=False):
        bob.ack([receipt.id], status=status)
    before = whole_inbox(bob), bob.inbox(peek=True).unread_count
    assert "already running" in refused(node, "rebuild")
    stop(node)
    alter(node.home.store, "DELETE FROM messages")
    assert ask(node, "rebuild")["entries"] > 300
    node.start()
    assert (whole_inbox(bob), bob.inbox(peek=True).unread_count) == before
    assert bob.inbox(wait_s=1, limit=1).messages[0].id == receipts[10].id
    assert "nothing was acked" in refused(node, "ack", *acting(bob), "--through", cursor)


def test_an_interrupted_rebuild_changes_nothing(node, alice, bob):
    send_many(node, alice, bob, 300)
    stop(node)
    before = contents(node.home.store)
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        words = [str(int(number)), "--home", str(node.home.path), "rebuild"]
        run([sys.executable, "-c", INTERRUPTED, *words], status=status)
        assert contents(node.home.store) == before
    node.start()


@pytest.fixture(scope="module")
def newer(shared_rig):
    node = shared_rig.add("newer")
    cli(node, "agents", "register", "--agent-id", "bob")
    alter(node.home.store, "PRAGMA user_version = 999")
    return node


@pytest.mark.parametrize(
    "words",
    [
        "serve",
        "up",
        "verify",
        "rebuild",
        "backup {folder}/backup",
        "peer list",
        "peer invite",
        "peer enroll {card} --senders * --namespaces **",
        "agents register --agent-id carol",
    ],
)
def test_a_newer_store_is_refused_untouched(node, newer, tmp_path, words):
    def files():
        paths = (newer.home.store, newer.home.trust, *newer.home.agent_keys.iterdir())
        return {path: path.read_bytes() for path in paths if path.exists()}

    before, card = files(), card_of(node.home).to_text()
    words = [word.format(folder=tmp_path, card=card) for word in words.split()]
    assert "Upgrade meshnode" in refused(newer, *words)
    assert files() == before and not any(tmp_path.iterdir())
