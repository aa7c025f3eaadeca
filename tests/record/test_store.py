"""The store on a real file, with its real threads."""

import asyncio
import random

from meshnode.features.mail.kinds import InboxCache
from meshnode.features.registry import REGISTRY
from meshnode.model.concurrency import Tasks
from meshnode.model.home import Home
from meshnode.model.names import LogName
from meshnode.record.log_reads import LogReads
from meshnode.record.store import open_store
from meshnode.replication.chain import Batch, genesis
from meshnode.trust.cards import Card
from meshnode.trust.keys import SigningKey
from tests.sim import entries

KEY = SigningKey(bytes(32))
CARD = Card.issue(KEY, "a", [])
LOG = LogName(CARD.key + bytes(16))


def test_a_commit_is_read_back_after_a_restart_and_damage_is_not_served(tmp_path):
    header, body = entries.message(random.Random(0), "alice", "bob", "hello", "key")
    batch = Batch.seal(KEY, LOG, genesis(LOG), [header], [body])

    async def scenario():
        async with (
            Tasks() as tasks,
            open_store(Home(tmp_path), CARD, REGISTRY, tasks.spawn) as store,
        ):
            await store.run(lambda ledger: ledger.entries.append(batch))
            epoch = store.opened.epoch
        async with (
            Tasks() as tasks,
            open_store(Home(tmp_path), CARD, REGISTRY, tasks.spawn) as store,
        ):
            assert (store.opened.epoch, store.opened.heads) == (epoch, {LOG: batch.head})
            assert store.cache(InboxCache)["bob"].unread == 1
            assert await store.queries(LogReads).read_batch(CARD.key, LOG, 0) == batch
            await store.run(lambda ledger: ledger.db.execute("UPDATE entries SET body = x'00'"))
            assert (
                await store.queries(LogReads).read_batch(CARD.key, LOG, 0) == batch.without_bodies()
            )
            await store.run(lambda ledger: ledger.db.execute("UPDATE entries SET header = x''"))
            assert await store.queries(LogReads).read_batch(CARD.key, LOG, 0) is None

    asyncio.run(scenario())
