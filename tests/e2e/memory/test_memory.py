"""Memories through the SDK and the command line, on real nodes."""

import asyncio
import hashlib
from itertools import count

import pytest

from meshnode import AsyncClient, MeshnodeError
from meshnode.client.listener import HubLink
from meshnode.lab.mesh import PATIENCE_S, wait_for
from meshnode.model import limits
from meshnode.wake.history import REMEMBERED_CHANGES
from tests.e2e.rig import acting, ask, cli, next_wake, refused
from tests.e2e.storage.steps import files_with

pytestmark = pytest.mark.usefixtures("pair")

_spaces = count(1)
SOON = {"timeout_s": PATIENCE_S}


@pytest.fixture
def ns():
    return f"team:{next(_spaces)}"


def code_of(call, *arguments, **options):
    with pytest.raises(MeshnodeError) as caught:
        call(*arguments, **options)
    return caught.value.code


def contents(page):
    return [memory.content for memory in page]


def test_an_edit_by_another_agent_keeps_the_creator_and_the_other_fields(pair, alice, bob, ns):
    text = "Größe \0 '; DROP TABLE memories; -- <b>\r\n\x1b[2J 😀"
    stored = ask(
        pair[0],
        *("memory", "store", *acting(alice), "--namespace", ns, "--title", "Plan"),
        *("--content", "-", "--tags", " x , y", "--ttl", "1h", "--timeout", "60"),
        *("--metadata", '{"agent_id": "eve", "ticket": [42]}'),
        stdin=text.encode(),
    )
    assert (stored["quorum_met"], stored["acks"], stored["agent_id"]) == (True, 2, alice.agent_id)
    first = bob.memory.get(stored["id"])
    assert (first.content, first.tags, first.origin) == (text, ("x", "y"), "a")
    assert first.metadata == {"agent_id": alice.agent_id, "ticket": [42]}

    cli(pair[1], "memory", "update", first.id, *acting(bob), "--title", "B", "--timeout", "60")
    shown = ask(pair[0], "memory", "get", first.id)
    changed = {name for name, was in first.to_dict().items() if shown["memory"][name] != was}
    assert changed == {"title", "updated_by", "updated_at", "origin", "version"}
    assert shown["conflicts"] == []
    assert [each.title for each in alice.memory.history(first.id)] == ["B", "Plan"]
    assert "\x1b" not in cli(pair[0], "memory", "list", "--namespace", ns).out

    assert code_of(alice.memory.update, first.id, "x", if_version=first.version) == "stale"
    alice.memory.update(first.id, tags=[], ttl_s=0, if_version=shown["memory"]["version"])
    assert (alice.memory.get(first.id).tags, alice.memory.get(first.id).expires_at) == ((), None)


def test_edits_at_once_on_one_node_lose_no_field(pair, alice, ns):
    id_ = alice.memory.store("0", namespace=ns).id

    async def edit():
        async with AsyncClient(alice.agent_id, home=pair[0].home.path) as client:
            fields = ({"title": "t"}, {"tier": "long"}, {"content": "1"}, {"priority": 9})
            await asyncio.gather(*(client.memory.update(id_, **each) for each in fields))
            return await client.memory.get(id_)

    shown = asyncio.run(edit())
    assert (shown.title, shown.tier, shown.content, shown.priority) == ("t", "long", "1", 9)
    assert not shown.conflicts


def test_a_retry_is_one_memory_with_its_own_quorum_and_undoes_no_edit(pair, alice, bob, ns):
    options = ("--namespace", ns, "--content", "first", "--dedupe-key", "k", "--quorum", "3")
    missed = cli(pair[0], "memory", "store", *acting(alice), *options, "--json", status=3)
    assert "Do not resend" in missed.err
    alice.memory.update(missed.json["id"], "second")
    again = alice.memory.store("first", namespace=ns, dedupe_key="k", **SOON)
    assert (again.id, again.duplicate, again.acks) == (missed.json["id"], True, 2)
    assert [(m.content, m.conflicts) for m in bob.memory.list(namespace=ns)] == [("second", ())]
    assert bob.memory.history(again.id).count == 2
    assert code_of(alice.memory.store, "other", namespace=ns, dedupe_key="k") == "conflict"
    alice.memory.delete(again.id)
    assert code_of(alice.memory.store, "first", namespace=ns, dedupe_key="k") == "conflict"


