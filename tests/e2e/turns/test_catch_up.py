"""An agent moves to a new host, whose catch-up stops between the old mail and its acks."""

import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from meshnode import WakeListener
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model import limits
from meshnode.wire.v1.api_pb2 import MakeInvite, Request, UseInvite
from tests.e2e.rig import acting, cli, next_wake, payloads, send_many, stop
from tests.e2e.runners.hooks import HookSession
from tests.e2e.runners.workers import WorkerFolder

pytestmark = pytest.mark.processes

HANDLED = 300


class Valve:
    """A way to a node that carries only so many of its bytes until it is opened."""

    def __init__(self, address, target, most_bytes):
        self.opened = threading.Event()
        self._left = most_bytes
        self._sockets = [socket.create_server((address.host, address.port))]
        threading.Thread(target=self._accept, args=(target,), daemon=True).start()

    def close(self):
        self.opened.set()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self, target):
        with suppress(OSError):
            while True:
                self._sockets.append(near := self._sockets[0].accept()[0])
                self._sockets.append(far := socket.create_connection((target.host, target.port)))
                for way in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink, is_counted):
        with suppress(OSError):
            while data := source.recv(65536):
                self._left -= len(data) * is_counted
                if self._left < 0:
                    self.opened.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_acked_mail_starts_no_work_on_a_replacement_host(rig, stack, tmp_path):
    door = rig.free_address()
    root, old = rig.add("root", advertise=(door,)), rig.add("old")
    new = rig.add("new", listen=None)
    rig.start(rig.nodes)
    valve = Valve(door, root.config.listen, limits.MIB)
    stack.callback(valve.close)
    token = root.call(Request(invite=MakeInvite(uses=2)))["token"]
    old.call(Request(join=UseInvite(token=token)))
    with root.agent("alice") as alice, old.agent("bob") as bob:
        for _ in range(3):  # these lie before the acks in the old host's log
            bob.notify("alice", "x" * limits.PAYLOAD_BYTES, timeout_s=PATIENCE_S)
        send_many(root, alice, bob, HANDLED)
        alice.notify("bob", "never handled", timeout_s=PATIENCE_S)
        bob.ack(list(bob.inbox(limit=HANDLED)))
    wait_for("the acks", lambda: all(not peer["lag"] for peer in old.status()["peers"]))
    old.kill()

    bob, carol = (stack.enter_context(new.agent(name)) for name in ("bob", "carol"))
    workers = stack.enter_context(WorkerFolder(tmp_path))
    new.call(Request(join=UseInvite(token=token)))
    kept = f"keeps back {HANDLED + 1} messages"
    wait_for("the old mail", lambda: bob.inbox(include_acked=True, newest=True, peek=True).count)
    assert payloads(bob.inbox()) == []
    new.kill()
    new.start()

    ran = cli(new, "inbox", *acting(bob), "--wait", "--timeout=0.1s")
    assert "0 messages; 0 unread" in ran.out and kept in ran.err
    assert HookSession(new, bob).fire("SessionStart") is None
    assert not bob.wait_for_turn(0)
    listener = stack.enter_context(WakeListener("bob", home=new.home.path))
    assert next_wake(listener, skipping=()).inbox_count == 0

    live = carol.notify("bob", "live", quorum=1)
    assert next_wake(listener).inbox_row_id == live.id
    page = bob.inbox()
    assert payloads(page) == ["live"]
    assert "Marked 1 message" in cli(new, "ack", *acting(bob), "--all").out

    valve.opened.set()
    wake = next_wake(listener)
    assert wake.inbox_count == 1
    assert "Marked 0" in cli(new, "ack", *acting(bob), "--through", page.next_cursor).out
    later = bob.inbox(after=page.next_cursor, peek=True)
    assert (payloads(later), later.warning) == (["never handled"], None)
    worker = workers.start(new.command("run", *acting(bob), "--json", "--debounce=0", "--", "true"))
    assert worker.until("done")["handled"] == [wake.inbox_row_id]
    cli(new, "verify")


def test_mail_that_was_read_before_it_was_kept_back_can_be_acked_through_its_cursor(rig):
    a, b = rig.enrolled("ab")
    bob = a.agent("bob")
    b.agent("bob")
    a.agent("alice").notify("bob", "handled")
    rig.converge()
    cursor = bob.inbox().next_cursor
    b.kill()
    stop(a)
    a.start()
    assert "Marked 1 message" in cli(a, "ack", *acting(bob), "--through", cursor).out
