"""Messages: their ids, limits and options, and what the node reports about inboxes."""

import hashlib
import os
import re
import time
from typing import NamedTuple

from meshnode.model import limits
from meshnode.model.errors import InvalidError, TooLargeError, excerpt
from meshnode.model.names import LogName
from meshnode.wire.v1 import log_pb2
from meshnode.wire.v1.log_pb2 import Mail

ID_BYTES = 20

PRIORITIES = {
    "normal": log_pb2.PRIORITY_UNSPECIFIED,
    "high": log_pb2.PRIORITY_HIGH,
    "urgent": log_pb2.PRIORITY_URGENT,
}
POLICIES = {
    "inject_next_turn": log_pb2.INTERRUPT_POLICY_UNSPECIFIED,
    "wake": log_pb2.INTERRUPT_POLICY_WAKE,
    "queue": log_pb2.INTERRUPT_POLICY_QUEUE,
    "notify": log_pb2.INTERRUPT_POLICY_NOTIFY,
}
ACK_STATUSES = {
    "deferred": log_pb2.ACK_STATUS_DEFERRED,
    "read": log_pb2.ACK_STATUS_READ,
    "replied": log_pb2.ACK_STATUS_REPLIED,
}
PRIORITY_NAMES: dict[int, str] = {value: name for name, value in PRIORITIES.items()}
POLICY_NAMES: dict[int, str] = {value: name for name, value in POLICIES.items()}
ACK_NAMES: dict[int, str] = {value: name for name, value in ACK_STATUSES.items()}

MINTED_KEY = re.compile(r"[0-9a-f]{12}-[0-9a-f]{24}")
HEX_ID = re.compile(f"[0-9a-fA-F]{{{2 * ID_BYTES}}}")


def mint_dedupe_key() -> str:
    """A key for a sender that gives none: the time in milliseconds, then 96 random bits."""
    return f"{time.time_ns() // 1_000_000:012x}-{os.urandom(12).hex()}"


def message_id(sender: str, recipient: str, dedupe_key: str) -> bytes:
    """The id depends only on the three arguments, so that a retry is the same message.

    With a generated key, the id begins with that key's time. Ids written together then lie together
    in the index, and a commit touches a few pages instead of one for each message.
    """
    named = f"meshnode/v1/message\0{sender}\0{recipient}\0{dedupe_key}"
    digest = hashlib.sha256(named.encode()).digest()
    if MINTED_KEY.fullmatch(dedupe_key):
        return bytes.fromhex(dedupe_key[:12]) + digest[: ID_BYTES - 6]
    return digest[:ID_BYTES]


def parse_message_id(text: str) -> bytes:
    if not HEX_ID.fullmatch(text.strip()):
        raise InvalidError(
            f"{excerpt(text)} is not a message id. Copy all {2 * ID_BYTES} hex digits of one"
            " from a receipt or from `meshnode inbox`."
        )
    return bytes.fromhex(text.strip())


def check_payload_size(size: int) -> None:
    if size > limits.PAYLOAD_BYTES:
        raise TooLargeError(
            f"The payload is larger than the limit of 1 MiB ({limits.PAYLOAD_BYTES} bytes)."
            " Put the text in a file or a repository and send a reference to it."
        )


def check_mail(mail: Mail) -> None:
    """The same limits apply to a client, its node, and every node that receives the message."""
    if len(payload := mail.payload) > limits.PAYLOAD_BYTES // 4:  # UTF-8 takes at most 4 bytes
        check_payload_size(len(payload.encode()))
    if not (key := mail.dedupe_key):
        raise InvalidError("The dedupe key is empty. Give some text, or leave the key out.")
    check_length("dedupe key", key, limits.LABEL_CHARS)
    if title := mail.title:
        check_length("title", title, limits.TITLE_CHARS)
    if conversation := mail.conversation_id:
        check_length("conversation id", conversation, limits.LABEL_CHARS)
    if correlation := mail.correlation_id:
        check_length("correlation id", correlation, limits.LABEL_CHARS)
    if references := mail.context_refs:
        if len(references) > limits.CONTEXT_REFS:
            raise TooLargeError(
                f"A message can have {limits.CONTEXT_REFS} context references, and this one has"
                f" {len(references)}. Move the rest into the payload."
            )
        for reference in references:
            check_length("context reference", reference, limits.CONTEXT_REF_CHARS)


def check_length(what: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise TooLargeError(
            f"The {what} has {len(text)} characters, and the limit is {limit}. Shorten it."
        )


class Arrival(NamedTuple):
    """Reports that a message has become readable for an agent of this node. It has no content."""

    recipient: str
    number: int
    message_id: bytes
    sender: str
    digest: bytes
    policy: int
    log: LogName
    position: int
    depth: int = 0


class InboxCounts(NamedTuple):
    high_watermark: int = 0
    unread: int = 0
    kept: int = 0
    """Messages that are hidden until the node's catch-up ends. They do not count as unread."""
