"""The id of the agent that `doctor` acts as. Listings of agents leave it out."""

PROBE_TYPE = "doctor"


def plain_probe_id(node_fingerprint: str) -> str:
    return f"doctor:{node_fingerprint[:8]}"


def is_probe(agent: str, node_fingerprint: str) -> bool:
    """Whether the agent is that node's probe, whose id may have more around it to fit a scope."""
    return plain_probe_id(node_fingerprint) in agent
