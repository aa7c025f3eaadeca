"""Tasks are local to a node, so they register tables with the record and no kind of entry."""

from meshnode.features.tasks.tables import TaskTables

REGISTERED = (TaskTables,)
