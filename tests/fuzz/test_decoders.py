import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.fuzz.mutation import mutated
from tests.fuzz.subject import runner
from tests.fuzz.target import all_targets

TARGETS = all_targets()


@pytest.fixture(autouse=True)
def no_node_is_left():
    yield
    runner.close()


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_taken_or_refused_with_our_own_error(name):
    target = TARGETS[name]
    seeds = target.seeds()
    for seed in seeds:
        target.decode(seed)

    @settings(
        max_examples=target.examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def survives(random):
        data = random.choice(seeds)
        for _ in range(random.randint(1, 3)):
            data = mutated(data, random)
        target.run(data)

    survives()
