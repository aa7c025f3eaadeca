"""The simulator's command: `python -m tests.sim --seeds 1000`."""

import argparse
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from multiprocessing import Pool

from tests.sim.run import kind_of
from tests.sim.seeds import describe_failure, run_seed

_DESCRIBED_FAILURES = 3


def main():
    parser = argparse.ArgumentParser("python -m tests.sim", description="Simulate faulty meshes.")
    parser.add_argument("--seeds", type=_positive, default=300, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=_positive, default=1, help="how many processes to use")
    parser.add_argument("--trace", action="store_true", help="print every event and frame")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    run, tally = partial(run_seed, tracing=options.trace), Tally()
    with ExitStack() as stack:
        if options.workers > 1:
            results = stack.enter_context(Pool(options.workers)).imap(run, seeds, 10)
        else:
            results = map(run, seeds)
        for done, result in enumerate(results, 1):
            tally.add(result)
            if options.trace:
                print("\n".join(result.trace))
            if result.failure and not options.trace and len(tally.failed) <= _DESCRIBED_FAILURES:
                print(describe_failure(result), flush=True)
            elif result.failure:
                print(f"Seed {result.seed} failed. {result.failure}", flush=True)
            if done % 1000 == 0:
                print(f"{done} of {len(seeds)} seeds, {len(tally.failed)} failed", flush=True)
    print(tally.report())
    return bool(tally.failed)


class Tally:
    def __init__(self):
        self.failed = []
        self._tried, self._bitten, self._effects = Counter(), Counter(), Counter()
        self._times = defaultdict(list)

    def add(self, result):
        self._tried.update(result.tried.keys())
        self._bitten.update(result.effects.keys())
        self._effects.update(result.effects)
        self._times[kind_of(result.seed)].append(result.cpu_s)
        if result.failure:
            self.failed.append(result.seed)

    def report(self):
        lines = [f"{'':22}{'seeds that':>12}{'seeds where':>13}{'effects':>9}"]
        lines.append(f"{'fault':22}{'applied it':>12}{'it showed':>13}{'in all':>9}")
        for name in sorted({*self._tried, *self._bitten}):
            tried = self._tried.get(name, "-")
            lines.append(f"{name:22}{tried:>12}{self._bitten[name]:>13}{self._effects[name]:>9}")
        for kind, times in self._times.items():
            lines.append(f"{kind}: {len(times)} seeds, {sum(times) / len(times):.3f} s of CPU each")
        lines.append(f"Failed: {self.failed}" if self.failed else "Every promise held.")
        return "\n".join(lines)


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
