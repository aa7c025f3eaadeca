"""Fuzzing of our own decoders: briefly under pytest, and at length with `python -m tests.fuzz`."""
