"""What the agents do with memories: few of them, so that edits, deletes and faults meet."""

from tests.sim import entries
from tests.sim.traffic import AGENTS, Traffic

NAMESPACES = ("pub", "pub/notes", "secret/x")
_TTLS_S = (*[None] * 5, 0, 0.01, 0.3, 3600)
"""None keeps the expiry, and 0 clears it."""
_MAIL_SHARE = 0.15


class MemoryTraffic(Traffic):
    def __init__(self, mesh):
        super().__init__(mesh)
        self._created = []

    def begin(self):
        super().begin()
        self.create(self._random.choice(list(self._mesh)))

    def act(self, node):
        if self._random.random() < _MAIL_SHARE:
            return super().act(node)
        acts = (self.create, self.create_again, self.edit, self.edit_at_once, self.delete)
        return self._random.choices([*acts, self.retain], [2, 2, 5, 2, 2, 1.5])[0](node)

    def write(self, node):
        if node.process:
            writes = (self.send, self.create, self.edit, self.delete)
            self._random.choices(writes, [1, 1, 4, 3])[0](node)

    def entry(self, node):
        if not (shown := self._choose(node)):
            return super().entry(node)
        if self._random.random() < 0.4:
            return entries.memory_delete("alice", shown.shown.header)
        return entries.memory_edit(self._random, "alice", shown, self.new_text())

    def create(self, node):
        agent, namespace = self._random.choice(AGENTS), self._random.choice(NAMESPACES)
        ttl_s = self._random.choice(_TTLS_S)
        self._created.append((agent, namespace, self.new_text(), ttl_s))
        node.remember(agent, namespace, self._created[-1][2], ttl_s=ttl_s, w=self._quorum(node))

    def create_again(self, node):
        """Under its dedupe key. A node that knows of its delete would refuse, unless they race."""
        agent, namespace, text, ttl_s = self._random.choice(self._created)
        node.remember(agent, namespace, text, ttl_s=ttl_s, w=self._quorum(node))

    def edit(self, node, id_=None):
        if shown := self._choose(node, id_):
            agent, ttl_s = self._random.choice(AGENTS), self._random.choice(_TTLS_S)
            id_ = shown.shown.header.object_id
            return node.edit(agent, id_, self.new_text(), ttl_s=ttl_s, w=self._quorum(node))
        return None if id_ else self.create(node)

    def edit_at_once(self, node):
        edited, other = self.edit(node), self._random.choice(list(self._mesh))
        if edited and other.process:
            self.edit(other, edited.id)

    def delete(self, node):
        """Often without a sender, as a node can sign that whether or not it applied one."""
        if shown := self._choose(node):
            id_ = shown.shown.header.object_id
            node.delete(self._random.choice([*AGENTS, *[""] * 3]), id_, w=self._quorum(node))

    def retain(self, node):
        node.submit(node.retention(0))

    def settle(self, node):
        if shown := self._choose(node):
            id_ = shown.shown.header.object_id
            node.edit("alice", id_, self.new_text(), ttl_s=self._random.choice([0.001, 0, 3600]))
        else:
            super().settle(node)

    def _choose(self, node, id_=None):
        """An agent looks before it writes, and so does the checker."""
        self._mesh.checker.memory.check(node, sound=not node.disk.injuries)
        listed = [each for each in node.listed() if id_ in (None, each.shown.header.object_id)]
        return self._random.choice(listed) if listed else None
