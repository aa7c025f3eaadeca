"""Steady load for a long time, in which memory and descriptors must stay flat.

The rule: the first quarter of the run is warm-up. From the second quarter to the last, the median
of a node's samples may rise by no more than `ALLOWED`.
"""

import random
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from statistics import median

from meshnode import UnavailableError, WakeListener
from meshnode.lab.mesh import LabNode
from meshnode.record.sqlite.database import read_only_uri
from tests.faults.audit import audit
from tests.faults.findings import Findings
from tests.faults.load import Load, agent_on
from tests.faults.nodes import four_nodes, kill, stop

ALLOWED = {"RSS in KiB": 2048, "descriptors": 2, "threads": 2}
SAMPLES = 240
RESTART_S = 45.0
VISIT_S = 1.0
"""The mean stay of a listener, and of a client that connects for one message."""


def soak(seconds, seed):
    findings, visits = Findings(), Counter()
    with four_nodes(node_type=LabNode, retention=max(1, min(5, seconds // 8))) as mesh:
        *steady, restless = mesh.nodes
        with Load(mesh, seed, pause_s=0.8, acked_share=0.95) as load:
            for node in mesh.nodes:
                load.spawn(_visit, load, node, random.Random(f"{seed} {node.name}"), visits)
            load.spawn(_restart, load, restless, min(RESTART_S, seconds / 3), visits)
            samples = _watch(load, steady, seconds)
        cpu_s = sum(node.status()["cpu_s"] for node in steady) / len(steady)
        erased = min(map(_erased, mesh.nodes))
        findings.figures |= {"seconds": seconds, **visits, "erased on each node, at least": erased}
        findings.figures["CPU of a steady node"] = f"{cpu_s / seconds:.1%} of a core"
        for what in ("restarts", "listeners", "wakes", "short-lived clients"):
            findings.require(visits[what], f"there were no {what}")
        findings.require(erased, "retention erased nothing on some node")
        for name, series in samples.items():
            judge(name, series, findings)
        audit(load, findings)
    return findings


def judge(name, samples, findings):
    size = len(samples) // 4
    quarters = [samples[start : start + size] for start in range(0, 4 * size, size)]
    for what, allowed in ALLOWED.items():
        medians = [round(median(sample[what] for sample in quarter)) for quarter in quarters]
        peak, rise = max(sample[what] for sample in samples), medians[3] - medians[1]
        findings.figures[f"{what} of {name}, by quarter"] = f"{medians}, peak {peak}"
        findings.require(rise <= allowed, f"{what} of {name} rose by {rise}; {allowed} is allowed")


def _watch(load, nodes, seconds):
    samples, began = {node.name: [] for node in nodes}, time.monotonic()
    for number in range(1, SAMPLES + 1):
        time.sleep(max(0, began + seconds * number / SAMPLES - time.monotonic()))
        assert not load.crashes, f"a client has failed: {load.crashes[0]}"
        for node in nodes:
            samples[node.name].append(_sample(node))
    return samples


def _sample(node):
    assert node.process.poll() is None, f"{node.name} has ended by itself"
    folder = Path(f"/proc/{node.process.pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        "RSS in KiB": int(status["VmRSS"].split()[0]),
        "descriptors": len(list((folder / "fd").iterdir())),
        "threads": int(status["Threads"]),
    }


def _visit(load, node, dice, visits):
    for number in count():
        with suppress(UnavailableError), WakeListener(agent_on(node), home=node.home.path) as wakes:
            visits["listeners"] += 1
            with load.client(node) as client:
                load.send(client, node, f"{node.name}-visit-{number}", node)
                load.persist(node, client.agents)
            visits["short-lived clients"] += 1
            leave_at = time.monotonic() + dice.uniform(0.1, 2 * VISIT_S)
            while (left_s := leave_at - time.monotonic()) > 0 and (wake := wakes.wait(left_s)):
                visits["wakes"] += wake.reason == "wake"
        if load.ending.wait(dice.uniform(0, VISIT_S)):
            return


def _restart(load, node, every_s, visits):
    """By SIGKILL and SIGTERM in turn."""
    while not load.ending.wait(every_s):
        stop(node) if visits["restarts"] % 2 else kill([node])
        node.start()
        visits["restarts"] += 1


def _erased(node):
    with closing(sqlite3.connect(read_only_uri(node.home.store), uri=True)) as db:
        return db.execute("SELECT count(*) FROM entries WHERE erased").fetchone()[0]
