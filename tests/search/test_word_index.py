import random
import sqlite3
from contextlib import closing

import pytest

from meshnode.search.files import DamagedError
from meshnode.search.word_index import WordIndex


def test_a_scrub_leaves_no_word_of_a_removed_memory(index):
    """With this seed SQLite moves rows, and leaves copies that only a VACUUM removes."""
    dice, live = random.Random(11), []
    for _ in range(6):
        for _ in range(dice.choice([1, 3, 20])):
            secrets = [f"{dice.getrandbits(80):020x}7" for _ in range(dice.choice([1, 1, 30]))]
            index.put({each: f"{each} " + "filler " * dice.randrange(60) for each in secrets})
            live += secrets
        count = dice.choice([1, max(1, len(live) // 2), len(live)])
        gone = [live.pop(dice.randrange(len(live))) for _ in range(count)]
        index.put(dict.fromkeys(gone))
        assert gone[0][6:].encode() in index.bytes_on_disk()

        index.words.scrub()

        on_disk = index.bytes_on_disk()
        assert [each for each in gone if each[6:].encode() in on_disk] == []
        assert all(index.search(each) == [each] for each in live)


def test_scrubs_do_not_pile_up_levels_for_ever(index, monkeypatch):
    monkeypatch.setattr("meshnode.search.word_index.OPTIMIZES", 3)
    index.put({"large": " ".join(map(str, range(3000)))})
    for _ in range(15):
        index.put({"brief": "brief"})
        index.put({"brief": None})
        index.words.scrub()
    with closing(sqlite3.connect(index.path)) as db:
        (structure,) = db.execute("SELECT block FROM words_data WHERE id = 10").fetchone()
    assert structure[4] < 12  # the number of levels
    assert index.search("2999") == ["large"]


def test_a_scrub_stays_due_across_a_restart_and_while_a_reader_prevents_it(index):
    index.put({"a": "secretword", "b": "another"})
    with closing(sqlite3.connect(index.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM memories").fetchall()
        index.put({"a": None})
        index.words.scrub()
        assert index.words.needs_scrub
    words = WordIndex(index.path)
    assert words.needs_scrub
    words.scrub()
    assert not WordIndex(index.path).needs_scrub


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE meta SET value = 'words 0' WHERE name = 'format'",
        "DROP TABLE meta",
        "UPDATE words_data SET block = replace(block, 'needl', 'noodl') WHERE id > 10",
    ],
)
def test_a_file_of_another_format_or_with_wrong_terms_is_refused(index, harm):
    index.put({"a": "needle"})
    with closing(sqlite3.connect(index.path, isolation_level=None)) as db:
        db.execute(harm)
    with pytest.raises(DamagedError):
        WordIndex(index.path)
