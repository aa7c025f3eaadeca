"""Mail's kinds of entry: the message, and the ack that says what its recipient has done with it."""

from collections.abc import Sequence

from meshnode.features.mail.tables.catch_up import Inboxes
from meshnode.features.mail.tables.inboxes import InboxCache, MailChanges
from meshnode.features.mail.tables.notes import MailNotes
from meshnode.features.mail.tables.retention import MailRetention
from meshnode.model import limits
from meshnode.model.decoding import decode
from meshnode.model.entries import HASH_BYTES, SALT_BYTES
from meshnode.model.errors import InvalidError
from meshnode.model.globs import matches_agent
from meshnode.model.mail import ID_BYTES, check_mail, message_id
from meshnode.model.names import INBOX_PREFIX, inbox_of, is_agent_id, origin_of, owner_of
from meshnode.record.kinds import Admitted, Kind, Transaction
from meshnode.record.logs import Log
from meshnode.record.sqlite.reserve import Need
from meshnode.trust.admission import NO_BODY_HASH, Rights
from meshnode.wire.v1.log_pb2 import (
    ACK_STATUS_REPLIED,
    ACK_STATUS_SHOWN,
    KIND_ACK,
    KIND_MESSAGE,
    Header,
    Mail,
)

__all__ = ["InboxCache", "Inboxes", "MailChanges", "MailNotes"]


class MessageKind(Kind):
    number = KIND_MESSAGE
    tables = (Inboxes, MailNotes, MailRetention)
    rules_version = 0
    is_numbered = True

    def namespace_fault(self, namespace: str, sender: str) -> str | None:
        if not is_agent_id(owner_of(namespace) or ""):
            return "malformed: a message outside any inbox"
        return None

    def header_fault(self, header: Header) -> str | None:
        if len(header.body_hash) != HASH_BYTES:
            return NO_BODY_HASH
        return None if len(header.object_id) == ID_BYTES else "malformed: no message id"

    def refusal(self, rights: Rights, namespace: str, sender: str) -> str | None:
        recipient, allowed = namespace[len(INBOX_PREFIX) :], rights.scope.mail_to
        if (refusal := rights.sender_refusal(sender)) or matches_agent(allowed, recipient):
            return refusal
        remedy = rights.remedy("--mail-to", allowed, recipient)
        return f"namespace {namespace} is outside the mail-to list of {rights.name}{remedy}"

    def decode(self, log: Log, header: Header, body: bytes) -> Mail:
        mail = decode(Mail, body[SALT_BYTES:])
        check_mail(mail)
        recipient = header.namespace[len(INBOX_PREFIX) :]
        if header.object_id != message_id(header.sender, recipient, mail.dedupe_key):
            raise InvalidError("its id does not match its sender, recipient and dedupe key")
        return mail

    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        inboxes = tx.tables(Inboxes)
        are_new = inboxes.known_ids.are_new([each.header.object_id for each in entries])
        if not (are_new or tx.is_rebuilding):
            entries = tx.tables(MailRetention).erase_late_copies(entries)
        inboxes.add_messages(log, entries, are_new)

    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        if body:
            tx.tables(Inboxes).retract_message(entry, header, body)

    def is_routine(self, tx: Transaction, headers: Sequence[Header]) -> bool:
        """Only new messages are quick. The cost of a retry grows with the history of its id."""
        return tx.tables(Inboxes).known_ids.are_new([header.object_id for header in headers])

    def is_gone_at_peer(self, tx: Transaction, entry: int, header: Header, erased: bool) -> bool:
        return erased or tx.tables(MailRetention).is_past_retention(entry, header)

    def was_erased(self, tx: Transaction, entry: int, header: Header) -> bool:
        return tx.tables(MailRetention).was_erased(entry, header)


class AckKind(Kind):
    number = KIND_ACK
    tables = (Inboxes,)
    rules_version = 0
    need = Need.CLEANUP
    applies_without_body = True

    def namespace_fault(self, namespace: str, sender: str) -> str | None:
        if namespace != inbox_of(sender):
            return f"only an inbox's owner may ack in it, and {sender} is not its owner"
        return None

    def header_fault(self, header: Header) -> str | None:
        status, ids = header.ack_status, header.acked_ids
        if not ACK_STATUS_SHOWN <= status <= ACK_STATUS_REPLIED:
            return f"unknown ack status {status}: a newer meshnode may know it"
        if header.body_hash or len(ids) > limits.ACK_IDS or set(map(len, ids)) != {ID_BYTES}:
            return f"malformed: an ack names 1 to {limits.ACK_IDS} ids and has no body"
        return None

    def refusal(self, rights: Rights, namespace: str, sender: str) -> str | None:
        return rights.sender_refusal(sender)

    def apply(self, tx: Transaction, log: Log, entries: Sequence[Admitted]) -> None:
        inboxes, is_own = tx.tables(Inboxes), origin_of(log.name) == tx.me
        for each in entries:
            inboxes.add_ack(each.entry, each.header, is_own)

    def retract(self, tx: Transaction, entry: int, header: Header, body: bytes) -> None:
        tx.tables(Inboxes).retract_ack(entry, header)


# Acks come first, so that a message which is acked in its own batch is never listed as unread.
REGISTERED = (AckKind(), MessageKind())
