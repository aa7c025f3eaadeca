from meshnode.wire.v1 import api_pb2 as _api_pb2
from meshnode.wire.v1 import trust_pb2 as _trust_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Listen(_message.Message):
    __slots__ = ("delegation", "signature", "epoch", "after", "backstop_ms", "namespaces", "after_change")
    DELEGATION_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    BACKSTOP_MS_FIELD_NUMBER: _ClassVar[int]
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    AFTER_CHANGE_FIELD_NUMBER: _ClassVar[int]
    delegation: _trust_pb2.Signed
    signature: bytes
    epoch: bytes
    after: int
    backstop_ms: int
    namespaces: _containers.RepeatedScalarFieldContainer[str]
    after_change: int
    def __init__(self, delegation: _Optional[_Union[_trust_pb2.Signed, _Mapping]] = ..., signature: _Optional[bytes] = ..., epoch: _Optional[bytes] = ..., after: _Optional[int] = ..., backstop_ms: _Optional[int] = ..., namespaces: _Optional[_Iterable[str]] = ..., after_change: _Optional[int] = ...) -> None: ...

class BundleFile(_message.Message):
    __slots__ = ("format", "home", "delegation", "secret")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    DELEGATION_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    format: int
    home: str
    delegation: _trust_pb2.Signed
    secret: bytes
    def __init__(self, format: _Optional[int] = ..., home: _Optional[str] = ..., delegation: _Optional[_Union[_trust_pb2.Signed, _Mapping]] = ..., secret: _Optional[bytes] = ...) -> None: ...

class HubEvent(_message.Message):
    __slots__ = ("hint", "failure")
    HINT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    hint: Hint
    failure: _api_pb2.Failure
    def __init__(self, hint: _Optional[_Union[Hint, _Mapping]] = ..., failure: _Optional[_Union[_api_pb2.Failure, _Mapping]] = ...) -> None: ...

class Hint(_message.Message):
    __slots__ = ("reason", "message_id", "sender", "digest", "high_watermark", "unread_count", "wake_id", "recipient_state", "decision", "epoch", "change", "memory_id", "namespace", "change_number")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    HIGH_WATERMARK_FIELD_NUMBER: _ClassVar[int]
    UNREAD_COUNT_FIELD_NUMBER: _ClassVar[int]
    WAKE_ID_FIELD_NUMBER: _ClassVar[int]
    RECIPIENT_STATE_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    CHANGE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message_id: bytes
    sender: str
    digest: bytes
    high_watermark: int
    unread_count: int
    wake_id: bytes
    recipient_state: str
    decision: str
    epoch: bytes
    change: str
    memory_id: bytes
    namespace: str
    change_number: int
    def __init__(self, reason: _Optional[str] = ..., message_id: _Optional[bytes] = ..., sender: _Optional[str] = ..., digest: _Optional[bytes] = ..., high_watermark: _Optional[int] = ..., unread_count: _Optional[int] = ..., wake_id: _Optional[bytes] = ..., recipient_state: _Optional[str] = ..., decision: _Optional[str] = ..., epoch: _Optional[bytes] = ..., change: _Optional[str] = ..., memory_id: _Optional[bytes] = ..., namespace: _Optional[str] = ..., change_number: _Optional[int] = ...) -> None: ...
