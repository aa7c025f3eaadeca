"""A node as a whole: its home, configuration, wiring, start and stop, backups and checks."""
