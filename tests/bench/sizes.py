"""How much each measurement does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    rounds: int = 5
    messages: int = 1000
    """For one latency figure. Paced and large messages are a tenth as many."""
    load_s: float = 3.0
    listeners: int = 256
    launches: int = 10
    backlog: int = 100_000
    small_store: int = 10_000
    large_store: int = 1_000_000
    memories: int = 100_000
    queries: int = 300
    """For one figure of search or recall."""
