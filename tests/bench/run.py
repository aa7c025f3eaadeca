"""The order of a run. Its results are saved after each part, so an interrupted run keeps them."""

import compileall
import json
import sys
from pathlib import Path

import meshnode
from tests.bench import chart, report
from tests.bench.comparison import compare
from tests.bench.conditions import measure_conditions
from tests.bench.growth import measure_growth
from tests.bench.memory import measure_memory
from tests.bench.rest import measure_rest
from tests.bench.systems import NAMES

PARTS = ("comparison", "conditions", "growth", "rest", "memory")


async def run(parts, sizes, folder):
    compileall.compile_dir(Path(meshnode.__file__).parent, quiet=1)
    folder.mkdir(parents=True, exist_ok=True)
    compared, alone = {}, {}
    for part in parts:
        if part == "comparison":
            compared = await _comparison(sizes)
        elif part == "conditions":
            rounds = [await measure_conditions(sizes) for _ in _rounds(part, sizes)]
            alone |= report.summarise(rounds)
        elif part == "rest":
            alone |= report.summarise([await measure_rest(sizes) for _ in _rounds(part, sizes)])
        elif part == "memory":
            for rounds in await measure_memory(sizes):
                alone |= report.summarise(rounds)
        else:
            print(f"growth: writing {sizes.large_store:,} messages", file=sys.stderr)
            alone |= report.summarise(await measure_growth(sizes))
        results = report.document(sizes, compared, alone)
        (folder / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
        if part == "comparison":
            chart.draw(results["systems"], folder / "bench.svg")
    return results


async def _comparison(sizes):
    """Each round starts with another system, so that none is always first."""
    rounds = {name: [] for name in NAMES}
    for number in _rounds("comparison", sizes):
        first = number % len(NAMES)
        for name in NAMES[first:] + NAMES[:first]:
            rounds[name].append(await compare(name, sizes))
    return {name: report.summarise(each) for name, each in rounds.items()}


def _rounds(part, sizes):
    for number in range(sizes.rounds):
        print(f"{part}: round {number + 1} of {sizes.rounds}", file=sys.stderr)
        yield number
