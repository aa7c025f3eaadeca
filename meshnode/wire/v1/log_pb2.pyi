from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_MESSAGE: _ClassVar[Kind]
    KIND_ACK: _ClassVar[Kind]
    KIND_AGENT: _ClassVar[Kind]
    KIND_GRANT: _ClassVar[Kind]
    KIND_REVOCATION: _ClassVar[Kind]
    KIND_MEMORY: _ClassVar[Kind]
    KIND_MEMORY_DELETE: _ClassVar[Kind]

class AckStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACK_STATUS_UNSPECIFIED: _ClassVar[AckStatus]
    ACK_STATUS_SHOWN: _ClassVar[AckStatus]
    ACK_STATUS_DEFERRED: _ClassVar[AckStatus]
    ACK_STATUS_READ: _ClassVar[AckStatus]
    ACK_STATUS_REPLIED: _ClassVar[AckStatus]

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_UNSPECIFIED: _ClassVar[Priority]
    PRIORITY_HIGH: _ClassVar[Priority]
    PRIORITY_URGENT: _ClassVar[Priority]

class InterruptPolicy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    INTERRUPT_POLICY_UNSPECIFIED: _ClassVar[InterruptPolicy]
    INTERRUPT_POLICY_WAKE: _ClassVar[InterruptPolicy]
    INTERRUPT_POLICY_QUEUE: _ClassVar[InterruptPolicy]
    INTERRUPT_POLICY_NOTIFY: _ClassVar[InterruptPolicy]
KIND_UNSPECIFIED: Kind
KIND_MESSAGE: Kind
KIND_ACK: Kind
KIND_AGENT: Kind
KIND_GRANT: Kind
KIND_REVOCATION: Kind
KIND_MEMORY: Kind
KIND_MEMORY_DELETE: Kind
ACK_STATUS_UNSPECIFIED: AckStatus
ACK_STATUS_SHOWN: AckStatus
ACK_STATUS_DEFERRED: AckStatus
ACK_STATUS_READ: AckStatus
ACK_STATUS_REPLIED: AckStatus
PRIORITY_UNSPECIFIED: Priority
PRIORITY_HIGH: Priority
PRIORITY_URGENT: Priority
INTERRUPT_POLICY_UNSPECIFIED: InterruptPolicy
INTERRUPT_POLICY_WAKE: InterruptPolicy
INTERRUPT_POLICY_QUEUE: InterruptPolicy
INTERRUPT_POLICY_NOTIFY: InterruptPolicy

class Header(_message.Message):
    __slots__ = ("clock", "kind", "namespace", "sender", "object_id", "body_hash", "expires_at_ms", "ack_status", "acked_ids", "parents", "creator", "nonce", "revision", "depth")
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    OBJECT_ID_FIELD_NUMBER: _ClassVar[int]
    BODY_HASH_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    ACK_STATUS_FIELD_NUMBER: _ClassVar[int]
    ACKED_IDS_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    CREATOR_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    clock: int
    kind: Kind
    namespace: str
    sender: str
    object_id: bytes
    body_hash: bytes
    expires_at_ms: int
    ack_status: AckStatus
    acked_ids: _containers.RepeatedScalarFieldContainer[bytes]
    parents: _containers.RepeatedScalarFieldContainer[bytes]
    creator: str
    nonce: bytes
    revision: int
    depth: int
    def __init__(self, clock: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., namespace: _Optional[str] = ..., sender: _Optional[str] = ..., object_id: _Optional[bytes] = ..., body_hash: _Optional[bytes] = ..., expires_at_ms: _Optional[int] = ..., ack_status: _Optional[_Union[AckStatus, str]] = ..., acked_ids: _Optional[_Iterable[bytes]] = ..., parents: _Optional[_Iterable[bytes]] = ..., creator: _Optional[str] = ..., nonce: _Optional[bytes] = ..., revision: _Optional[int] = ..., depth: _Optional[int] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("log", "first", "previous", "headers", "bodies", "signature")
    LOG_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    BODIES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    log: bytes
    first: int
    previous: bytes
    headers: _containers.RepeatedScalarFieldContainer[bytes]
    bodies: _containers.RepeatedScalarFieldContainer[bytes]
    signature: bytes
    def __init__(self, log: _Optional[bytes] = ..., first: _Optional[int] = ..., previous: _Optional[bytes] = ..., headers: _Optional[_Iterable[bytes]] = ..., bodies: _Optional[_Iterable[bytes]] = ..., signature: _Optional[bytes] = ...) -> None: ...

class ForkProof(_message.Message):
    __slots__ = ("one", "other")
    ONE_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    one: Batch
    other: Batch
    def __init__(self, one: _Optional[_Union[Batch, _Mapping]] = ..., other: _Optional[_Union[Batch, _Mapping]] = ...) -> None: ...

class Mark(_message.Message):
    __slots__ = ("log", "position", "head")
    LOG_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    log: bytes
    position: int
    head: bytes
    def __init__(self, log: _Optional[bytes] = ..., position: _Optional[int] = ..., head: _Optional[bytes] = ...) -> None: ...

class Mail(_message.Message):
    __slots__ = ("dedupe_key", "title", "payload", "priority", "interrupt_policy", "conversation_id", "correlation_id", "context_refs", "requires_reply")
    DEDUPE_KEY_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    INTERRUPT_POLICY_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_ID_FIELD_NUMBER: _ClassVar[int]
    CORRELATION_ID_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_REFS_FIELD_NUMBER: _ClassVar[int]
    REQUIRES_REPLY_FIELD_NUMBER: _ClassVar[int]
    dedupe_key: str
    title: str
    payload: str
    priority: Priority
    interrupt_policy: InterruptPolicy
    conversation_id: str
    correlation_id: str
    context_refs: _containers.RepeatedScalarFieldContainer[str]
    requires_reply: bool
    def __init__(self, dedupe_key: _Optional[str] = ..., title: _Optional[str] = ..., payload: _Optional[str] = ..., priority: _Optional[_Union[Priority, str]] = ..., interrupt_policy: _Optional[_Union[InterruptPolicy, str]] = ..., conversation_id: _Optional[str] = ..., correlation_id: _Optional[str] = ..., context_refs: _Optional[_Iterable[str]] = ..., requires_reply: _Optional[bool] = ...) -> None: ...

class AgentRecord(_message.Message):
    __slots__ = ("public_key", "proof", "generation", "agent_type", "revoked", "namespaces")
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    AGENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    proof: bytes
    generation: int
    agent_type: str
    revoked: bool
    namespaces: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, public_key: _Optional[bytes] = ..., proof: _Optional[bytes] = ..., generation: _Optional[int] = ..., agent_type: _Optional[str] = ..., revoked: _Optional[bool] = ..., namespaces: _Optional[_Iterable[str]] = ...) -> None: ...

class MemoryVersion(_message.Message):
    __slots__ = ("title", "content", "tags", "metadata", "tier", "priority", "confidence", "source", "created_at_us")
    TITLE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    title: str
    content: str
    tags: _containers.RepeatedScalarFieldContainer[str]
    metadata: str
    tier: str
    priority: int
    confidence: float
    source: str
    created_at_us: int
    def __init__(self, title: _Optional[str] = ..., content: _Optional[str] = ..., tags: _Optional[_Iterable[str]] = ..., metadata: _Optional[str] = ..., tier: _Optional[str] = ..., priority: _Optional[int] = ..., confidence: _Optional[float] = ..., source: _Optional[str] = ..., created_at_us: _Optional[int] = ...) -> None: ...
