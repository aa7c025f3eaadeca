"""Interests are not replicated, so they register only tables, and no kind of log entry."""

from meshnode.features.interests.tables import InterestTables

REGISTERED = (InterestTables,)
