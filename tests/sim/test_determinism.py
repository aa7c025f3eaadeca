"""A seed replays a run exactly, in any process."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from meshnode.trust.scope import EVERYTHING, NOTHING
from tests.sim.mesh import Mesh
from tests.sim.seeds import run_seed


def digest_of_run(seed):
    mesh = Mesh(seed=seed)
    chance = mesh.world.random
    for node in mesh:
        node.register(node.name)
    for step in range(60):
        one, other = chance.sample(list(mesh), 2)
        one.send(one.name, other.name, f"{step}", w=3)
        mesh.run(chance.choice([0.001, 0.2]))
        if step % 7 == 0:
            one.restart()
        elif step % 3 == 0:
            one.allow(other, chance.choice([EVERYTHING, NOTHING]))
    traces = [run_seed(each, tracing=True).trace for each in range(seed, seed + 6)]
    return hashlib.sha256(repr([mesh.world.trace, traces]).encode()).hexdigest()


def test_a_run_depends_on_its_seed_and_not_on_hash_order():
    script = f"from {__name__} import digest_of_run; print(digest_of_run(1))"
    elsewhere = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": order},
            text=True,
        ).strip()
        for order in ("1", "2")
    }
    assert elsewhere == {digest_of_run(1)} != {digest_of_run(2)}
