"""Tasks are local to a node, so they register tables with the record and no kind of entry."""

from meshnode.features.tasks.tables.tasks import erase_finished
from meshnode.record.kinds import Tables


class TaskRetention(Tables):
    timestamps = (("tasks", "updated_ms", "is_open IN (0, 1)"), ("receivers", "lost_ms", "TRUE"))

    def erase_due(self, before_ms: int) -> int:
        return erase_finished(self._db, before_ms)


REGISTERED = (TaskRetention,)