def test_pages_filters_and_a_bulk_with_bad_items(alice, bob, ns):
    items = [
        {"content": str(n), "namespace": f"{ns}/{'ab'[n % 2]}", "tags": ["all", f"t{n % 3}"]}
        for n in range(90)
    ]
    items[7:7] = [{"content": "x", "namespace": "_inbox/bob"}, {"content": "x", "priority": 11}]
    results = alice.memory.store_many(items, **SOON)
    assert [n for n, each in enumerate(results) if isinstance(each, MeshnodeError)] == [7, 8]
    bob.memory.store("deep", namespace=f"{ns}/a/deep", tier="long", **SOON)
    bob.memory.store("beside", namespace=f"{ns}.b")

    seen, after = [], None
    for reader in (alice, bob, alice):  # a cursor is good on any node
        page = reader.memory.list(namespace=f"{ns}/*", limit=30, after=after)
        seen, after = seen + contents(page), page.next_cursor
    assert (seen, page.has_more) == ([str(n) for n in reversed(range(90))], False)

    def listed(**filters):
        return contents(bob.memory.list(**{"namespace": f"{ns}/**", "limit": 1000, **filters}))

    assert listed(namespace=f"{ns}/a", tags=["t0", "all"]) == [str(n) for n in range(84, -1, -6)]
    assert listed(agent_id=bob.agent_id) == listed(tier="long") == ["deep"]
    assert bob.memory.namespaces()[f"{ns}/a"] == 45
    assert code_of(bob.memory.list, after="c1-2") == "invalid"


def test_a_page_ends_at_its_size_and_loses_nothing(alice, ns):
    texts = [str(n).ljust(limits.PAYLOAD_BYTES, ".") for n in range(9)]
    alice.memory.store_many({"content": text, "namespace": ns} for text in texts)
    first = alice.memory.list(namespace=ns)
    rest = alice.memory.list(namespace=ns, after=first.next_cursor)
    assert first.has_more and contents(first) + contents(rest) == texts[::-1]
    assert code_of(alice.memory.store, texts[0] + ".") == "too_large"
    for each in (*first, *rest):
        alice.memory.delete(each.id)


def test_an_agent_stays_within_its_namespaces(pair, alice, bob, listen, ns):
    secret = alice.memory.store("secret", namespace=f"{ns}/secret", **SOON)
    register = ("agents", "register", *acting(bob))
    cli(pair[1], *register, "--namespaces", f"{ns}/pub/**")
    cli(pair[1], "identity", "succeed", *acting(bob))
    assert ask(pair[1], *register)["namespaces"] == [f"{ns}/pub/**"]

    for call in (bob.memory.get, bob.memory.history, bob.memory.update, bob.memory.delete):
        assert code_of(call, secret.id) == "not_found"
    assert code_of(bob.memory.store, "x", namespace=f"{ns}/secret") == "denied"
    assert code_of(bob.memory.list, namespace=f"{ns}/secret") == "denied"

    listener = listen(pair[1], bob, namespaces="**")
    alice.memory.update(secret.id, "still secret", **SOON)
    public = alice.memory.store("public", namespace=f"{ns}/pub", **SOON)
    assert next_wake(listener).memory_id == public.id
    assert contents(bob.memory.list()) == ["public"]
    assert bob.memory.namespaces() == {f"{ns}/pub": 1}
    alice.memory.delete(secret.id, **SOON)
    assert "deleted" not in refused(pair[1], "memory", "get", secret.id, *acting(bob))


def test_changes_wake_a_listener_on_another_node(shared_rig, pair, alice, bob, ns):
    wakes = shared_rig.stream(pair[1], "wake-listen", *acting(bob), "--namespace", f"{ns}/*")
    assert wakes.next()["reason"] == "welcome"
    alice.memory.store("elsewhere", namespace=ns)
    id_ = alice.memory.store("medlar", namespace=f"{ns}/x", title="pear", **SOON).id
    alice.memory.update(id_, "sloe", **SOON)
    alice.memory.delete(id_, **SOON)
    lines = [wakes.next() for _ in range(3)]
    assert [(line["memory_id"], line["change"], line["namespace"]) for line in lines] == [
        (id_, change, f"{ns}/x") for change in ("stored", "updated", "deleted")
    ]
    assert lines[0]["digest"] == hashlib.sha256(b"medlar").hexdigest()
    assert "pear" not in str(lines) and {line["sender"] for line in lines} == {alice.agent_id}


