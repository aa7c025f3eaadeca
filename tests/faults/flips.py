"""Bytes flip in the store of one node: in a payload, in a header, or anywhere."""

import random
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial

from meshnode import MeshnodeError
from meshnode.client.connection import answers
from meshnode.lab.mesh import PATIENCE_S
from meshnode.record.sqlite.database import LOW_BITS, LOW_MASK
from tests.e2e.rig import ask, cli, refused
from tests.faults.audit import audit, mail_on
from tests.faults.findings import Findings
from tests.faults.load import Load, agent_on
from tests.faults.nodes import four_nodes, kill, log_tail, pause, resume, stop

MOVE_AWAY = "move store.db and store.db-wal away"
MOVED = "moving the store away"
PAGE_BYTES = 4096
BYTES = 4  # in each round of random flips


def flipped_entries(count, seed):
    """That many payloads, and as many headers."""
    findings, dice = Findings(), random.Random(seed)
    with four_nodes() as mesh:
        with Load(mesh, seed, pause_s=0.1) as load:
            load.advance(mesh.nodes, 5)
            _damage_entries(load, count, dice)
        findings.figures |= {"payloads flipped": count, "headers flipped": count}
        audit(load, findings)
    return findings


def flipped_anywhere(rounds, seed):
    """Rounds of flips at random offsets, and then one that leaves SQLite no use of the file."""
    findings, remedies, dice = Findings(), Counter(), random.Random(seed)
    with four_nodes() as mesh:
        node = mesh.nodes[0]
        with Load(mesh, seed, pause_s=0.1) as load:
            load.expected[node.name] |= {"storage", "denied", "not_found"}
            for _ in range(rounds):
                load.advance(mesh.nodes, 10)
                remedies[_flip_and_cure(load, node, dice)] += 1
            load.advance([node], 10)
            stop(node)
            _flip(node, [dice.randrange(16)], dice)  # the magic number
            for command in ("up", "verify", "rebuild"):
                assert MOVE_AWAY in refused(node, command)
            _start_without_store(load, node)
        findings.figures |= {f"rounds cured by {name}": n for name, n in remedies.items()}
        audit(load, findings, lost=[node.name])
    return findings


def _damage_entries(load, count, dice):
    """`late` lacks the entries, and at first can ask only the node that has them damaged."""
    node, *sound, late = load.mesh.nodes
    kill([late])
    recipients = [(node, late)[number % 2] for number in range(count)] * 2
    with load.client(node) as client:
        send = partial(load.send, client, node, quorum=3, timeout_s=PATIENCE_S)
        writes = [send(f"flip-{number}", to) for number, to in enumerate(recipients)]
    assert all(write.met_quorum for write in writes)
    ids = {write.receipt.id for write in writes}
    pause(sound)
    stop(node)
    places = _flip_parts(node, writes, ["body"] * count + ["header"] * count, dice)

    load.mesh.start([node, late])
    load.wait_for("the damage to be noticed", lambda: "Damage" in str(node.status()["alerts"]))
    load.advance([node, late], 2)
    for reader in (node, late):
        assert not ids & {message.id for message in mail_on(reader, [agent_on(reader)])}
    named = ask(node, "verify", status=1)["damaged"]
    assert {(each["log"], each["position"], each["part"]) for each in named} == places
    assert ask(late, "verify")["ok"]

    resume(sound)
    load.wait_for("the entries to be mended", lambda: not node.status()["alerts"])


def _flip_parts(node, writes, parts, dice):
    """Returns each place as `verify` should name it."""
    content, places = node.home.store.read_bytes(), set()
    with closing(sqlite3.connect(f"{node.home.store.as_uri()}?immutable=1", uri=True)) as db:
        sql = f"""SELECT name, entry & {LOW_MASK}, header FROM messages m
                  JOIN entries e ON e.key = entry JOIN logs ON logs.id = entry >> {LOW_BITS}
                  WHERE m.id = ?"""
        rows = [db.execute(sql, (bytes.fromhex(w.receipt.id),)).fetchone() for w in writes]
    for write, part, (log, position, header) in zip(writes, parts, rows, strict=True):
        target = header if part == "header" else f"<{write.key}>".encode()
        # A page that SQLite has rearranged can keep a dead copy too.
        starts, within = list(_occurrences(content, target)), dice.randrange(len(target))
        assert starts, f"the {part} of {write.key} is not in the file"
        _flip(node, [start + within for start in starts], dice)
        places.add((log[-16:].hex(), position, part))
    return places


def _occurrences(content, target):
    start = -1
    while (start := content.find(target, start + 1)) >= 0:
        yield start


def _flip(node, offsets, dice):
    assert not node.home.store.with_name("store.db-wal").exists(), "a WAL would hide the flip"
    content = bytearray(node.home.store.read_bytes())
    for offset in offsets:
        content[offset] ^= dice.randrange(1, 256)
    node.home.store.write_bytes(content)


def _flip_and_cure(load, node, dice):
    writes = load.journal.writes
    had = [each for each in mail_on(node, [agent_on(node)]) if writes[each.dedupe_key].met_quorum]
    stop(node)
    _flip(node, _offsets(node.home.store.read_bytes(), dice), dice)
    remedy = _cure(load, node)

    def is_whole():
        now = {each.id: each.read for each in mail_on(node, [agent_on(node)])}
        return all(m.id in now and (now[m.id] >= m.read or remedy == MOVED) for m in had)

    if remedy != MOVED and not is_whole():
        # `verify` does not compare every column of the views with the logs.
        remedy = "a rebuild that verify did not ask for"
        stop(node)
        cli(node, "rebuild")
        node.start()
    load.wait_for("the mail to be back", is_whole)
    return remedy


def _offsets(content, dice):
    """Anywhere but in the file's header and schema, which have tests of their own."""
    starts = range(PAGE_BYTES, len(content), PAGE_BYTES)
    pages = [start for start in starts if b"CREATE " not in content[start : start + PAGE_BYTES]]
    return [dice.choice(pages) + dice.randrange(PAGE_BYTES) for _ in range(BYTES)]


def _cure(load, node):
    """Runs the node on its damaged store, and does what the errors say. Returns what that was."""
    node.launch()
    load.wait_for("a start or a refusal", lambda: node.process.poll() or answers(node.home))
    if node.process.poll():
        node.process = None
        assert MOVE_AWAY in log_tail(node).splitlines()[-1], log_tail(node)
        return _start_without_store(load, node)
    try:
        for message in mail_on(node, [agent_on(node)]):
            load.journal.on_shown(message)
    except MeshnodeError as error:
        assert error.code in ("storage", "denied"), error
    remedy = "nothing"
    while (verdict := cli(node, "verify", status=None)).status:
        if "fetches them again" in verdict.err:
            remedy = "a peer's copy"
            load.wait_for("the entries to be mended", lambda: not node.status()["alerts"])
            continue
        assert MOVE_AWAY in verdict.err, verdict
        stop(node)
        if "rebuild" not in verdict.err or remedy == "rebuild":
            return _start_without_store(load, node)
        remedy = "rebuild"
        if cli(node, "rebuild", status=None).status:
            return _start_without_store(load, node)
        node.start()
    return remedy


def _start_without_store(load, node):
    for name in ("store.db", "store.db-wal"):
        node.home.store.with_name(name).unlink(missing_ok=True)
    node.start()
    load.advance([node], 5)
    return MOVED
