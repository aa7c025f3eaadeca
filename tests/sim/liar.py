"""A log written outside any node, by whoever holds a key: for forks, forgeries and bad entries."""

from meshnode.model.names import LogName
from meshnode.replication.chain import Batch, genesis
from meshnode.wire.v1.link_pb2 import Frame
from tests.sim import entries


class Liar:
    def __init__(self, node, log=None, tip=None):
        self._node, self._random = node, node.mesh.world.random
        self.log = log or LogName(node.key + self._random.randbytes(16))
        self.tip = tip or genesis(self.log)

    def twin(self):
        """A second pen at the same point of the same log."""
        return Liar(self._node, self.log, self.tip)

    def seal(self, *written):
        fields, bodies = map(list, zip(*written, strict=True))
        batch = Batch.seal(self._node.signing_key, self.log, self.tip, fields, bodies)
        self.tip = batch.head
        self._node.mesh.checker.on_lie(self._node, batch)
        return batch

    def says(self, *texts):
        """A frame with messages from alice to bob."""
        written = [entries.message(self._random, "alice", "bob", text, text) for text in texts]
        return Frame(batch=self.seal(*written).to_wire())
