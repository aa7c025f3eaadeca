"""SDK clients that send, read and ack on every node, as careful users would through any fault."""

import random
import threading
import time
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import count

from meshnode import Client, MeshnodeError
from meshnode.lab.mesh import PATIENCE_S, wait_for
from tests.faults.journal import Journal, Write, payload_of

SENDERS = 2  # on each node
RETRY_S = 0.05
QUORUM_S = 0.5
"""Short, so that writes go on, and miss their quorum, while too few nodes are up."""


def agent_on(node):
    return f"agent-{node.name}"


class _Abandoned(Exception):  # noqa: N818
    """The node will not come back, or the run has failed."""


class Load:
    """Runs inside `with`. At the exit, each write that was begun is retried to its end."""

    def __init__(self, mesh, seed, *, pause_s=0.03, acked_share=0.5):
        self.mesh = mesh
        self.journal = Journal()
        self.crashes = []
        self.receipts = Counter()
        """By node."""
        self.errors = Counter()
        """Those that were followed by a retry, by code and text."""
        self.expected = {node.name: {"unavailable", "outcome_unknown"} for node in mesh.nodes}
        """The codes of the errors that a fault may cause. Any other fails the run."""
        self.abandoned = set()
        self.ending = threading.Event()
        self._seed = seed
        self._pause_s = pause_s
        self._acked_share = acked_share
        self._rushing = set()
        self._threads = []
        self._turnstile = threading.Lock()
        self._calling = set()

    def __enter__(self):
        for node in self.mesh.nodes:
            node.agent(agent_on(node)).close()
        self.mesh.converge()
        for node in self.mesh.nodes:
            self.spawn(self._read, node)
            for number in range(SENDERS):
                self.spawn(self._send_for_ever, node, f"{node.name}{number}")
        return self

    def __exit__(self, failed, *_):
        self.ending.set()
        try:
            if not failed:
                self.wait_for(
                    "the last retries", lambda: not any(t.is_alive() for t in self._threads)
                )
        finally:
            self.abandoned.update(self.expected)

    def spawn(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except _Abandoned:
                pass
            except Exception:
                self.crashes.append(traceback.format_exc())

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def wait_for(self, what, condition):
        result = wait_for(what, lambda: condition() or self.crashes, PATIENCE_S)
        assert not self.crashes, f"a client has failed: {self.crashes[0]}"
        return result

    def advance(self, nodes, receipts):
        """Wait until each of these nodes has given so many more receipts."""
        goals = {node.name: self.receipts[node.name] + receipts for node in nodes}
        self.wait_for(
            f"receipts from {', '.join(goals)}",
            lambda: all(self.receipts[name] >= goal for name, goal in goals.items()),
        )

    @contextmanager
    def rushing(self, nodes):
        """Their senders do not pause, so that a fault finds writes in flight."""
        self._rushing = {node.name for node in nodes}
        try:
            yield
        finally:
            self._rushing = set()

    @contextmanager
    def held(self):
        """For while every node is down: no client touches a home."""
        with self._turnstile:
            self.wait_for("the clients to stand back", lambda: not self._calling)
            yield

    def client(self, node):
        return Client(agent_on(node), home=node.home.path)

    def send(self, client, node, key, to, *, quorum=None, timeout_s=QUORUM_S):
        write = self.journal.writes[key] = Write(key, node.name, agent_on(to))

        def attempt():
            try:
                return client.notify(
                    write.to, payload_of(key), dedupe_key=key, quorum=quorum, timeout_s=timeout_s
                )
            except MeshnodeError as error:
                write.unknown_outcomes += error.code == "outcome_unknown"
                if write.unknown_outcomes and "A retry is not needed" in str(error):
                    return None  # the ack has come back to this node before the message
                raise

        write.receipt = self.persist(node, attempt)
        write.stored = True
        self.receipts[node.name] += 1
        return write

    def persist(self, node, call):
        while node.name not in self.abandoned:
            try:
                return self._call(call)
            except MeshnodeError as error:
                if error.code not in self.expected[node.name] and node.name not in self.abandoned:
                    raise
                self.errors[error.code, str(error)] += 1
                time.sleep(RETRY_S)
        raise _Abandoned

    def _call(self, call):
        with self._turnstile:
            self._calling.add(call)
        try:
            return call()
        finally:
            self._calling.remove(call)

    def _send_for_ever(self, node, name):
        dice = random.Random(f"{self._seed} {name}")
        with self.client(node) as client:
            for number in count():
                self.send(client, node, f"{name}-{number}", dice.choice(self.mesh.nodes))
                pause_s = dice.uniform(0, 2 * self._pause_s)
                if self.ending.wait(0 if node.name in self._rushing else pause_s):
                    return

    def _read(self, node):
        """A confirmed ack is never repeated, since that would hide its loss."""
        journal, cursor = self.journal, None
        with self.client(node) as client:
            while not self.ending.wait(self._pause_s):
                page = self.persist(node, partial(client.inbox, after=cursor, wait_s=0.2))
                cursor = page.next_cursor
                for message in page:
                    journal.on_shown(message)
                due = {each.dedupe_key: each.id for each in page if self._is_due(each.dedupe_key)}
                journal.acks_tried.update(due)
                if self.persist(node, partial(self._ack, client, list(due.values()))):
                    journal.acked.update(dict.fromkeys(due, node.name))

    def _is_due(self, key):
        chosen = zlib.adler32(key.encode()) % 101 < 101 * self._acked_share
        return chosen and key not in self.journal.acked

    def _ack(self, client, ids):
        """False if a message has gone since it was read: erased, damaged or on a lost disk."""
        try:
            client.ack(ids)
        except MeshnodeError as error:
            if error.code != "not_found":
                raise
            return False
        return True
