"""Steps that damage, load or search a node's home, for tests of backups, checks and erasure."""

import sqlite3
import threading
from contextlib import closing, contextmanager, suppress
from itertools import count

from meshnode.lab.mesh import PATIENCE_S, wait_for


def lose_store(node):
    node.kill()
    for path in node.home.path.glob("store.db*"):
        path.unlink()


def alter(store, sql):
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute(sql)


def whole_inbox(agent):
    messages, page = [], agent.inbox(include_acked=True, peek=True, limit=1000)
    while page.has_more:
        messages += page
        page = agent.inbox(include_acked=True, peek=True, limit=1000, after=page.next_cursor)
    return [*messages, *page]


def ids(messages):
    return sorted(each.id for each in messages)


@contextmanager
def sending(sender, recipient):
    """Yields the receipts, which go on growing until the block ends."""
    receipts, done = [], threading.Event()

    def send():
        for number in count():
            receipts.append(sender.notify(recipient.agent_id, str(number), timeout_s=PATIENCE_S))
            if done.wait(0.002):
                return

    thread = threading.Thread(target=send)
    thread.start()
    try:
        wait_for("the load to begin", lambda: len(receipts) > 5)
        yield receipts
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()


def files_with(text, nodes):
    found = []
    for path in (path for node in nodes for path in node.home.path.rglob("*") if path.is_file()):
        with suppress(FileNotFoundError):
            found += [path] * (text.encode() in path.read_bytes())
    return found
