"""Which writes wait for others, and what ends the wait."""

import asyncio
from functools import wraps
from types import SimpleNamespace

import pytest

from meshnode.doors.http import gathering
from meshnode.doors.http.gathering import Gatherer

PATIENCE_S = 30


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(gathering, "time", clock)
    return clock


def in_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def after_two_writes_overlapped():
    gatherer = Gatherer()
    for joined in [gatherer.join(), gatherer.join()]:
        assert joined.begun.is_set()
        gatherer.leave(joined)
    return gatherer


def writes_at_once(gatherer):
    joined = gatherer.join()
    gatherer.leave(joined)
    return joined.begun.is_set()


@in_loop
async def test_a_lone_writer_never_waits():
    gatherer = Gatherer()
    assert all(writes_at_once(gatherer) for _ in range(3))


@in_loop
async def test_writers_that_overlapped_begin_together():
    gatherer = after_two_writes_overlapped()
    first = gatherer.join()
    assert not first.begun.is_set()
    assert gatherer.join() is first and first.begun.is_set()


@in_loop
async def test_a_writer_that_stays_away_is_waited_for_once():
    gatherer = after_two_writes_overlapped()
    joined = gatherer.join()
    assert not joined.begun.is_set()
    await asyncio.wait_for(joined.begun.wait(), PATIENCE_S)
    gatherer.leave(joined)
    assert writes_at_once(gatherer)


@in_loop
async def test_the_first_write_after_a_pause_does_not_wait(clock):
    gatherer = after_two_writes_overlapped()
    clock.now += 1
    assert writes_at_once(gatherer)


@in_loop
async def test_a_round_expects_no_more_than_its_limit(monkeypatch):
    monkeypatch.setattr(gathering, "ROUND_WRITES", 1)
    assert writes_at_once(after_two_writes_overlapped())
