"""What a session, or all the sessions of one agent, have asked for and not yet been told."""

from dataclasses import dataclass

from meshnode.model import limits

SESSION_REQUESTS = 1024
SESSION_BYTES = 16 * limits.MIB
AGENT_REQUESTS = 4096
AGENT_BYTES = 64 * limits.MIB


@dataclass(slots=True)
class Load:
    most_requests: int
    most_bytes: int
    requests: int = 0
    bytes: int = 0

    @classmethod
    def of_session(cls) -> "Load":
        return cls(SESSION_REQUESTS, SESSION_BYTES)

    @classmethod
    def of_agent(cls) -> "Load":
        return cls(AGENT_REQUESTS, AGENT_BYTES)

    def add(self, requests: int, size: int) -> None:
        self.requests += requests
        self.bytes += size

    @property
    def has_room(self) -> bool:
        return self.requests < self.most_requests and self.bytes < self.most_bytes
