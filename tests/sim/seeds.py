"""Runs seeds and reports on them."""

import gc
import logging
import sys
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache

from meshnode.trust import keys, records
from tests.sim.promises import BrokenPromiseError
from tests.sim.run import Run, kind_of

_EXPECTED_COMPLAINTS = (
    "meshnode.record.repair.damage",
    "meshnode.record.store",
    "meshnode.features.mail.catch_up",
)


@dataclass(frozen=True)
class Result:
    seed: int
    cpu_s: float
    tried: Counter
    effects: Counter
    trace: list[str]
    failure: str | None
    promise: str | None
    """The one that was broken. None if the run passed, or ended with any other error."""


def run_seed(seed, tracing=False):
    started, failure, promise = time.process_time(), None, None
    with _economy(brief=kind_of(seed) == "ordinary"):
        run = Run(seed, tracing)
        try:
            run.play()
        except BrokenPromiseError as broken:
            failure, promise = str(broken), broken.promise
        except Exception:
            failure = traceback.format_exc()
        run.mesh.stop()
        for disk in run.mesh.checker.histories:
            disk.discard()
    world, cpu_s = run.mesh.world, time.process_time() - started
    return Result(seed, cpu_s, +run.tried, +world.effects, world.trace, failure, promise)


def describe_failure(result, lines=40):
    """Replays the seed for its trace. The frames are left out unless `--trace` asks for them."""
    trace = [line for line in run_seed(result.seed, tracing=True).trace if " -> " not in line]
    return "\n".join(
        [
            *trace[-lines:],
            f"Seed {result.seed} failed. {result.failure}",
            f"Replay it with: python -m tests.sim --first {result.seed} --seeds 1 --trace",
        ]
    )


@cache
def _shortcuts():
    """Every node checks every signature and record, but the same bytes need the work only once."""
    modules = [module for name, module in sys.modules.items() if name.startswith("meshnode.")]
    return [
        (module, pure, remembering)
        for pure in (keys.is_signed, records.decode_membership)
        for remembering in [lru_cache(maxsize=8192)(pure)]
        for module in modules
        if vars(module).get(pure.__name__) is pure
    ]


@contextmanager
def _economy(brief):
    for module, pure, remembering in _shortcuts():
        setattr(module, pure.__name__, remembering)
    for name in _EXPECTED_COMPLAINTS:
        logging.getLogger(name).disabled = True
    if brief:
        gc.disable()
    try:
        yield
    finally:
        gc.enable()
        for name in _EXPECTED_COMPLAINTS:
            logging.getLogger(name).disabled = False
        for module, pure, _ in _shortcuts():
            setattr(module, pure.__name__, pure)
