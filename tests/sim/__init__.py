"""A mesh of real nodes in one thread, under a seeded clock and network. A seed replays a run."""
