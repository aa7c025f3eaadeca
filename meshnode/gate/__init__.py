"""The acceptance gate: a throwaway mesh, scenarios against it, and the evidence."""
