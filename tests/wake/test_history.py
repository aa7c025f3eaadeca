from meshnode.model.mail import Arrival
from meshnode.wake.history import REMEMBERED, History


def arrivals(numbers):
    return [Arrival("bob", n, n.to_bytes(20), "alice", b"", 0, b"", n) for n in numbers]


def test_it_replays_what_came_later_and_is_still_unread():
    history = History(0)
    history.add(arrivals([1, 2, 3]))
    history.withdraw((2).to_bytes(20))
    assert history.since(1) == arrivals([3])


def test_it_admits_to_not_knowing_what_came_before_its_start():
    assert (History(5).since(4), History(5).since(5)) == (None, [])


def test_it_admits_to_having_forgotten():
    history = History(0)
    history.add(arrivals(range(1, REMEMBERED + 2)))
    assert history.since(0) is None
    assert len(history.since(1)) == REMEMBERED
