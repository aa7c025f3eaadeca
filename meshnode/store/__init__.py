"""Logs and their views in SQLite."""
