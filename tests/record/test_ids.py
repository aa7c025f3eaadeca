import random
from contextlib import closing

import pytest

from meshnode.features.mail.tables.known_ids import KnownIds, maybe_known
from meshnode.record.sqlite.database import connect

INSERTS = (
    "INSERT INTO messages (id, content, entry) VALUES (?, x'', 1)",
    "INSERT INTO erasures VALUES (?, 1, x'')",
    "INSERT INTO acks VALUES (?, 1, 1, 1)",
)


@pytest.mark.parametrize("neighbours", [0, 20, 500])
@pytest.mark.parametrize("sql", INSERTS)
def test_a_stored_id_is_never_ruled_out(sql, neighbours):
    rng = random.Random(neighbours)
    ids = [bytes(6) + rng.randbytes(14) for _ in range(30)]
    with closing(connect(":memory:")) as db:
        for _ in range(neighbours):
            db.execute(rng.choice(INSERTS), (bytes(6) + rng.randbytes(14),))
        assert bool(maybe_known(db, ids)) == (neighbours == 500)
        for stored in ids:
            db.execute("BEGIN")
            db.execute(sql, (stored,))
            assert stored in maybe_known(db, ids)
            assert stored in maybe_known(db, [stored])
            db.rollback()


@pytest.mark.parametrize("seed", range(5))
def test_the_remembered_range_never_hides_a_stored_id(seed):
    rng, stored = random.Random(seed), set()
    with closing(connect(":memory:")) as db:
        known = KnownIds(db)
        for step in range(300):
            ids = [max(0, step + rng.randint(-9, 9)).to_bytes(20) for _ in range(rng.randint(1, 3))]
            assert known.are_new(ids) == stored.isdisjoint(ids)
            if rng.random() < 0.3 and ids[0] not in stored:
                db.execute(rng.choice(INSERTS), ids[:1])
                known.add(ids[:1])
                stored.add(ids[0])


def test_rising_ids_need_one_query_in_all():
    statements = []
    with closing(connect(":memory:")) as db:
        known = KnownIds(db)
        db.set_trace_callback(statements.append)
        for number in range(10):
            assert known.are_new([number.to_bytes(20)])
            known.add([number.to_bytes(20)])
    assert len(statements) == 1
