"""The agent that `doctor` acts as: one for each node, named so that every peer allows it."""

from collections.abc import Collection, Sequence

from meshnode.model.globs import matches_agent
from meshnode.model.names import is_agent_id, is_probe, plain_probe_id
from meshnode.trust.scope import Scope


def admits(scope: Scope, agent: str) -> bool:
    """Whether the agent may register, write to itself and ack."""
    return matches_agent(scope.senders, agent) and matches_agent(scope.mail_to, agent)


def choose_id(
    node_fingerprint: str, registered: Sequence[str], scopes: Collection[Scope]
) -> str | None:
    """One that is in use, if it fits. Under `ci:*`, `doctor:1f2e3d4c` is `ci:doctor:1f2e3d4c`."""
    plain = plain_probe_id(node_fingerprint)
    globs = {glob for scope in scopes for glob in (*scope.senders, *scope.mail_to) if "*" in glob}
    candidates = (
        *(agent for agent in registered if is_probe(agent, node_fingerprint)),
        plain,
        *sorted(glob.replace("*", plain, 1).replace("*", "") for glob in globs),
    )
    fitting = (a for a in candidates if is_agent_id(a) and all(admits(s, a) for s in scopes))
    return next(fitting, None)
