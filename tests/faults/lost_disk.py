"""One node's disk is lost for good, when its latest writes are on just one other node."""

import random
import shutil

from tests.faults.audit import audit
from tests.faults.findings import Findings
from tests.faults.load import Load
from tests.faults.nodes import four_nodes, kill


def lost_disk(writes, seed):
    """The victim makes that many writes while it has only one peer."""
    findings, dice = Findings(), random.Random(seed)
    with four_nodes() as mesh:
        victim, witness, *absent = dice.sample(mesh.nodes, 4)
        with Load(mesh, seed, pause_s=0.1) as load:
            load.advance(mesh.nodes, 5)
            kill(absent)
            earlier = set(load.journal.writes)
            with load.rushing([victim]):
                load.advance([victim], writes)
                load.abandoned.add(victim.name)
                kill([victim])
            victim.home.path.rename(mesh.path / "lost")
            shutil.rmtree(mesh.path / "lost")
            mesh.start(absent)
            load.advance([witness, *absent], 5)
        latest = [
            write
            for key, write in load.journal.writes.items()
            if write.node == victim.name and key not in earlier
        ]
        at_risk = sum(write.met_quorum for write in latest)
        findings.figures["writes whose quorum was the lost node and one other"] = at_risk
        findings.figures["writes cut short"] = sum(not write.stored for write in latest)
        findings.require(at_risk, "the victim met no quorum with its last peer")
        audit(load, findings, lost=[victim.name])
    return findings
