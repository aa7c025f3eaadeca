"""What this process knows of whether its own mail reached a node that does not answer now."""

from meshnode.features.mail.queries.trace import Stored
from meshnode.model.globs import matches_agent
from meshnode.model.names import LogName, NodeKey, origin_of, owner_of
from meshnode.replication.effects import Notice, StatusHeard
from meshnode.replication.state import Link, LinkChanged
from meshnode.runtime.context import NodeContext
from meshnode.trust.scope import NOTHING, Scope

_Confirmed = tuple[Scope, dict[LogName, int]]
"""What a peer allows this node, and how far it has stored each of this node's logs."""


class LastContact:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._state = context.driver.state
        self._confirmed: dict[NodeKey, _Confirmed] = {}
        """By each peer, when its last link ended."""
        self._reachable: set[NodeKey] = set()
        self._written_at_loss: dict[LogName, int] = {}
        """How far this node had written when a node last became unreachable."""
        self._note_loss()
        context.driver.watchers.append(self._on_notice)

    def has_message(self, node: NodeKey, entry: Stored) -> bool | None:
        """Whether the message came into its inbox on that node, or None if that is unknown."""
        state, header = self._state, entry.header
        if origin_of(entry.log) != state.me:
            return None
        # It can be on an unreachable node only if some node has gone away since it was written.
        if node not in self._reachable and entry.position > self._written_at_loss.get(entry.log, 0):
            return False
        link = state.links.get(node)
        scope, stored = self._confirm(link) if link else self._confirmed.get(node, (NOTHING, {}))
        arrived = (
            entry.position <= stored.get(entry.log, 0)
            and state.may_read(node, state.me, header.namespace)
            and matches_agent(scope.senders, header.sender)
            and matches_agent(scope.mail_to, owner_of(header.namespace) or "")
        )
        return arrived or None

    def _confirm(self, link: Link) -> _Confirmed:
        """A peer's silence about a log means agreement only once it has answered."""
        state = self._state
        if not link.access or link.unanswered_follows or state.me not in link.follows:
            return self._confirmed.get(link.peer, (NOTHING, {}))
        own_logs = state.logs.get(state.me, {})
        return link.access.scope, {log: state.peer_position(link, log) for log in own_logs}

    def _note_loss(self) -> None:
        own_logs = self._state.logs.get(self._state.me, {})
        for log, head in own_logs.items():
            self._note_written(log, head.position)

    def _note_written(self, log: LogName, position: int) -> None:
        self._written_at_loss[log] = max(position, self._written_at_loss.get(log, 0))

    def _on_notice(self, notice: Notice) -> None:
        if isinstance(notice, LinkChanged) and notice.down_because is None:
            self._reachable.add(notice.peer)
        elif isinstance(notice, LinkChanged):
            self._reachable.discard(notice.peer)
            self._confirmed[notice.peer] = self._confirm(notice.link)
            self._note_loss()
            # A batch is sent before it is committed here.
            for log, position in notice.link.cursors.items():
                self._note_written(log, position)
        elif isinstance(notice, StatusHeard):
            driver = self._context.driver
            self._reachable.add(notice.node)
            if relayed := self._reachable - self._state.links.keys():
                routes = driver.replica.gossip.routes(driver.clock.monotonic())
                if lost := relayed - routes.keys():
                    self._reachable -= lost
                    self._note_loss()
