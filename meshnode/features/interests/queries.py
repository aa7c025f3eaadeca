"""Reads this node's interests, and the queue of memories to match against them."""

import json

from meshnode.model.interests import StoredInterest
from meshnode.record.sqlite.database import Queries


class InterestQueries(Queries):
    def interests(self) -> list[StoredInterest]:
        rows = map(StoredInterest._make, self._look_up("SELECT * FROM interests ORDER BY rowid"))
        return [row._replace(tags=json.loads(str(row.tags))) for row in rows]

    async def queued(self, after: int, count: int) -> list[tuple[int, bytes]]:
        """The next (place, memory id) pairs. A memory that changes again moves to the end."""
        sql = "SELECT place, id FROM unmatched WHERE place > ? ORDER BY place LIMIT ?"
        return await self._fetch(sql, (after, count))
