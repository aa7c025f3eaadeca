"""All four nodes lose their power at once: only what had reached the device comes back."""

import random
import time

from tests.faults.audit import audit
from tests.faults.disks import ext4
from tests.faults.findings import Findings
from tests.faults.load import Load
from tests.faults.nodes import NAMES, four_nodes, kill, pause

UNSYNCED = b"This was written, and never synced."


def power_cuts(count, seed):
    findings, dice = Findings(), random.Random(seed)
    in_flight = forgetful = 0
    with ext4(128 + 16 * count) as disk, four_nodes(dict.fromkeys(NAMES, disk.path)) as mesh:
        with Load(mesh, seed) as load:
            for number in range(count):
                load.advance(mesh.nodes, dice.randint(10, 100))
                with load.rushing(mesh.nodes):
                    load.advance(mesh.nodes, dice.randint(5, 100))
                    time.sleep(dice.uniform(0, 0.005))
                    unknown = load.journal.unknown_outcomes()
                    pause(mesh.nodes)
                canary = disk.path / f"canary-{number}"
                canary.write_bytes(UNSYNCED)
                disk.copy_unsynced()
                kill(mesh.nodes)
                with load.held():  # an open key file would keep the disk mounted
                    disk.come_back_from_copy()
                forgetful += not canary.exists() or canary.read_bytes() != UNSYNCED
                mesh.start(mesh.nodes)
                in_flight += load.journal.unknown_outcomes() > unknown
            load.advance(mesh.nodes, 10)
        findings.figures |= {
            "power cuts": count,
            "cuts with writes in flight": in_flight,
            "cuts that lost an unsynced file": forgetful,
        }
        findings.require(in_flight, "no cut met a write in flight")
        findings.require(forgetful == count, "an unsynced file outlived a cut")
        audit(load, findings)
    return findings
