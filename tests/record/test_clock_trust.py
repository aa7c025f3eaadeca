"""A wrong clock erases nothing early, and a host that is often off still erases in time."""

import random
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from meshnode.features.mail.kinds import Inboxes
from meshnode.features.maintenance.service import ahead_of_peers_ms
from meshnode.features.registry import REGISTRY
from meshnode.features.tasks.tables import TaskTables
from meshnode.features.tasks.values import State, Task, Update
from meshnode.record.ledger import Append, Ledger
from meshnode.record.sqlite.database import connect
from meshnode.record.trusted_clock import stamp
from meshnode.replication.chain import Batch
from meshnode.trust.local import LocalTrust
from tests.record.test_store import CARD, KEY, LOG
from tests.sim import entries

MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365 * DAY

SETTLED = {"acked mail", "task"}
LIVE = {"memory", "unread mail"}


class Host:
    """One store, with true time and a clock that is off by `error_ms`."""

    def __init__(self, retention_ms=30 * DAY, error_ms=0):
        self.true_ms, self.error_ms, self.retention_ms = 1_800_000_000_000, error_ms, retention_ms
        self.db, self._random, self._numbers = connect(":memory:"), random.Random(0), count()
        self._ledger = Ledger(self.db, REGISTRY, CARD, LocalTrust(), None, self.clock)
        self._ledger.open()

    def clock(self):
        return self.true_ms + self.error_ms

    def run(self, duration_ms, pass_ms=5 * MINUTE):
        self._pass()
        for _ in range(duration_ms // pass_ms):
            self.true_ms += pass_ms
            self._pass()

    def boot(self, error_ms=0, off_ms=MINUTE):
        self.true_ms, self.error_ms = self.true_ms + off_ms, error_ms
        self._pass()

    def settle(self):
        key = str(next(self._numbers))
        mail = entries.message(self._random, "alice", "bob", "acked", key)
        self._append(mail, entries.ack("bob", [mail[0].object_id]))
        task, done = Task(key, "alice", "bob", key), Update(state=State.COMPLETED)
        self._commit(lambda ledger: ledger.tables(TaskTables).update(task, done))

    def write(self, ttl_ms):
        key, expiry_ms = str(next(self._numbers)), self.true_ms + ttl_ms
        mail = entries.message(self._random, "alice", "bob", "unread", key)
        mail[0].expires_at_ms = expiry_ms
        self._append(mail, entries.memory(self._random, "alice", "pub", "live", key, expiry_ms))

    def kept(self):
        sql = """SELECT iif(status, 'acked mail', 'unread mail') FROM messages
                 UNION SELECT 'task' FROM tasks UNION SELECT 'memory' FROM memories"""
        return {what for (what,) in self.db.execute(sql)}

    def unread(self):
        return self.db.execute("SELECT total(unread) FROM inboxes").fetchone()[0]

    def _pass(self):
        self._commit(lambda ledger: ledger.tables(Inboxes).expire())
        while self._commit(partial(Ledger.erase_due, retention_ms=self.retention_ms)):
            pass

    def _append(self, *written):
        fields, bodies = map(list, zip(*written, strict=True))
        for header in fields:
            header.clock = max(self.clock(), 1) * 1000
        self._commit(Append(Batch.seal(KEY, LOG, self._ledger.logs.head(LOG), fields, bodies)))

    def _commit(self, job):
        (result,), changes = self._ledger.commit([job])
        assert not changes.failure
        return result


@pytest.fixture(params=["new", "old"])
def host(request):
    host = Host()
    host.run(0 if request.param == "new" else 31 * DAY, DAY)
    return host


@pytest.mark.parametrize("error_ms", [60 * DAY, 70 * YEAR])
def test_boots_with_the_clock_ahead_erase_nothing(host, error_ms):
    host.settle()
    host.write(ttl_ms=25 * DAY)
    for _ in range(10):
        host.boot(error_ms)
        host.run(DAY, HOUR)
        assert host.kept() == SETTLED | LIVE and host.unread() == 0
        host.boot()
        assert host.unread() == 1


def test_a_store_whose_first_boot_is_ahead_erases_nothing():
    host = Host(error_ms=60 * DAY)
    host.write(ttl_ms=25 * DAY)
    for error_ms in (60 * DAY, 0, 60 * DAY):
        host.boot(error_ms)
        host.run(7 * DAY, HOUR)
        assert host.kept() == LIVE


@pytest.mark.parametrize("error_ms", [2 * HOUR, 60 * DAY])
def test_a_short_retention_does_not_let_a_wrong_clock_erase_what_is_live(error_ms):
    host = Host(retention_ms=1000)
    host.run(2000, 500)
    host.write(ttl_ms=HOUR)
    host.boot(error_ms)
    host.run(50 * MINUTE, MINUTE)
    host.boot()
    assert host.kept() == LIVE and host.unread() == 1


@pytest.mark.parametrize("error_ms", [-50 * YEAR, -20 * DAY, 60 * DAY, 70 * YEAR])
def test_what_is_settled_under_a_wrong_clock_is_kept_for_the_retention(host, error_ms):
    host.error_ms = error_ms  # between two passes, so that none sees it
    host.settle()
    host.boot()
    host.run(29 * DAY, DAY)
    assert host.kept() == SETTLED
    host.run(32 * DAY, DAY)
    assert not host.kept()


def test_a_ttl_counts_from_the_believed_time_while_the_clock_is_far_behind():
    host = Host()
    host.run(31 * DAY, DAY)
    host.boot(-60 * DAY, off_ms=0)
    host.run(90 * MINUTE)
    assert stamp(host.db, host.clock()) == host.true_ms
    host.error_ms = 0
    assert stamp(host.db, host.clock()) == host.true_ms


def test_a_small_correction_of_the_clock_lengthens_no_ttl():
    host = Host(error_ms=50 * MINUTE)
    host.boot(50 * MINUTE)
    host.boot(0)
    assert stamp(host.db, host.clock()) == host.true_ms


def test_a_host_whose_every_boot_begins_in_1970_still_erases():
    host = Host(error_ms=-1_800_000_000_000)
    host.boot(host.error_ms)
    host.boot()
    host.settle()
    for _ in range(10):
        host.run(7 * DAY, 6 * HOUR)
        host.boot(-host.true_ms)
        host.boot()
    assert not host.kept()


@pytest.mark.parametrize(
    ("off_ms", "first_error_ms", "within_days"),
    [(22 * HOUR, 0, 33), (22 * HOUR, -50 * YEAR, 33), (6 * DAY, 0, 40), (14 * DAY, 0, 130)],
)
def test_a_host_that_is_mostly_off_still_erases(off_ms, first_error_ms, within_days):
    host = Host()
    host.run(31 * DAY, DAY)
    host.settle()
    host.write(ttl_ms=HOUR)
    began_ms = host.true_ms
    while host.kept():
        assert host.true_ms < began_ms + within_days * DAY
        assert host.kept() == SETTLED | LIVE or host.true_ms >= began_ms + 30 * DAY
        host.boot(first_error_ms, off_ms)
        host.boot()
        host.run(2 * HOUR, 10 * MINUTE)
    assert host.true_ms >= began_ms + 30 * DAY


def test_a_long_absence_is_believed_after_one_retention_time():
    host = Host()
    host.run(31 * DAY, DAY)
    host.settle()
    host.boot(off_ms=YEAR)
    host.run(29 * DAY, DAY)
    assert host.kept() == SETTLED
    host.run(DAY, DAY)
    assert not host.kept()


@pytest.mark.parametrize(
    ("offsets_s", "ahead_ms"),
    [([], 0), ([None], 0), ([-5.0], 5000), ([5.0], 0), ([-9.0, 0.1], 0), ([-9.0, -9.0, 0.1], 9000)],
)
def test_erasing_goes_by_the_peers_if_most_of_them_are_behind(offsets_s, ahead_ms):
    links = {n: SimpleNamespace(clock_offset_s=each) for n, each in enumerate(offsets_s)}
    assert ahead_of_peers_ms(links.values()) == ahead_ms
