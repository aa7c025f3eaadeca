"""What the agents do meanwhile: send, retry, read and ack."""

from meshnode.wire.v1 import log_pb2
from tests.sim import entries

AGENTS = ("alice", "bob", "carol")
_STATUSES = (log_pb2.ACK_STATUS_SHOWN, log_pb2.ACK_STATUS_REPLIED, *[log_pb2.ACK_STATUS_READ] * 4)


class Traffic:
    def __init__(self, mesh):
        self._mesh, self._random = mesh, mesh.world.random
        self._sent = []
        self._texts = 0

    def begin(self):
        nodes = list(self._mesh)
        for agent in AGENTS:
            for node in self._random.sample(nodes, self._random.choice([1, 1, 2])):
                node.register(agent)

    def act(self, node):
        self._random.choices([self.send, self.retry, self.ack], [5, 2, 3])[0](node)

    def write(self, node):
        """Something new, for a fault to meet."""
        self.send(node)

    def entry(self, node):
        """For a pen outside the node."""
        text = self.new_text()
        return entries.message(self._random, "alice", "bob", text, text)

    def settle(self, node):
        """Give retention something to erase."""
        self.ack(node)

    def new_text(self):
        self._texts += 1
        return f"<text {self._texts}>"

    def send(self, node, padding=0):
        for _ in range(self._random.choice([1, 1, 1, 3])):
            text, ttl_s = self.new_text(), self._random.choice([*[None] * 8, 0.2, 3600])
            text, key = text + " " * padding, text.strip("<>")
            self._sent.append((*self._random.choices(AGENTS, k=2), text, key, ttl_s))
            self._submit(node, *self._sent[-1])

    def retry(self, node):
        """Now and then with other content, which is a conflict."""
        if self._sent:
            sender, recipient, text, key, ttl_s = self._random.choice(self._sent)
            text = self.new_text() if self._random.random() < 0.1 else text
            self._submit(node, sender, recipient, text, key, ttl_s)

    def ack(self, node):
        agent = self._random.choice(AGENTS)
        if unread := node.inbox(agent, unread_only=True):
            ids = [shown.id for shown in unread[: self._random.randint(1, 3)]]
            status = self._random.choice(_STATUSES)
            node.write(*entries.ack(agent, ids, status=status), w=self._random.randint(1, 2))

    def _submit(self, node, sender, recipient, text, key, ttl_s):
        if node.process:
            node.send(sender, recipient, text, key=key, w=self._quorum(node), ttl_s=ttl_s)

    def _quorum(self, node):
        self._mesh.world.effects["clock"] += bool(node.skew_s)
        return self._random.choice([1, 2, 2, 2, 3, 4])
