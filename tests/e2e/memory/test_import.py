"""`memory import` and `memory export`."""

import json

from tests.e2e.rig import acting, cli


def imported(node, agent, data, *words, status=0):
    command = ("memory", "import", "-", *acting(agent), "--json", *words)
    return cli(node, *command, stdin=data, status=status)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def exported(node, namespace):
    out = cli(node, "memory", "export", "--namespace", namespace).out
    return [json.loads(line) for line in out.splitlines()]


def test_importing_twice_makes_no_duplicates_whoever_does_it(node, alice, bob):
    data = lines(*({"content": f"note {n}", "namespace": "twice"} for n in range(1100)))
    first = imported(node, alice, data)
    assert (first.json["created"], first.json["skipped"]) == (1100, 0)
    assert "as of line 1,000" in first.err
    everything = exported(node, "twice")
    assert [each["content"] for each in everything] == [f"note {n}" for n in reversed(range(1100))]
    alice.memory.update(everything[0]["id"], "edited")
    alice.memory.delete(everything[1]["id"])
    for agent, again in ((alice, data), (bob, data), (bob, lines(*everything))):
        result = imported(node, agent, again).json
        assert (result["created"], result["skipped"]) == (0, 1100)
    assert [each["content"] for each in exported(node, "twice")[:2]] == ["edited", "note 1097"]


def test_an_export_arrives_whole_in_another_mesh(shared_rig, node, alice, tmp_path):
    fields = {"title": "\u2028é", "tags": ["a,b"], "metadata": {"k": [1.5, None]}, "priority": 9}
    alice.memory.store("\0\r\n😀", namespace="moved", tier="long", ttl_s=3600, **fields)
    (tmp_path / "all.jsonl").write_bytes(lines(*(before := exported(node, "moved"))))
    [other] = shared_rig.running(["other"])
    with other.agent("carol") as carol:
        cli(other, "memory", "import", str(tmp_path / "all.jsonl"), *acting(carol))
    [was], [now] = before, exported(other, "moved")
    claims = {"agent_id": "carol", "imported_from_agent_id": alice.agent_id}
    assert now["metadata"] == {**was["metadata"], **claims} and now["expires_at"]
    changed = {name for name in was if was[name] != now[name]} - {"expires_at", "metadata"}
    assert changed == {"id", "agent_id", "updated_by", "updated_at", "origin", "version"}


def test_a_bad_line_is_reported_by_number_and_costs_no_good_one(node, alice):
    alice.register(namespaces="mixed")
    bad = [
        b"{not json",
        b'{"content": "caf\xe9"}',
        b'{"title": "no content"}',
        b'{"content": 5}',
        b'{"content": "x", "namespace": "elsewhere"}',
        b'{"content": "x", "tags": [1]}',
        b'{"content": "\\ud800"}',
        b'{"content": "x", "created_at": "01/02/2030"}',
        b'{"content": "x", "ttl_secs": "soon"}',
        b'{"content": "x", "confidence": 1e999}',
        b'{"content": "x", "Content": "y"}',
        b"[" * 100_000,
        json.dumps({"content": "x" * (2**20 + 1)}).encode(),
    ]
    data = b"".join(b'{"content": "%d"}\n%s\n' % each for each in enumerate(bad))
    ran = imported(node, alice, data, "--namespace", "mixed", status=1)
    assert [error["line"] for error in ran.json["errors"]] == list(range(2, 2 * len(bad) + 1, 2))
    assert ran.json["created"] == len(exported(node, "mixed")) == len(bad)
    assert "line 4: It is not UTF-8" in ran.err


def test_a_file_as_people_save_it_is_the_same_file(node, alice):
    clean = lines(
        {"content": "one", "namespace": "saved", "tags": ["a", "b"], "priority": 3},
        {"content": "two", "namespace": "saved", "id": 1},
        {"content": "three", "namespace": "saved", "id": 1},
        {"content": "old", "namespace": "saved", "expires_at": "2001-01-01T00:00:00Z"},
    )
    result = imported(node, alice, clean).json
    assert (result["created"], result["expired"]) == (3, 1)
    saved = b"\xef\xbb\xbf" + clean.replace(b"\n", b" \r\n\r\n  ").replace(
        b'"content"', b'"Content"'
    )
    saved = saved.replace(b'["a", "b"]', b'"a, b"').replace(b": 3", b": 3.0")
    assert imported(node, alice, saved.replace(b'"saved"', b'" saved"')).json["skipped"] == 3
    document = json.dumps({"memories": [{"content": "x"}]}, indent=2).encode()
    assert "jq -c '.memories[]'" in imported(node, alice, document, status=1).err
