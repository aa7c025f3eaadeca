"""Search and recall on real nodes, and the process that keeps their index."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from meshnode.lab.mesh import wait_for
from meshnode.model.errors import DeniedError
from meshnode.node.config import RECALL_MODEL
from tests.e2e.rig import acting, cli, stop
from tests.needs import need
from tests.search import model

pytestmark = pytest.mark.processes

SECRET = "zq7kx9vw3jm5t8"
TOPICS = {
    "dog": "The dog was vaccinated at the veterinary clinic",
    "disk": "The disk on the build server is almost full",
    "ship": "We ship a new version every second Tuesday",
}


def titles(page):
    assert page.warning is None
    return [memory.title for memory in page]


def store_topics(agent, **options):
    return {t: agent.memory.store(text, title=t, **options).id for t, text in TOPICS.items()}


def index_pids(node):
    started = re.findall(r"index process has started: pid (\d+)", node.home.log.read_text())
    return list(map(int, started))


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] in (b"", b"Z")


@contextmanager
def index_frozen(node):
    """Ends with its death, so it never learns what happened meanwhile."""
    pid = index_pids(node)[-1]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)


def holding(folder, needle):
    """The names of the files that have these bytes."""
    found = []
    for path in filter(Path.is_file, folder.rglob("*")):
        try:
            found += [path.name] * (needle in path.read_bytes())
        except FileNotFoundError:
            found.append(path.name)  # it may have had them
    return found


def set_model(node, name):
    node.home.config.write_text(replace(node.config, recall_model=name).to_text())


@pytest.fixture
def model_folder(monkeypatch):
    need(model.model_folder(), model.WANTED)
    for name, value in model.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return model.model_folder()


def test_a_write_an_edit_and_a_delete_show_in_the_next_query(alice):
    memory, space = alice.memory, {"namespace": alice.agent_id}
    for number in range(20):
        memory.store(f"note n{number}", title=str(number), **space)
        assert titles(memory.search(f"n{number}", **space)) == [str(number)]
    id_ = memory.store("The gateway times out", title="t", **space).id
    memory.update(id_, "The proxy resets")
    assert titles(memory.search("gateway", **space)) == []
    page = memory.recall("why does a proxy fail?", **space)
    assert (titles(page), page.mode) == (["t"], "keyword")
    memory.delete(id_)
    assert titles(memory.search("proxy", **space)) == []
    memory.store("note", **space)
    assert (len(memory.search("note", **space)), len(memory.recall("note", **space))) == (20, 10)
    for text in ("", '" OR * NEAR(\0', "猫" * 8192):
        assert titles(memory.search(text, **space)) == titles(memory.recall(text, **space)) == []


def test_an_expired_memory_gives_up_its_place(alice):
    space = {"namespace": alice.agent_id}
    alice.memory.store("the lease is mentioned in passing", title="lasting", **space)
    id_ = alice.memory.store("lease", title="brief lease", **space).id
    assert titles(alice.memory.search("lease", limit=1, **space)) == ["brief lease"]
    alice.memory.update(id_, ttl_s=0.05)
    wait_for(
        "the expiry", lambda: titles(alice.memory.search("lease", limit=1, **space)) == ["lasting"]
    )


def test_filters_and_an_agents_namespaces_apply_before_the_limit(node, alice, bob):
    cli(node, "agents", "register", *acting(bob), "--namespaces", "open/**")
    alice.memory.store_many([{"content": "walrus walrus", "namespace": "closed"}] * 100)
    bob.memory.store("a walrus was seen", title="bob's", namespace="open/a")
    alice.memory.store("a walrus was seen", title="tagged", namespace="open/b", tags=["sea"])
    for find in (bob.memory.search, bob.memory.recall):
        assert sorted(titles(find("walrus", limit=2))) == ["bob's", "tagged"]
        with pytest.raises(DeniedError, match="may not use the namespace"):
            find("walrus", namespace="closed")
    assert titles(alice.memory.search("walrus", limit=1, tags=["sea"])) == ["tagged"]
    assert titles(alice.memory.search("walrus", limit=1, namespace="open/a")) == ["bob's"]


def test_a_budget_takes_whole_memories_and_warns_if_the_best_is_too_large(alice):
    def recall(budget):
        return alice.memory.recall("otter", budget_tokens=budget, namespace=alice.agent_id)

    large, small = "otter " * 100, "an otter " + "猫" * 10
    for content in (large, small):
        alice.memory.store(content, namespace=alice.agent_id)
    for budget, contents, tokens in [(163, [large, small], 163), (162, [large], 150)]:
        page = recall(budget)
        assert ([m.content for m in page], page.tokens, page.warning) == (contents, tokens, None)
    for budget, contents in [(149, [small]), (12, [])]:
        page = recall(budget)
        assert [memory.content for memory in page] == contents
        assert "best match takes about 150 tokens" in page.warning


def test_a_page_that_is_cut_by_its_size_says_so(alice):
    for _ in range(9):
        alice.memory.store("whale".ljust(1_000_000), namespace=alice.agent_id)
    page = alice.memory.search("whale", namespace=alice.agent_id)
    assert len(page) == 8 and "More memories match" in page.warning


def test_the_index_process_starts_on_demand_is_replaced_and_ends_with_its_node(rig, new_agent):
    [node] = rig.running(["a"])
    agent = new_agent(node)
    assert not index_pids(node) and not node.home.index.exists()
    ids = store_topics(agent)
    assert titles(agent.memory.search("disk")) == ["disk"]
    assert {path.stat().st_mode & 0o777 for path in node.home.index.iterdir()} == {0o600}

    os.kill(index_pids(node)[0], signal.SIGINT)
    assert titles(agent.memory.search("disk")) == ["disk"]
    assert len(index_pids(node)) == 1

    with index_frozen(node):
        agent.memory.update(ids["dog"], "It ate a disk")
    assert titles(agent.memory.search("disk")) == ["disk", "dog"]

    node.kill()
    wait_for("the index process to end", lambda: has_ended(index_pids(node)[-1]))


def test_a_damaged_or_removed_index_is_made_anew(rig, new_agent):
    [node] = rig.running(["a"])
    agent, words = new_agent(node), node.home.index / "words.db"
    store_topics(agent)
    assert titles(agent.memory.search("disk")) == ["disk"]

    with closing(sqlite3.connect(words, isolation_level=None)) as db:
        db.execute("DELETE FROM words_docsize")
    assert titles(agent.memory.search("disk")) == ["disk"]

    with index_frozen(node):
        Path(f"{words}-wal").unlink()
        words.write_bytes(b"not a database" * 1000)
    assert titles(agent.memory.search("disk")) == ["disk"]

    shutil.rmtree(node.home.index)
    agent.memory.store("a disk", title="new")
    assert titles(agent.memory.search("disk")) == ["disk", "new"]
    assert node.home.log.read_text().count("is made anew") == 3


def test_an_erased_memorys_words_leave_every_file(rig, new_agent):
    """A node for each way, so that their scrubs are waited for together."""
    ways = ["expired", "index_down", "node_killed", "deleted", "node_stopped"]
    nodes = rig.running(ways, retention=1)
    agents = list(map(new_agent, nodes))
    for agent in agents:
        agent.memory.store_many({"content": f"filler {number} " * 20} for number in range(200))
    for node, agent in zip(nodes, agents, strict=True):
        id_ = agent.memory.store("draft", title=f"t{SECRET}", tags=[f"g{SECRET}"]).id
        assert len(agent.memory.search(f"t{SECRET}")) == 1
        agent.memory.update(id_, f"c{SECRET}")
        assert len(agent.memory.search(f"c{SECRET}")) == 1
        assert holding(node.home.index, SECRET.encode())
        erase(node, agent, id_, node.name)

    for node in nodes:
        files = partial(holding, node.home.path, SECRET.encode())
        wait_for(f"the words to leave {node.name}", lambda files=files: not files())


def erase(node, agent, id_, way):
    with index_frozen(node) if way == "index_down" else nullcontext():
        if way == "expired":
            agent.memory.update(id_, ttl_s=0.01)
        else:
            agent.memory.delete(id_)
    if way == "node_killed":
        agent.memory.search("filler")  # so the index has dropped its row, and not yet its words
        node.kill()
        node.start()
    elif way == "node_stopped":
        stop(node)


def test_a_query_that_shares_no_word_finds_a_memory_on_another_node(rig, new_agent, model_folder):
    rig.start([a := rig.add("a"), b := rig.add("b", recall_model=RECALL_MODEL)])
    rig.enroll_all()
    rig.converge()
    writer, reader = new_agent(a), new_agent(b)
    ids = store_topics(writer)
    assert titles(reader.memory.search("pet health")) == []
    wait_for("the model", lambda: not reader.memory.recall("pet health").warning)

    page = reader.memory.recall("pet health")
    assert (titles(page), page.mode) == (["dog"], "hybrid")
    assert titles(reader.memory.recall("medieval French poetry")) == []
    assert titles(reader.memory.recall("pet health", namespace="elsewhere")) == []

    minutes = "The committee approved the minutes of its last meeting. " * 40
    writer.memory.update(
        ids["dog"], f"{minutes}\n{'Bake the loaf until it is brown. ' * 9}", title="x"
    )
    assert titles(reader.memory.recall("bread recipe")) == ["x"]
    assert titles(reader.memory.recall("pet health")) == []

    writer.memory.store("ฉันดื่มน้ำทุกวัน")
    assert titles(reader.memory.recall("ខ្ញុំស្រឡាញ់ភាសាខ្មែរ")) == []

    if sys.platform == "linux":
        assert not re.search("numpy|onnx", Path(f"/proc/{b.process.pid}/maps").read_text())

    with closing(sqlite3.connect(b.home.index / "vectors.db")) as db:
        slots = [slot for (slot,) in db.execute("SELECT bytes FROM slots")]
    [vector] = [slot[-200:] for slot in slots if bytes.fromhex(ids["disk"]) in slot]
    assert holding(b.home.path, vector)
    writer.memory.delete(ids["disk"])
    wait_for("the vector to go", lambda: not holding(b.home.path, vector))

    writer.memory.store_many({"content": f"{number} {minutes}"} for number in range(300))
    page = reader.memory.recall("release schedule")
    assert page.memories[0].title == "ship" and "only their words can find" in page.warning


def test_a_model_that_cannot_be_loaded_is_reported_and_tried_again(rig, new_agent, model_folder):
    [node] = rig.running(["a"], recall_model="./model")
    agent, folder = new_agent(node), node.home.path / "model"
    store_topics(agent)
    page = agent.memory.recall("the dog")
    assert (page.mode, page.memories[0].title) == ("keyword", "dog")
    assert re.search("there is no folder .* under \\[recall\\]", page.warning)

    shutil.copytree(model_folder, rig.path / "copy", ignore=shutil.ignore_patterns("model.onnx"))
    (rig.path / "copy").rename(folder)
    wait_for("the model", lambda: not agent.memory.recall("pet health").warning)
    assert titles(agent.memory.recall("pet health")) == ["dog"]

    # Another model, which reads "dog" as "piano". The old vectors know nothing of music.
    stop(node)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["dog"], vocabulary["piano"] = vocabulary["piano"], vocabulary["dog"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    node.start()
    wait_for("the model", lambda: not agent.memory.recall("violin").warning)
    assert titles(agent.memory.recall("musical instrument")) == ["dog"]

    stop(node)
    set_model(node, None)
    node.start()
    page = agent.memory.recall("pet health")
    assert (titles(page), page.mode) == ([], "keyword")
    assert not (node.home.index / "vectors.db").exists()
