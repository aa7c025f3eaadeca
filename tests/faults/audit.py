"""After a fault: compares every node's mail with what the clients were told."""

import json
import subprocess
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from meshnode.lab.mesh import wait_for
from meshnode.model import limits
from meshnode.model.errors import MeshnodeError
from tests.faults.journal import payload_of
from tests.faults.load import agent_on

BODIES_S = 20.0
"""How long bodies may follow their headers, which alone count as lag."""


def audit(load, findings, *, lost=()):
    """`lost` names the nodes whose disks were lost. Of their word, only a met quorum binds.

    An agent reads only on its own hosts, so this ends by making every node a host of every agent.
    """
    try:
        _audit(load, findings, lost)
    except Exception:  # the figures of a long run are still wanted
        findings.failures.append(f"the audit broke off: {traceback.format_exc()}")


def _audit(load, findings, lost):
    mesh, journal = load.mesh, load.journal
    running = [node for node in mesh.nodes if node.process]
    findings.figures |= journal.figures()
    acked = {key for key, node in journal.acked.items() if node not in lost}
    promised = {
        key
        for key, write in journal.writes.items()
        if write.met_quorum or (write.stored and write.node not in lost)
    }
    findings.require(promised and acked, "the load wrote or acked nothing")
    findings.require_none(journal.garbled, "messages were shown with another text")
    findings.require_none(journal.unread_again & acked, "acked messages were shown as unread")
    if any(node.config.retention < 3600 for node in running):
        promised -= journal.acks_tried  # whose text their reader has checked, and may be erased

    mesh.converge()
    mail = {node.name: _settled_mail(node, mesh, promised) for node in running}
    for name, messages in mail.items():
        _check_mail(name, messages, journal, promised, acked, findings)
    copies = [Counter(each.dedupe_key for each in messages) for messages in mail.values()]
    findings.figures |= {
        "nodes checked": len(running),
        "lost": len({key for each in copies for key in promised - each.keys()}),
        "duplicated": len({key for each in copies for key in each if each[key] > 1}),
    }
    mesh.converge()
    _check_nodes(running, findings)


def mail_on(node, agents):
    """All of it, unmarked."""
    messages = []
    for agent in agents:
        with node.agent(agent) as client:
            read = partial(client.inbox, include_acked=True, peek=True, limit=limits.PAGE_ROWS)
            messages += (page := read())
            while page.has_more:
                messages += (page := read(after=page.next_cursor))
    return messages


def _settled_mail(node, mesh, promised):
    messages = []

    def is_whole():
        messages[:] = mail_on(node, map(agent_on, mesh.nodes))
        return promised <= {message.dedupe_key for message in messages}

    try:
        wait_for("the bodies", is_whole, BODIES_S)
    except MeshnodeError:
        is_whole()  # raises again, unless it was the wait that failed
    return messages


def _check_mail(name, messages, journal, promised, acked, findings):
    copies = Counter(message.dedupe_key for message in messages)
    read = {message.dedupe_key for message in messages if message.read}
    wrong = (each.dedupe_key for each in messages if not _is_as_sent(each, journal))
    for cases, what in (
        (promised - copies.keys(), "lost writes"),
        ((key for key in copies if copies[key] > 1), "duplicated writes"),
        (wrong, "messages that are not as they were sent"),
        ((acked & copies.keys()) - read, "lost acks"),
        (read - journal.acks_tried, "acks that nobody made"),
    ):
        findings.require_none(cases, f"{what} on {name}")


def _is_as_sent(message, journal):
    write = journal.writes.get(message.dedupe_key)
    return (
        write is not None
        and (message.payload, message.to, message.origin)
        == (payload_of(write.key), write.to, write.node)
        and (write.receipt is None or write.receipt.id == message.id)
        and not message.conflict
    )


def _check_nodes(nodes, findings):
    with ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(_verify, nodes))
    for node, verdict in zip(nodes, verdicts, strict=True):
        findings.require(verdict.get("ok"), f"verify fails on {node.name}: {verdict}")
        status = node.status()
        findings.require(not status["held"], f"{node.name} holds {status['held']} entries")
        alerts = (alert for alert in status["alerts"] if "is registered on" not in alert)
        findings.require_none(alerts, f"alerts on {node.name}")
        _, logged, rest = node.home.log.read_text(errors="replace").partition("Traceback")
        findings.require(not logged, f"{node.name} logged a traceback{rest[:2000]}")
    sizes = {(verdict.get("entries"), verdict.get("logs")) for verdict in verdicts}
    findings.require(len(sizes) == 1, f"the nodes differ in their entries and logs: {sizes}")
    findings.figures["entries and logs verified on each node"] = sizes.pop()


def _verify(node):
    """With no time limit, since it takes as long as the run has made the store."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with node.popen(node.command("verify", "--json"), **pipes) as process:
        out, err = process.communicate()
    assert out and "Traceback" not in err, err
    verdict = json.loads(out)
    return verdict | {"ok": verdict["ok"] and process.returncode == 0}
