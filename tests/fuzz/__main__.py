"""Fuzzes at length with atheris, which is not among the development requirements.

    python -m tests.fuzz [--seconds 30] [--out build/fuzz] [TARGET...]

Each target gets that long. Its corpus, its log and any input that fails are kept in `--out`.
"""

import argparse
import os
import re
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutation import mutated
from tests.fuzz.target import all_targets

INPUT_BYTES = 16_384


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    with atheris.instrument_imports(include=["meshnode"], exclude=["meshnode.wire"]):
        known = all_targets()
    if not known.keys() >= set(options.targets):
        parser.error(f"the targets are: {', '.join(known)}")
    names = options.targets or known
    passed = [supervise(known[name], options.out / name, options.seconds) for name in names]
    sys.exit(0 if all(passed) else 1)


def supervise(target, corpus, seconds):
    """In a process of its own, because libFuzzer ends the one that it runs in."""
    corpus.mkdir(parents=True, exist_ok=True)
    log = corpus.with_suffix(".log")
    with log.open("wb") as file, tempfile.TemporaryDirectory(prefix="meshnode-fuzz-") as scratch:
        process = get_context("fork").Process(
            target=fuzz, args=(target, corpus, seconds, file, scratch)
        )
        process.start()
        process.join()
    runs = re.findall(r"(?m)^#(\d+)", log.read_text(errors="replace")) or [0]
    verdict = f"FAILED: see {log}" if process.exitcode else "ok"
    print(f"{corpus.name:18}{int(runs[-1]):>10,} runs  {verdict}", flush=True)
    return not process.exitcode


def fuzz(target, corpus, seconds, log, scratch):
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log.fileno(), stream.fileno())
    tempfile.tempdir = scratch
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [
        f"-max_total_time={seconds}",
        f"-max_len={INPUT_BYTES}",
        f"-artifact_prefix={corpus}-",
        "-timeout=60",
    ]
    atheris.Setup([corpus.name, *flags, str(corpus)], target.run, custom_mutator=mutate)
    atheris.Fuzz()


def mutate(data, limit, seed):
    random = Random(seed)
    return (mutated(data, random) if random.random() < 0.7 else atheris.Mutate(data, limit))[:limit]


main()
