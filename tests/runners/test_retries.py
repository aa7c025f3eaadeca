from meshnode.runners.workers.retries import RetrySchedule, backoff_s


def test_the_backoff_doubles_up_to_a_minute():
    assert [backoff_s(1, n) for n in (1, 2, 3, 7, 100_000)] == [1, 2, 4, 60, 60]
    assert backoff_s(600, 3) == 600


def test_a_message_waits_longer_each_time_and_is_then_given_up():
    retries = RetrySchedule(3, 1.0)
    assert not retries.on_failure(["a"], True, 0)
    assert (retries.ready(0.9), retries.next_at()) == (None, 1)
    assert not retries.on_failure(["a"], True, 1)
    assert retries.next_at() == 3
    assert [each.id for each in retries.on_failure(["a"], True, 3)] == ["a"]
    assert retries.next_at() is None


def test_nothing_is_given_up_before_it_has_failed_alone():
    retries = RetrySchedule(1, 1.0)
    assert not retries.on_failure(["a", "b"], False, 0)
    assert retries.on_failure(["a"], True, 1)
    assert list(retries.waiting) == ["b"]


def test_mail_that_has_failed_least_goes_first():
    retries = RetrySchedule(5, 1.0)
    retries.on_failure(["a", "b"], False, 0)
    retries.on_failure([retries.ready(1).id], True, 1)
    assert retries.ready(100).id == "b"


def test_retries_slow_down_while_every_pass_fails():
    retries, ids = RetrySchedule(5, 1.0), [str(number) for number in range(50)]
    retries.on_failure(ids, False, 0)
    for id_ in ids[:30]:
        retries.on_failure([id_], True, 10)
    assert retries.next_at() == 15
    retries.on_success(["30"])
    assert retries.ready(10).id == "31"
