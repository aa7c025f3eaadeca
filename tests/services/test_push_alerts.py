"""The alerts for pushes that were given up, which each `status` reads from the store."""

import asyncio

import pytest

from meshnode.features.tasks import webhooks
from meshnode.features.tasks.tables import TaskTables
from meshnode.features.tasks.values import PushConfig, State, Task, Update
from meshnode.lab.mesh import LabMesh
from meshnode.model import limits
from tests.e2e.a2a.steps import a2a_node
from tests.node.inside import inside


@pytest.fixture
def node():
    with LabMesh() as mesh:
        yield a2a_node(mesh, "a", listen=None)


async def give_up(a, urls):
    """Stores a finished task for each URL, whose one push was given up. The last is the latest."""
    began_ms = a.context.now_ms() - len(urls)

    def job(ledger):
        tables = ledger.tables(TaskTables)
        for number, url in enumerate(urls):
            config = PushConfig("hook", url, "", "", "", "key")
            update = Update(state=State.COMPLETED, push_config=config)
            [key] = tables.update(Task(str(number), "alice", "", ""), update).config_keys
            [(place,)] = ledger.db.execute("SELECT place FROM pushes")
            tables.note_given_up(key, place, f"at attempt {number}.", began_ms + number)

    await a.store.run(job)


def test_status_parses_the_origin_of_many_lost_pushes_once(node, monkeypatch):
    """A URL is slow to parse, and `status` runs on the event loop."""
    parsed, origin_of = [], webhooks._origin_of
    monkeypatch.setattr(webhooks, "_origin_of", lambda url: parsed.append(url) or origin_of(url))
    urls = [f"http://127.0.0.1:1{'/?#'[n % 3]}{n:02000}" for n in range(limits.PAGE_ROWS - 1)]

    async def scenario():
        async with inside(node, online=True) as a:
            await give_up(a, ["http://127.0.0.1:2/hush", *urls])
            return await a.alerts()

    latest, oldest = asyncio.run(scenario())
    assert f"of alice to http://127.0.0.1:1 were given up at attempt {len(urls)}." in latest
    assert "of alice to http://127.0.0.1:2 were given up at attempt 0." in oldest
    assert len(parsed) == 2


def test_status_answers_when_the_push_configs_cannot_be_read(node):
    async def scenario():
        async with inside(node, online=True) as a:
            await a.store.run(lambda ledger: ledger.db.execute("DROP TABLE receivers").close())
            return await a.alerts()

    assert asyncio.run(scenario()) == []
