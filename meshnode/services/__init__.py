"""The one write path, shared by every door."""
