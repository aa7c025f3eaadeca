"""Four nodes on loopback, and the signals that befall them."""

import signal
from contextlib import contextmanager
from pathlib import Path

from meshnode.lab.mesh import PATIENCE_S, LabMesh, wait_for
from tests.e2e.fork_server import ForkedNode

NAMES = ("a", "b", "c", "d")


@contextmanager
def four_nodes(folders=None, node_type=ForkedNode, **settings):
    """Full replicas with a quorum of 2. `folders` gives, by name, where a home goes."""
    with LabMesh(node_type) as mesh:
        scratch = mesh.path
        for name in NAMES:
            mesh.path = (folders or {}).get(name, scratch)
            mesh.add(name, **settings)
        mesh.path = scratch
        mesh.start(mesh.nodes)
        mesh.join_all()
        mesh.converge()
        yield mesh


def kill(nodes):
    """All get the signal before any is waited for."""
    for node in nodes:
        assert node.process.poll() is None, f"{node.name} had ended by itself: {log_tail(node)}"
        node.process.kill()
    for node in nodes:
        node.kill()


def stop(node):
    """With SIGTERM."""
    node.process.terminate()
    wait_for_exit(node)


def wait_for_exit(node):
    status = node.process.wait(PATIENCE_S)
    node.process = None
    assert status == 0, f"{node.name} stopped with status {status}: {log_tail(node)}"


def pause(nodes):
    """Returns once every thread stands still, so none is in the middle of a sync."""
    for node in nodes:
        node.process.send_signal(signal.SIGSTOP)
    wait_for("the nodes to stand still", lambda: all(map(_stands_still, nodes)))


def resume(nodes):
    for node in nodes:
        node.process.send_signal(signal.SIGCONT)


def log_tail(node):
    return node.home.log.read_text(errors="replace")[-2000:]


def _stands_still(node):
    try:
        stats = [path.read_text() for path in Path(f"/proc/{node.process.pid}/task").glob("*/stat")]
    except (FileNotFoundError, ProcessLookupError):  # a thread has just ended
        return False
    return all(stat.rpartition(")")[2].split()[0] == "T" for stat in stats)
