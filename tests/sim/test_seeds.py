"""The first few hundred seeds of the simulator. `make sim` runs more."""

from collections import Counter

import pytest

from tests.sim import run
from tests.sim.promises import require
from tests.sim.seeds import describe_failure, run_seed


@pytest.mark.parametrize("first", [0, 150])
def test_every_promise_holds_and_every_fault_takes_effect(first):
    tried, effects = Counter(), Counter()
    for seed in range(first, first + 150):
        result = run_seed(seed)
        assert not result.failure, describe_failure(result)
        tried += result.tried
        effects += result.effects
    assert len(tried) == 20
    assert {
        *tried,
        "conflict",
        "expired memory",
        "reissued delete",
        "late joiner",
    } <= effects.keys()


def test_a_seed_replays_whatever_ran_before_it():
    once = run_seed(7, tracing=True)
    assert run_seed(8, tracing=True).trace != once.trace
    assert run_seed(7, tracing=True).trace == once.trace
    assert run_seed(7).effects == once.effects


@pytest.mark.parametrize("first", [0, 1112, 987_654])
def test_any_ten_thousand_seeds_have_the_long_kinds(first):
    kinds = Counter(map(run.kind_of, range(first, first + 10_000)))
    assert kinds["100 nodes"] >= 3 and kinds["1000 restarts"] >= 3


def test_a_failure_names_its_promise_and_how_to_replay_it(monkeypatch):
    monkeypatch.setattr(run.rest, "check_rebuilt", lambda _: require(False, "convergent", "no"))
    result = run_seed(3)
    assert result.promise == "convergent"
    assert "settles" in describe_failure(result)
    assert describe_failure(result).endswith("python -m tests.sim --first 3 --seeds 1 --trace")


def test_another_error_is_a_failure_but_no_broken_promise(monkeypatch):
    monkeypatch.setattr(run.rest, "check_rebuilt", lambda _: 1 / 0)
    result = run_seed(3)
    assert result.promise is None and "ZeroDivisionError" in result.failure
