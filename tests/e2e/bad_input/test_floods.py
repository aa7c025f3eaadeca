"""One client or peer that takes all it can, and the others who must still be served."""

import resource
import select
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest

from meshnode.client.identity import Identity
from meshnode.doors import api_socket
from meshnode.federation import channels
from meshnode.ipc import unix
from meshnode.ipc.frames import frame
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model import limits
from meshnode.model.errors import UnavailableError
from meshnode.trust.certificates import make_leaf
from meshnode.trust.keys import SigningKey
from meshnode.wire.v1.api_pb2 import Notify, ReadInbox, Request, Response
from meshnode.wire.v1.link_pb2 import Envelope, Frame, Ping
from meshnode.wire.v1.log_pb2 import Mail
from tests.e2e.fake_peer import FakePeer, LogWriter, mail_entry
from tests.e2e.raw_socket import RawSocket
from tests.e2e.rig import next_wake

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module", autouse=True)
def descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture(scope="module")
def nodes(shared_rig):
    return shared_rig.enrolled(["flooded", "other"])


@pytest.fixture(scope="module")
def node(nodes):
    return nodes[0]


@pytest.fixture
def others_are_served(nodes, new_agent, listen):
    """New sessions on both sockets, a quorum in each direction, a wake and a read."""

    def check():
        here, there = map(new_agent, nodes)
        wakes = listen(nodes[0], here)
        options = {"timeout_s": PATIENCE_S, "allow_unknown": True}
        out = here.notify(there.agent_id, "out", **options)
        back = there.notify(here.agent_id, "back", **options)
        assert out.quorum_met and back.quorum_met
        assert next_wake(wakes).inbox_row_id == back.id
        return [message.id for message in here.inbox()] == [back.id]

    return check


@pytest.fixture
def log_in(node):
    def log_in(agent):
        wire, identity = (
            wires.enter_context(RawSocket(node.home.api_socket)),
            Identity(node.home, agent),
        )
        wire.send(identity.login(identity.key(), wire.challenge))
        assert wire.read(Response) == Response()
        return wire

    with ExitStack() as wires:
        yield log_in


def pipelined(count, **call):
    return b"".join(frame(Request(id=number + 1, **call)) for number in range(count))


@contextmanager
def pushing(wire, data):
    """From a thread, since the node is meant to stop reading. Yields whether all was taken."""
    taken = threading.Event()

    def push():
        with suppress(OSError):
            wire.send(data)
            taken.set()

    thread = threading.Thread(target=push)
    thread.start()
    try:
        yield taken
    finally:
        wire.socket.shutdown(socket.SHUT_RDWR)
        thread.join()