def test_a_listener_that_was_away_gets_what_it_missed_or_a_gap(pair, alice, ns):
    link, bundle = HubLink(pair[0].home, [ns]), alice.delegate()

    async def after_storing(number):
        link.close()
        items = ({"content": "", "namespace": ns} for _ in range(number))
        receipts = alice.memory.store_many(items)
        await link.open(bundle)
        return await asyncio.wait_for(link.read(), PATIENCE_S), receipts

    async def come_and_go():
        await link.open(bundle)
        for _ in range(2):
            hint, [missed] = await after_storing(1)
            assert hint.memory_id.hex() == missed.id
        hint, _ = await after_storing(REMEMBERED_CHANGES + 1)
        assert hint.reason == "gap"
        link.close()

    asyncio.run(come_and_go())


def test_deleted_and_expired_text_leaves_every_file(pair, alice, bob, ns):
    options = {"namespace": ns, "title": "quince", "tags": ["quince"], **SOON}
    kept = alice.memory.store("greengage", namespace=ns, ttl_s=3600)
    deleted = alice.memory.store("quince " * 2000, metadata={"fruit": "quince"}, **options)
    bob.memory.update(deleted.id, "quince jelly", **SOON)
    assert all(files_with("quince", [node]) for node in pair)
    expired = alice.memory.store("paste", dedupe_key="k", ttl_s=0.2, **options)
    assert ask(pair[1], "memory", "delete", deleted.id, *acting(bob))["deleted"]
    wait_for("the text to leave the files", lambda: not files_with("quince", pair))
    assert "was deleted" in refused(pair[0], "memory", "get", deleted.id)
    assert "ttl has run out" in refused(pair[0], "memory", "get", expired.id)
    assert code_of(alice.memory.store, "paste", dedupe_key="k", **options) == "conflict"
    assert [each.id for each in bob.memory.list(namespace=ns)] == [kept.id]
    assert ask(pair[1], "verify")["ok"]


@pytest.mark.processes
def test_a_split_gives_a_conflict_and_a_delete_outlasts_a_rebuild(rig):
    a, b = rig.enrolled(["a", "b"], retention=None)
    alice, bob = a.agent("alice"), b.agent("bob")
    edited, deleted = (alice.memory.store(text, **SOON).id for text in ("0", "damson"))
    b.kill()
    alice.memory.update(edited, "from a", quorum=1)
    alice.memory.delete(deleted, quorum=1)
    a.kill()
    b.start()
    bob.memory.update(edited, "from b", quorum=1)
    bob.memory.update(deleted, "damson cheese", quorum=1)
    a.start()
    rig.converge()
    wait_for("the text to leave the files", lambda: not files_with("damson", [a, b]))
    b.kill()
    cli(b, "rebuild")
    b.start()
    for agent in (alice, bob):
        [shown] = agent.memory.list()
        assert (shown.content, contents(shown.conflicts)) == ("from b", ["from a"])
    assert "which lost" in cli(a, "memory", "get", edited).out
    rig.converge()
    alice.memory.update(edited, "agreed", **SOON)
    assert (bob.memory.get(edited).content, bob.memory.get(edited).conflicts) == ("agreed", ())


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (("--namespace", "a b"), "not a namespace"),
        (("--namespace", "/".join("abcdefghi")), "not a namespace"),
        (("--metadata", "[1]"), "JSON object"),
        (("--metadata", '{"a":' * 40 + "1" + "}" * 40), "nested"),
        (("--metadata", '{"a": NaN}'), "finite"),
        (("--confidence", "nan"), "from 0 to 1"),
        (("--title", "\udcff"), "UTF-8"),
    ],
)
def test_bad_input_names_its_cause(pair, alice, words, says):
    assert says in refused(pair[0], "memory", "store", *acting(alice), "--content", "x", *words)
