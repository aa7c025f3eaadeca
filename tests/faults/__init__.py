"""Faults on real node processes, under load. `python -m tests.faults` runs them at full size."""
