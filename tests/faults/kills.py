"""SIGKILL and SIGSTOP at random, on one node or on several at once."""

import random
import time
from collections import Counter

from meshnode.lab.mesh import LabNode
from tests.faults.audit import audit
from tests.faults.findings import Findings
from tests.faults.load import Load
from tests.faults.nodes import four_nodes, kill, pause, resume

VICTIMS = (1, 1, 1, 1, 1, 2, 2, 3, 4)
LONG_PAUSE_EVERY = 25  # rounds


def kills(count, seed):
    """`count` kills of nodes under load. Those of nodes that are starting come on top."""
    findings, tally, dice = Findings(), Counter(), random.Random(seed)
    with four_nodes(node_type=LabNode) as mesh:
        with Load(mesh, seed) as load:
            while (left := count - tally["kills"]) > 0:
                tally["rounds"] += 1
                _round(load, dice, min(left, dice.choice(VICTIMS)), tally)
            load.advance(mesh.nodes, 10)
        findings.figures |= tally
        findings.require(tally["kills with writes in flight"], "no kill met a write in flight")
        findings.require(tally["pauses"], "no node was paused")
        audit(load, findings)
    return findings


def _round(load, dice, size, tally):
    mesh = load.mesh
    victims = dice.sample(mesh.nodes, size)
    others = [node for node in mesh.nodes if node not in victims]
    sleepers = dice.sample(others, dice.randint(0, len(others)))
    with load.rushing(victims):
        load.advance(victims, dice.randint(5, 40))
        pause(sleepers)
        time.sleep(dice.uniform(0, 0.005))
        unknown = {node: load.journal.unknown_outcomes(node.name) for node in victims}
        kill(victims)
    time.sleep(dice.uniform(0, 0.3))
    if dice.random() < 0.2:
        victims[0].launch()
        time.sleep(dice.uniform(0.2, 0.8))
        kill(victims[:1])
        tally["further kills, within 0.8 s of a launch"] += 1
    mesh.start(victims)
    resume(sleepers)
    tally["kills"] += size
    tally["kills with writes in flight"] += sum(
        load.journal.unknown_outcomes(node.name) > before for node, before in unknown.items()
    )
    tally["pauses"] += len(sleepers)
    if tally["rounds"] % LONG_PAUSE_EVERY == 0:
        _outlast_keepalive(load, dice.choice(mesh.nodes))
        tally["further pauses, until the links were dropped"] += 1


def _outlast_keepalive(load, sleeper):
    """Its peers give their links up, while it still believes in them."""

    def is_given_up():
        statuses = (node.status() for node in load.mesh.nodes if node is not sleeper)
        peers = (peer for status in statuses for peer in status["peers"])
        return not any(peer["connected"] for peer in peers if peer["name"] == sleeper.name)

    load.advance([sleeper], 20)
    pause([sleeper])
    load.wait_for(f"the links with {sleeper.name} to be dropped", is_given_up)
    resume([sleeper])
