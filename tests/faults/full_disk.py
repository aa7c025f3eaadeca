"""Another program fills the disk of one node, and later makes room again."""

from itertools import count

from meshnode import MeshnodeError
from tests.e2e.rig import ask, cli, refused
from tests.faults.audit import audit, mail_on
from tests.faults.disks import tmpfs
from tests.faults.findings import Findings
from tests.faults.journal import Write, payload_of
from tests.faults.load import Load, agent_on
from tests.faults.nodes import four_nodes, kill, stop, wait_for_exit

FULL = "the disk is full"


def full_disk(size_mib, seed):
    findings = Findings()
    with tmpfs(size_mib) as disk, four_nodes({"a": disk.path}) as mesh:
        node, peer, *_ = mesh.nodes
        with Load(mesh, seed, pause_s=0.15) as load:
            load.advance(mesh.nodes, 8)
            load.expected[node.name].add("storage")
            kept = _keys_on(node)
            assert kept

            disk.fill()
            _check_while_full(load, node, peer, kept, "running")
            kill([node])
            disk.fill()
            node.start()
            _check_while_full(load, node, peer, kept, "killed")
            _recover(load, node, disk)

            # A clean stop gives the WAL and its index back, and a start needs room for them.
            stop(node)
            disk.fill()
            assert len(ask(node, "peer", "list")["peers"]) == 3
            disk.fill()
            node.start()
            _check_while_full(load, node, peer, kept, "stopped")
            cli(node, "down")
            wait_for_exit(node)
            disk.fill()
            node.start()
            assert kept <= _keys_on(node)
            _recover(load, node, disk)
        refusals = {text: n for (code, text), n in load.errors.items() if code == "storage"}
        findings.figures["calls refused"] = sum(refusals.values())
        findings.require_none((text for text in refusals if FULL not in text), "unclear refusals")
        audit(load, findings)
    return findings


def _check_while_full(load, node, peer, kept, name):
    _write_until_refused(load, node, name)
    load.wait_for("the alert", lambda: any(FULL in alert for alert in node.status()["alerts"]))
    me = ("--agent-id", agent_on(node))
    assert FULL in refused(node, "notify", *me, "--to", agent_on(peer), "--payload", "x" * 50_000)
    assert ask(node, "inbox", *me, "--all")["messages"]
    assert kept <= _keys_on(node)

    with load.client(peer) as client:
        write = load.send(client, peer, f"{name}-for-all-four", node, quorum=4)
    assert not write.met_quorum, "the full node acked what it cannot have stored"
    assert write.key not in _keys_on(node)
    load.advance([peer], 2)


def _write_until_refused(load, node, name):
    """The refused write stays out of the journal, so the audit fails if it turns up anywhere."""
    numbers = count()

    def is_refused():
        key = f"{name}-{next(numbers)}"
        load.journal.writes[key] = write = Write(key, node.name, agent_on(node))
        try:
            write.receipt = client.notify(write.to, payload_of(key), dedupe_key=key)
        except MeshnodeError as error:
            assert FULL in str(error), error
            assert error.code in ("storage", "outcome_unknown")
            return error.code == "storage" and load.journal.writes.pop(key)
        write.stored = True
        return False

    with load.client(node) as client:
        load.wait_for("a write to be refused", is_refused)


def _recover(load, node, disk):
    process = node.process
    disk.make_room()
    load.wait_for("the alert to end", lambda: not node.status()["alerts"])
    load.advance(load.mesh.nodes, 3)
    assert process.poll() is None


def _keys_on(node):
    return {message.dedupe_key for message in mail_on(node, [agent_on(node)])}
