from meshnode.model.times import MAX_LEAD_US, HybridClock

NOW = 1_800_000_000_000_000


def test_it_rises_while_the_wall_clock_stands_or_steps_back():
    clock = HybridClock()
    assert [clock.next(wall) for wall in (NOW, NOW, NOW - 5)] == [NOW, NOW + 1, NOW + 2]


def test_it_passes_a_near_clock_and_ignores_a_far_one():
    clock = HybridClock()
    clock.observe(NOW + 100, NOW)
    clock.observe(NOW + 2 * MAX_LEAD_US, NOW)
    assert clock.next(NOW) == NOW + 101


def test_it_comes_back_with_a_wall_clock_that_was_far_ahead():
    clock = HybridClock()
    clock.next(NOW + 1000 * MAX_LEAD_US)
    assert clock.next(NOW) == NOW


def test_it_passes_a_near_clock_as_soon_as_the_wall_clock_is_back():
    clock = HybridClock()
    clock.next(NOW + 1000 * MAX_LEAD_US)
    clock.observe(NOW + 100, NOW)
    assert clock.next(NOW) == NOW + 101
