"""Interests are local to a node, so they register tables with the record and no kind of entry."""

from meshnode.features.interests.tables import InterestTables

REGISTERED = (InterestTables,)
