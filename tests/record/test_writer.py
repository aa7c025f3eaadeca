"""Which thread commits, and that the order of jobs holds either way."""

import asyncio
import random
import threading
from contextlib import asynccontextmanager

from meshnode.features.mail.kinds import InboxCache
from meshnode.features.registry import REGISTRY
from meshnode.model.concurrency import Tasks
from meshnode.model.home import Home
from meshnode.record import writer as threads
from meshnode.record.ledger import ROUTINE_BYTES, Ledger
from meshnode.record.store import open_store, resolving
from meshnode.replication.chain import Batch, genesis
from tests.record.test_store import CARD, KEY, LOG
from tests.sim import entries


class Appender:
    def __init__(self, store):
        self.store = store
        self._tip = genesis(LOG)

    def append(self, payload="hello", key=None):
        key = key or str(self._tip.position)
        return self.write(*entries.message(random.Random(0), "alice", "bob", payload, key))

    def write(self, header, body):
        self.batch = Batch.seal(KEY, LOG, self._tip, [header], [body])
        self._tip = self.batch.head
        return self.again()

    def again(self):
        stored = asyncio.get_running_loop().create_future()
        self.store.append(self.batch, resolving(stored))
        return stored


@asynccontextmanager
async def watched(tmp_path, monkeypatch):
    """An appender, and the name of the thread of each commit."""
    names, commit = [], Ledger.commit

    def noting(ledger, jobs):
        names.append(threading.current_thread().name)
        return commit(ledger, jobs)

    monkeypatch.setattr(threads, "QUICK_S", float("inf"))
    async with Tasks() as tasks, open_store(Home(tmp_path), CARD, REGISTRY, tasks.spawn) as store:
        monkeypatch.setattr(Ledger, "commit", noting)
        yield Appender(store), names


def test_only_a_small_new_batch_on_a_quick_disk_is_committed_on_the_loop(tmp_path, monkeypatch):
    async def scenario():
        async with watched(tmp_path, monkeypatch) as (log, names):
            await log.append()
            await log.again()
            await log.append("x" * ROUTINE_BYTES)
            await log.append()
            monkeypatch.setattr(threads, "QUICK_S", 1e-9)
            await log.append()
            assert names == ["MainThread", "store", "store", "MainThread", "store"]
            assert log.store.cache(InboxCache)["bob"].unread == 4

    asyncio.run(scenario())


def test_what_costs_more_with_a_longer_history_goes_to_the_thread(tmp_path, monkeypatch):
    async def scenario():
        async with watched(tmp_path, monkeypatch) as (log, names):
            await log.append(key="retried")
            await log.append(key="retried")
            await log.write(*entries.ack("bob", [log.batch.fields[0].object_id]))
            assert names == ["MainThread", "store", "store"]
            assert log.store.cache(InboxCache)["bob"] == (1, 0, 0)

    asyncio.run(scenario())


def test_a_routine_batch_waits_behind_a_job_on_the_thread(tmp_path, monkeypatch):
    async def scenario():
        async with watched(tmp_path, monkeypatch) as (log, names):
            begun, may_end = threading.Event(), threading.Event()
            slow = asyncio.create_task(log.store.run(lambda _: (begun.set(), may_end.wait())))
            await asyncio.to_thread(begun.wait)
            stored = log.append()
            await asyncio.sleep(0)
            overtook = stored.done()
            may_end.set()
            assert (await stored).chained and slow.done() and not overtook
            assert names == ["store", "store"]

    asyncio.run(scenario())


def test_a_job_submitted_just_before_the_stop_is_committed(tmp_path, monkeypatch):
    async def scenario():
        async with watched(tmp_path, monkeypatch) as (log, _):
            log.append()
        async with watched(tmp_path, monkeypatch) as (reopened, _):
            assert reopened.store.opened.heads == {LOG: log.batch.head}

    asyncio.run(scenario())
