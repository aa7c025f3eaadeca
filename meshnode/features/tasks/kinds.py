"""Tasks are local to a node, so they register only tables, and no kind of log entry."""

from meshnode.features.tasks.tables import TaskTables

REGISTERED = (TaskTables,)
