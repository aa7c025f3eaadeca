"""The order of a run. Its results are saved after each part, so an interrupted run keeps them."""

import compileall
import json
import sys
from contextlib import ExitStack
from pathlib import Path

import meshnode
from tests.bench import chart, report
from tests.bench.conditions import measure_conditions
from tests.bench.growth import measure_growth
from tests.bench.memory import measure_memory
from tests.bench.one_round import in_process_of_its_own
from tests.bench.release import installed_release_1
from tests.bench.systems import NAMES, RELEASE_1

PARTS = ("comparison", "startup", "conditions", "growth", "rest", "memory")
PARTS_WITH_RELEASE_1 = {"comparison", "startup", "rest"}


async def run(parts, sizes, folder, names=NAMES):
    compileall.compile_dir(Path(meshnode.__file__).parent, quiet=1)
    folder.mkdir(parents=True, exist_ok=True)
    systems, alone, release_1 = {}, {}, {}
    with ExitStack() as stack:
        installations = dict.fromkeys(names)
        if RELEASE_1 in names and PARTS_WITH_RELEASE_1 & set(parts):
            installations[RELEASE_1] = stack.enter_context(installed_release_1())
        versions = {name: installations[name] for name in names if name in ("meshnode", RELEASE_1)}
        for part in parts:
            if part == "comparison":
                systems = await _interleaved(part, sizes, installations)
                chart.draw(systems, folder / "bench.svg")
            elif part in PARTS_WITH_RELEASE_1:
                for name, each in (await _interleaved(part, sizes, versions)).items():
                    (release_1 if name == RELEASE_1 else alone).update(each["figures"])
            else:
                for rounds in await _alone(part, sizes):
                    alone |= report.summarise(rounds)
            results = report.document(sizes, systems, alone, release_1)
            (folder / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    return results


async def _interleaved(part, sizes, installations):
    """Each round starts with another system, so that none is always first."""
    names = list(installations)
    rounds = {name: [] for name in names}
    for number in _rounds(part, sizes):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            rounds[name].append(await in_process_of_its_own(part, name, sizes, installations[name]))
    return {
        name: each[0] | {"figures": report.summarise([one["figures"] for one in each])}
        for name, each in rounds.items()
    }


async def _alone(part, sizes):
    """Returns one or more series of figures, each with one value for each round."""
    if part == "conditions":
        return [[await measure_conditions(sizes) for _ in _rounds(part, sizes)]]
    if part == "memory":
        return await measure_memory(sizes)
    print(f"growth: writing {sizes.large_store:,} messages", file=sys.stderr)
    return [await measure_growth(sizes)]


def _rounds(part, sizes):
    for number in range(sizes.rounds):
        print(f"{part}: round {number + 1} of {sizes.rounds}", file=sys.stderr)
        yield number
