"""Checks an entry's body, and decodes it for the views."""

from dataclasses import dataclass

from meshnode.model.entries import MEMBERSHIP_KINDS, decode_mail, decode_version
from meshnode.model.errors import InvalidError
from meshnode.model.names import origin_of
from meshnode.record.logs import Log
from meshnode.trust.admission import Judge
from meshnode.trust.records import decode_agent, decode_membership
from meshnode.wire.v1.log_pb2 import (
    KIND_AGENT,
    KIND_MEMORY,
    KIND_MESSAGE,
    AgentRecord,
    Header,
    Mail,
    MemoryVersion,
)

Content = Mail | AgentRecord | MemoryVersion | None


@dataclass(slots=True)
class Admitted:
    entry: int
    header: Header
    body: bytes
    content: Content
    erased: bool = False
    """Only a memory's version is of use to the views without its body."""


def admit(judge: Judge, log: Log, entry: int, header: Header, body: bytes) -> Admitted | str:
    """The entry ready for the views, or the reason why it is held."""
    if reason := judge.refusal(header, entry - log.base):
        return reason
    admitted = decoded(log, entry, header, body)
    if header.kind in MEMBERSHIP_KINDS and body and not isinstance(admitted, str):
        needs = decode_membership(header.kind, body).needs
        if needs > judge.role_at(entry - log.base):
            return "only a root can make or unmake an admin"
    return admitted


def decoded(log: Log, entry: int, header: Header, body: bytes) -> Admitted | str:
    """The part of admission that no policy changes."""
    content: Content = None
    try:
        if body and header.kind == KIND_MESSAGE:
            content = decode_mail(header, body)
        elif body and header.kind == KIND_MEMORY:
            content = decode_version(body)
        elif body and header.kind == KIND_AGENT:
            content = decode_agent(origin_of(log.name), header.sender, body)
        elif body:
            decode_membership(header.kind, body)
    except InvalidError as fault:
        return f"malformed: {fault}"
    return Admitted(entry, header, body, content)
