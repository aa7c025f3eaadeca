import random
import sqlite3
from contextlib import closing

import pytest

from meshnode.search.files import DamagedError
from meshnode.search.words import Words


@pytest.mark.parametrize("batch", [2, 60])
def test_a_scrub_leaves_no_word_of_a_removed_memory(index, batch):
    """Many rounds, since what `optimize` keeps depends on how earlier ones left the segments."""
    dice, live = random.Random(batch), []
    for _ in range(12):
        secrets = [f"{dice.getrandbits(80):020x}7" for _ in range(batch)]
        for part in (secrets[::2], secrets[1::2]):
            index.put({each: f"{each} " + "filler " * dice.randrange(200) for each in part})
        live += secrets
        gone = [live.pop(dice.randrange(len(live))) for _ in range(dice.randint(1, len(live)))]
        index.put(dict.fromkeys(gone))
        assert all(each[6:].encode() in index.bytes_on_disk() for each in secrets)

        index.words.scrub()

        on_disk = index.bytes_on_disk()
        assert [each for each in gone if each[6:].encode() in on_disk] == []
        assert all(index.search(each) == [each] for each in live)


def test_a_scrub_stays_due_across_a_restart_and_while_a_reader_prevents_it(index):
    index.put({"a": "secretword", "b": "another"})
    with closing(sqlite3.connect(index.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM memories").fetchall()
        index.put({"a": None})
        index.words.scrub()
        assert index.words.has_remains
    words = Words(index.path)
    assert words.has_remains
    words.scrub()
    assert not Words(index.path).has_remains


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
        Words(index.path)
