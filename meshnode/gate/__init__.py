"""The acceptance gate: it starts a throwaway mesh, runs scenarios on it, and writes evidence."""
