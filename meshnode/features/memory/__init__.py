"""Shared memory: storing, editing, deleting, reading and searching."""
