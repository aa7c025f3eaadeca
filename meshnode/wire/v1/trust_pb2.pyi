from meshnode.wire.v1 import log_pb2 as _log_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_ADMIN: _ClassVar[Role]
    ROLE_ROOT: _ClassVar[Role]
ROLE_UNSPECIFIED: Role
ROLE_ADMIN: Role
ROLE_ROOT: Role

class Signed(_message.Message):
    __slots__ = ("content", "signature")
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    signature: bytes
    def __init__(self, content: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Card(_message.Message):
    __slots__ = ("name", "addresses", "root")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    ROOT_FIELD_NUMBER: _ClassVar[int]
    name: str
    addresses: _containers.RepeatedScalarFieldContainer[str]
    root: bytes
    def __init__(self, name: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., root: _Optional[bytes] = ...) -> None: ...

class Scope(_message.Message):
    __slots__ = ("senders", "namespaces", "mail_to", "read")
    SENDERS_FIELD_NUMBER: _ClassVar[int]
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    MAIL_TO_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    senders: _containers.RepeatedScalarFieldContainer[str]
    namespaces: _containers.RepeatedScalarFieldContainer[str]
    mail_to: _containers.RepeatedScalarFieldContainer[str]
    read: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, senders: _Optional[_Iterable[str]] = ..., namespaces: _Optional[_Iterable[str]] = ..., mail_to: _Optional[_Iterable[str]] = ..., read: _Optional[_Iterable[str]] = ...) -> None: ...

class Cut(_message.Message):
    __slots__ = ("marks",)
    MARKS_FIELD_NUMBER: _ClassVar[int]
    marks: _containers.RepeatedCompositeFieldContainer[_log_pb2.Mark]
    def __init__(self, marks: _Optional[_Iterable[_Union[_log_pb2.Mark, _Mapping]]] = ...) -> None: ...

class Term(_message.Message):
    __slots__ = ("scope", "role", "cut")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    scope: Scope
    role: Role
    cut: Cut
    def __init__(self, scope: _Optional[_Union[Scope, _Mapping]] = ..., role: _Optional[_Union[Role, str]] = ..., cut: _Optional[_Union[Cut, _Mapping]] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("card", "generation", "term", "ended", "ephemeral_s", "left_at_ms")
    CARD_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    EPHEMERAL_S_FIELD_NUMBER: _ClassVar[int]
    LEFT_AT_MS_FIELD_NUMBER: _ClassVar[int]
    card: Signed
    generation: int
    term: Term
    ended: Term
    ephemeral_s: int
    left_at_ms: int
    def __init__(self, card: _Optional[_Union[Signed, _Mapping]] = ..., generation: _Optional[int] = ..., term: _Optional[_Union[Term, _Mapping]] = ..., ended: _Optional[_Union[Term, _Mapping]] = ..., ephemeral_s: _Optional[int] = ..., left_at_ms: _Optional[int] = ...) -> None: ...

class Revocation(_message.Message):
    __slots__ = ("node", "cut")
    NODE_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    node: bytes
    cut: Cut
    def __init__(self, node: _Optional[bytes] = ..., cut: _Optional[_Union[Cut, _Mapping]] = ...) -> None: ...

class Enrolment(_message.Message):
    __slots__ = ("card", "addresses", "terms")
    CARD_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    card: Signed
    addresses: _containers.RepeatedScalarFieldContainer[str]
    terms: _containers.RepeatedCompositeFieldContainer[Term]
    def __init__(self, card: _Optional[_Union[Signed, _Mapping]] = ..., addresses: _Optional[_Iterable[str]] = ..., terms: _Optional[_Iterable[_Union[Term, _Mapping]]] = ...) -> None: ...

class OpenInvite(_message.Message):
    __slots__ = ("root", "expires_at_ms", "uses", "used_by", "term", "ephemeral_s")
    ROOT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    USED_BY_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    EPHEMERAL_S_FIELD_NUMBER: _ClassVar[int]
    root: bytes
    expires_at_ms: int
    uses: int
    used_by: _containers.RepeatedScalarFieldContainer[bytes]
    term: Term
    ephemeral_s: int
    def __init__(self, root: _Optional[bytes] = ..., expires_at_ms: _Optional[int] = ..., uses: _Optional[int] = ..., used_by: _Optional[_Iterable[bytes]] = ..., term: _Optional[_Union[Term, _Mapping]] = ..., ephemeral_s: _Optional[int] = ...) -> None: ...

class LocalTrust(_message.Message):
    __slots__ = ("format", "enrolments", "guest", "contacts", "invites")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    ENROLMENTS_FIELD_NUMBER: _ClassVar[int]
    GUEST_FIELD_NUMBER: _ClassVar[int]
    CONTACTS_FIELD_NUMBER: _ClassVar[int]
    INVITES_FIELD_NUMBER: _ClassVar[int]
    format: int
    enrolments: _containers.RepeatedCompositeFieldContainer[Enrolment]
    guest: bool
    contacts: _containers.RepeatedCompositeFieldContainer[Signed]
    invites: _containers.RepeatedCompositeFieldContainer[OpenInvite]
    def __init__(self, format: _Optional[int] = ..., enrolments: _Optional[_Iterable[_Union[Enrolment, _Mapping]]] = ..., guest: _Optional[bool] = ..., contacts: _Optional[_Iterable[_Union[Signed, _Mapping]]] = ..., invites: _Optional[_Iterable[_Union[OpenInvite, _Mapping]]] = ...) -> None: ...

class Invite(_message.Message):
    __slots__ = ("inviter", "roots", "secret", "expires_at_ms")
    INVITER_FIELD_NUMBER: _ClassVar[int]
    ROOTS_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    inviter: Signed
    roots: _containers.RepeatedScalarFieldContainer[bytes]
    secret: bytes
    expires_at_ms: int
    def __init__(self, inviter: _Optional[_Union[Signed, _Mapping]] = ..., roots: _Optional[_Iterable[bytes]] = ..., secret: _Optional[bytes] = ..., expires_at_ms: _Optional[int] = ...) -> None: ...

class Delegation(_message.Message):
    __slots__ = ("agent_id", "hub_id", "public_key", "expires_at_ms")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    HUB_ID_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    hub_id: str
    public_key: bytes
    expires_at_ms: int
    def __init__(self, agent_id: _Optional[str] = ..., hub_id: _Optional[str] = ..., public_key: _Optional[bytes] = ..., expires_at_ms: _Optional[int] = ...) -> None: ...
