from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from meshnode.model.errors import InvalidError
from meshnode.wire.v1.log_pb2 import Batch
from tests.fuzz.mutation import mutated, overflows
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
    for data in dict.fromkeys(each for seed in seeds for each in overflows(seed)):
        target.run(data)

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


@pytest.mark.parametrize("line", [b"quorum = " + b"9" * 5000, b"name = 0x" + b"f" * 5000], ids=len)
def test_a_number_with_more_digits_than_python_converts(line):
    with pytest.raises(InvalidError, match="too long"):
        TARGETS["config_toml"].decode(line)


@pytest.mark.parametrize("name", ["signed_batch", "shown_batch"])
@pytest.mark.parametrize("seed", range(2))
def test_hundreds_of_odd_entries_in_one_signed_batch(name, seed):
    """A node costs far more to set up than an entry does to judge."""
    target, random, crowd = TARGETS[name], Random(seed), Batch()
    valid = Batch.FromString(b"".join(target.seeds()))
    for header, body in random.choices(list(zip(valid.headers, valid.bodies, strict=True)), k=400):
        in_body = body and random.random() < 0.5
        crowd.headers.append(header if in_body else mutated(header, random))
        crowd.bodies.append(mutated(body, random) if in_body else body)
    held = target.decode(crowd.SerializeToString())
    assert held > 100
