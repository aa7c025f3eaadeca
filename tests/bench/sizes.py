"""How much each measurement does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    rounds: int = 5
    messages: int = 1000
    """The number of messages behind one latency figure. Paced and large runs use a tenth."""
    load_s: float = 3.0
    listeners: int = 256
    launches: int = 10
    backlog: int = 100_000
    small_store: int = 10_000
    large_store: int = 1_000_000
    memories: int = 100_000
    queries: int = 300
    """The number of queries behind one figure of search or recall."""