def fill_a_page(agent):
    for _ in range(limits.PAGE_BYTES // limits.PAYLOAD_BYTES):
        agent.notify(agent.agent_id, "x" * limits.PAYLOAD_BYTES, quorum=1)


def test_an_agent_that_sends_and_never_reads(bob, log_in, others_are_served):
    wire, call = log_in(bob.agent_id), Notify(to=bob.agent_id, mail=Mail(dedupe_key="k"), quorum=1)
    with pushing(wire, pipelined(1, notify=call) * 200_000) as taken:
        assert bob.inbox(wait_s=PATIENCE_S).count == 1
        assert others_are_served() and not taken.is_set()


def test_requests_in_flight_stop_at_the_limits(bob, log_in, others_are_served):
    """A send behind waits that fill a limit is not read, so its message does not appear."""
    wait = ReadInbox(wait_ms=60_000, conversation_id="none")
    send = pipelined(1, notify=Notify(to=bob.agent_id, mail=Mail(dedupe_key="k"), quorum=1))
    for _ in range(api_socket.AGENT_REQUESTS // api_socket.SESSION_REQUESTS):
        log_in(bob.agent_id).send(pipelined(api_socket.SESSION_REQUESTS, inbox=wait) + send)
    assert others_are_served()
    log_in(bob.agent_id).send(pipelined(1, inbox=wait) + send)
    assert others_are_served()
    assert not bob.inbox().count


def test_thousands_of_waits(node, bob, log_in, others_are_served):
    waits = pipelined(api_socket.SESSION_REQUESTS, inbox=ReadInbox(wait_ms=60_000, peek=True))
    wires = [log_in(bob.agent_id) for _ in range(3)]
    for wire in wires:
        wire.send(waits)
    assert others_are_served()
    bob.notify(bob.agent_id, "for all of them", quorum=1)
    pages = [wire.read(Response).page for wire in wires for _ in range(api_socket.SESSION_REQUESTS)]
    assert {len(page.messages) for page in pages} == {1}


@pytest.mark.parametrize("wait_ms", [0, 60_000])
def test_huge_pages_are_made_only_as_they_are_read(bob, log_in, others_are_served, wait_ms):
    fill_a_page(bob)
    wire = log_in(bob.agent_id)
    wire.send(pipelined(100, inbox=ReadInbox(wait_ms=wait_ms, peek=True)))
    assert others_are_served()
    wire.socket.recv(1, socket.MSG_PEEK)  # the first page is made before the ack empties the rest
    bob.ack(all=True)
    full = [bool(wire.read(Response).page.messages) for _ in range(4 * api_socket.SESSION_SLOTS)]
    assert full[0] and not full[-1]


def test_an_agent_that_leaves_too_much_unread_loses_sessions(bob, log_in, others_are_served):
    fill_a_page(bob)
    wires = [log_in(bob.agent_id) for _ in range(api_socket.UNREAD_BYTES // limits.PAGE_BYTES + 10)]
    for wire in wires:
        wire.send(pipelined(1, inbox=ReadInbox(peek=True)))
    for wire in wires:
        wire.socket.recv(1, socket.MSG_PEEK)
    assert others_are_served()
    poll = select.poll()
    for wire in wires:
        poll.register(wire.socket, select.POLLHUP)
    kept = (len(wires) - len(poll.poll(0))) * (limits.PAGE_BYTES - limits.PAYLOAD_BYTES)
    assert 0.9 * api_socket.UNREAD_BYTES < kept < 1.1 * api_socket.UNREAD_BYTES


def test_one_agent_cannot_take_every_session(bob, log_in, others_are_served):
    for _ in range(limits.AGENT_SESSIONS):
        log_in(bob.agent_id)
    with pytest.raises(UnavailableError, match="already has"):
        bob.inbox()
    assert others_are_served()


def test_a_thousand_idle_sockets_on_each_door(shared_rig, node, others_are_served):
    port = (node.config.listen.host, node.config.listen.port)
    with ExitStack() as idle:
        for _ in range(1000):
            idle.enter_context(unix.connect(node.home.api_socket, PATIENCE_S))
            idle.enter_context(unix.connect(node.home.hub_socket, PATIENCE_S))
            idle.enter_context(socket.create_connection(port, PATIENCE_S))
        with FakePeer(node, make_leaf(new_peer(shared_rig, node))) as caller:
            assert caller.expect("access")
        assert others_are_served()


def test_the_port_takes_peers_again_after_too_many_sockets(shared_rig, node, others_are_served):
    port, leaf = (
        (node.config.listen.host, node.config.listen.port),
        make_leaf(new_peer(shared_rig, node)),
    )

    def links():
        with suppress(grpc.RpcError), FakePeer(node, leaf) as caller:
            return caller.expect("access")

    with ExitStack() as idle:
        for _ in range(limits.CONNECTIONS + 100):
            idle.enter_context(socket.create_connection(port, PATIENCE_S))
        assert others_are_served()
    assert wait_for("the port to have room", links)


def new_peer(rig, node):
    """The key of a peer that never runs."""
    peer = rig.add(f"peer-{len(rig.nodes)}", listen=None)
    node.enroll(peer)
    return SigningKey.load(peer.home.node_key)


def test_a_peer_that_sends_millions_of_frames_and_reads_nothing(
    shared_rig, node, others_are_served
):
    key = new_peer(shared_rig, node)
    ping = Envelope(frames=[Frame(ping=Ping())]).SerializeToString()
    with FakePeer(node, make_leaf(key)) as caller:
        caller.expect("access")
        for _ in range(8):
            caller._outgoing.put(ping * (channels.MESSAGE_BYTES // len(ping)))
        caller.expect("ping")
        assert others_are_served()


def test_a_peer_that_ignores_its_window_loses_its_link(shared_rig, node, others_are_served):
    key = new_peer(shared_rig, node)
    writer = LogWriter(key)
    big = [Frame(batch=writer.batch(mail_entry("eve", "eve", f"{n:0500000}"))) for n in range(8)]
    with FakePeer(node, make_leaf(key)) as caller:
        caller._outgoing.put(Envelope(frames=big).SerializeToString())
        assert "more than its window" in caller.expect("bye").reason
    assert others_are_served()
