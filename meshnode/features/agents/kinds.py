"""The agent record: an entry in which a node announces or revokes the key of one of its agents."""

from collections.abc import Sequence

from meshnode.features.agents.tables import AgentChanges, AgentStates, AgentTables, Registrations
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.entries import SALT_BYTES
from meshnode.model.errors import InvalidError
from meshnode.model.globs import NAMESPACE_CHARS
from meshnode.model.mail import check_length
from meshnode.model.names import AGENTS_NAMESPACE, NodeKey, origin_of
from meshnode.record.kinds import Admitted, Kind, Transaction
from meshnode.record.logs import Log
from meshnode.record.sqlite.reserve import Need
from meshnode.trust.admission import Rights
from meshnode.trust.keys import Purpose, SigningKey, is_signed
from meshnode.wire.v1.log_pb2 import KIND_AGENT, AgentRecord, Header

__all__ = ["AgentChanges", "AgentStates", "AgentTables", "Registrations"]


class AgentKind(Kind):
    number = KIND_AGENT
    tables = (AgentTables,)
    rules_version = 0
    need = Need.CONTROL

    def namespace_fault(self, namespace: str, sender: str) -> str | None:
        if namespace != AGENTS_NAMESPACE:
            return "malformed: an agent record outside _agents"
        return None

    def refusal(self, rights: Rights, namespace: str, sender: str) -> str | None:
        return rights.sender_refusal(sender)

    def decode(self, log: Log, header: Header, body: bytes) -> AgentRecord:
        record = decode(AgentRecord, body[SALT_BYTES:])
        check_length("agent type", record.agent_type, limits.LABEL_CHARS)
        if record.generation >= 2**63:
            raise InvalidError("its generation is out of range")
        if len(record.namespaces) > limits.AGENT_GLOBS:
            raise InvalidError("it has too many namespaces")
        for glob in record.namespaces:
            check_length("namespace pattern", glob, NAMESPACE_CHARS + len("/**"))
        claim = origin_of(log.name) + header.sender.encode()
        # A key can be revoked after it is lost, so a revocation needs no proof.
        if not (record.revoked or is_signed(record.public_key, Purpose.AGENT, claim, record.proof)):
            raise InvalidError("the agent's key did not sign it")
        return record

    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        agents = tx.tables(AgentTables)
        for each in entries:
            agents.add(each.entry, each.header.sender, origin_of(log.name), each.content)

    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        tx.tables(AgentTables).retract(entry, header.sender)


def prove_possession(key: SigningKey, node: NodeKey, agent_id: str) -> bytes:
    """The proof in an agent record. It names the node, so that no other node can reuse it."""
    return key.sign(Purpose.AGENT, node + agent_id.encode())


REGISTERED = (AgentKind(),)
