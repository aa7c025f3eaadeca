from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tags(_message.Message):
    __slots__ = ("tags",)
    TAGS_FIELD_NUMBER: _ClassVar[int]
    tags: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tags: _Optional[_Iterable[str]] = ...) -> None: ...

class MemoryFields(_message.Message):
    __slots__ = ("title", "content", "tags", "metadata", "tier", "priority", "confidence", "source", "ttl_ms")
    TITLE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    title: str
    content: str
    tags: Tags
    metadata: str
    tier: str
    priority: int
    confidence: float
    source: str
    ttl_ms: int
    def __init__(self, title: _Optional[str] = ..., content: _Optional[str] = ..., tags: _Optional[_Union[Tags, _Mapping]] = ..., metadata: _Optional[str] = ..., tier: _Optional[str] = ..., priority: _Optional[int] = ..., confidence: _Optional[float] = ..., source: _Optional[str] = ..., ttl_ms: _Optional[int] = ...) -> None: ...

class NewMemory(_message.Message):
    __slots__ = ("namespace", "fields", "dedupe_key", "created_at_us")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    DEDUPE_KEY_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_US_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    fields: MemoryFields
    dedupe_key: str
    created_at_us: int
    def __init__(self, namespace: _Optional[str] = ..., fields: _Optional[_Union[MemoryFields, _Mapping]] = ..., dedupe_key: _Optional[str] = ..., created_at_us: _Optional[int] = ...) -> None: ...

class StoreMemories(_message.Message):
    __slots__ = ("memories", "quorum", "timeout_ms", "importing")
    MEMORIES_FIELD_NUMBER: _ClassVar[int]
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    IMPORTING_FIELD_NUMBER: _ClassVar[int]
    memories: _containers.RepeatedCompositeFieldContainer[NewMemory]
    quorum: int
    timeout_ms: int
    importing: bool
    def __init__(self, memories: _Optional[_Iterable[_Union[NewMemory, _Mapping]]] = ..., quorum: _Optional[int] = ..., timeout_ms: _Optional[int] = ..., importing: _Optional[bool] = ...) -> None: ...

class EditMemory(_message.Message):
    __slots__ = ("id", "fields", "if_version", "quorum", "timeout_ms")
    ID_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    IF_VERSION_FIELD_NUMBER: _ClassVar[int]
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    fields: MemoryFields
    if_version: bytes
    quorum: int
    timeout_ms: int
    def __init__(self, id: _Optional[bytes] = ..., fields: _Optional[_Union[MemoryFields, _Mapping]] = ..., if_version: _Optional[bytes] = ..., quorum: _Optional[int] = ..., timeout_ms: _Optional[int] = ...) -> None: ...

class DeleteMemory(_message.Message):
    __slots__ = ("id", "if_version", "quorum", "timeout_ms")
    ID_FIELD_NUMBER: _ClassVar[int]
    IF_VERSION_FIELD_NUMBER: _ClassVar[int]
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    if_version: bytes
    quorum: int
    timeout_ms: int
    def __init__(self, id: _Optional[bytes] = ..., if_version: _Optional[bytes] = ..., quorum: _Optional[int] = ..., timeout_ms: _Optional[int] = ...) -> None: ...

class GetMemory(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    def __init__(self, id: _Optional[bytes] = ...) -> None: ...

class MemoryFilter(_message.Message):
    __slots__ = ("namespace", "tags", "creator", "tier")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    CREATOR_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    tags: _containers.RepeatedScalarFieldContainer[str]
    creator: str
    tier: str
    def __init__(self, namespace: _Optional[str] = ..., tags: _Optional[_Iterable[str]] = ..., creator: _Optional[str] = ..., tier: _Optional[str] = ...) -> None: ...

class ListMemories(_message.Message):
    __slots__ = ("filter", "limit", "after")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    filter: MemoryFilter
    limit: int
    after: str
    def __init__(self, filter: _Optional[_Union[MemoryFilter, _Mapping]] = ..., limit: _Optional[int] = ..., after: _Optional[str] = ...) -> None: ...

class ReadHistory(_message.Message):
    __slots__ = ("id", "limit", "after")
    ID_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    limit: int
    after: str
    def __init__(self, id: _Optional[bytes] = ..., limit: _Optional[int] = ..., after: _Optional[str] = ...) -> None: ...

class FindMemories(_message.Message):
    __slots__ = ("text", "filter", "limit", "recall", "budget_tokens")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    BUDGET_TOKENS_FIELD_NUMBER: _ClassVar[int]
    text: str
    filter: MemoryFilter
    limit: int
    recall: bool
    budget_tokens: int
    def __init__(self, text: _Optional[str] = ..., filter: _Optional[_Union[MemoryFilter, _Mapping]] = ..., limit: _Optional[int] = ..., recall: _Optional[bool] = ..., budget_tokens: _Optional[int] = ...) -> None: ...

class StoredMemory(_message.Message):
    __slots__ = ("id", "namespace", "creator", "sender", "origin", "clock", "expires_at_ms", "version", "content", "conflicts", "score")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    CREATOR_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    namespace: str
    creator: str
    sender: str
    origin: str
    clock: int
    expires_at_ms: int
    version: bytes
    content: bytes
    conflicts: _containers.RepeatedCompositeFieldContainer[StoredMemory]
    score: float
    def __init__(self, id: _Optional[bytes] = ..., namespace: _Optional[str] = ..., creator: _Optional[str] = ..., sender: _Optional[str] = ..., origin: _Optional[str] = ..., clock: _Optional[int] = ..., expires_at_ms: _Optional[int] = ..., version: _Optional[bytes] = ..., content: _Optional[bytes] = ..., conflicts: _Optional[_Iterable[_Union[StoredMemory, _Mapping]]] = ..., score: _Optional[float] = ...) -> None: ...

class MemoryPage(_message.Message):
    __slots__ = ("memories", "next_cursor", "has_more", "mode", "tokens", "warning")
    MEMORIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    memories: _containers.RepeatedCompositeFieldContainer[StoredMemory]
    next_cursor: str
    has_more: bool
    mode: str
    tokens: int
    warning: str
    def __init__(self, memories: _Optional[_Iterable[_Union[StoredMemory, _Mapping]]] = ..., next_cursor: _Optional[str] = ..., has_more: _Optional[bool] = ..., mode: _Optional[str] = ..., tokens: _Optional[int] = ..., warning: _Optional[str] = ...) -> None: ...
