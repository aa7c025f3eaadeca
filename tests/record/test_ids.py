import random
from contextlib import closing

import pytest

from meshnode.features.mail.tables.inboxes import maybe_known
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
