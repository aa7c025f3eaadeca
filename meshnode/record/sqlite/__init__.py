"""The SQLite file: opening it, its schema, and its reserve of disk space."""
