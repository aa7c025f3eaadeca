from meshnode.wire.v1 import log_pb2 as _log_pb2
from meshnode.wire.v1 import trust_pb2 as _trust_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Custody(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CUSTODY_UNSPECIFIED: _ClassVar[Custody]
    CUSTODY_HEADER: _ClassVar[Custody]
    CUSTODY_HELD: _ClassVar[Custody]
    CUSTODY_STORED: _ClassVar[Custody]
    CUSTODY_ERASED: _ClassVar[Custody]
CUSTODY_UNSPECIFIED: Custody
CUSTODY_HEADER: Custody
CUSTODY_HELD: Custody
CUSTODY_STORED: Custody
CUSTODY_ERASED: Custody

class Envelope(_message.Message):
    __slots__ = ("frames",)
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    def __init__(self, frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("hello", "bye", "ping", "access", "follow", "heads", "want", "unwant", "batch", "credit", "stored", "replay", "replayed", "fork", "ask_bodies", "bodies", "gossip", "trace_query", "trace_reply", "piece", "piece_credit", "bodies_gained")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    BYE_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    WANT_FIELD_NUMBER: _ClassVar[int]
    UNWANT_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    ASK_BODIES_FIELD_NUMBER: _ClassVar[int]
    BODIES_FIELD_NUMBER: _ClassVar[int]
    GOSSIP_FIELD_NUMBER: _ClassVar[int]
    TRACE_QUERY_FIELD_NUMBER: _ClassVar[int]
    TRACE_REPLY_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    PIECE_CREDIT_FIELD_NUMBER: _ClassVar[int]
    BODIES_GAINED_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    bye: Bye
    ping: Ping
    access: Access
    follow: Follow
    heads: Heads
    want: Cursor
    unwant: bytes
    batch: _log_pb2.Batch
    credit: int
    stored: Stored
    replay: Cursor
    replayed: _log_pb2.Batch
    fork: _log_pb2.ForkProof
    ask_bodies: BodyList
    bodies: BodyList
    gossip: Gossip
    trace_query: TraceQuery
    trace_reply: TraceReply
    piece: Piece
    piece_credit: bool
    bodies_gained: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., bye: _Optional[_Union[Bye, _Mapping]] = ..., ping: _Optional[_Union[Ping, _Mapping]] = ..., access: _Optional[_Union[Access, _Mapping]] = ..., follow: _Optional[_Union[Follow, _Mapping]] = ..., heads: _Optional[_Union[Heads, _Mapping]] = ..., want: _Optional[_Union[Cursor, _Mapping]] = ..., unwant: _Optional[bytes] = ..., batch: _Optional[_Union[_log_pb2.Batch, _Mapping]] = ..., credit: _Optional[int] = ..., stored: _Optional[_Union[Stored, _Mapping]] = ..., replay: _Optional[_Union[Cursor, _Mapping]] = ..., replayed: _Optional[_Union[_log_pb2.Batch, _Mapping]] = ..., fork: _Optional[_Union[_log_pb2.ForkProof, _Mapping]] = ..., ask_bodies: _Optional[_Union[BodyList, _Mapping]] = ..., bodies: _Optional[_Union[BodyList, _Mapping]] = ..., gossip: _Optional[_Union[Gossip, _Mapping]] = ..., trace_query: _Optional[_Union[TraceQuery, _Mapping]] = ..., trace_reply: _Optional[_Union[TraceReply, _Mapping]] = ..., piece: _Optional[_Union[Piece, _Mapping]] = ..., piece_credit: _Optional[bool] = ..., bodies_gained: _Optional[bool] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("content", "last")
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    last: bool
    def __init__(self, content: _Optional[bytes] = ..., last: _Optional[bool] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "oldest_version", "instance")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OLDEST_VERSION_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    version: int
    oldest_version: int
    instance: bytes
    def __init__(self, version: _Optional[int] = ..., oldest_version: _Optional[int] = ..., instance: _Optional[bytes] = ...) -> None: ...

class Bye(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...

class Ping(_message.Message):
    __slots__ = ("sent_us", "wall_us", "echo_us")
    SENT_US_FIELD_NUMBER: _ClassVar[int]
    WALL_US_FIELD_NUMBER: _ClassVar[int]
    ECHO_US_FIELD_NUMBER: _ClassVar[int]
    sent_us: int
    wall_us: int
    echo_us: int
    def __init__(self, sent_us: _Optional[int] = ..., wall_us: _Optional[int] = ..., echo_us: _Optional[int] = ...) -> None: ...

class Access(_message.Message):
    __slots__ = ("scope", "role", "left_in")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    LEFT_IN_FIELD_NUMBER: _ClassVar[int]
    scope: _trust_pb2.Scope
    role: _trust_pb2.Role
    left_in: int
    def __init__(self, scope: _Optional[_Union[_trust_pb2.Scope, _Mapping]] = ..., role: _Optional[_Union[_trust_pb2.Role, str]] = ..., left_in: _Optional[int] = ...) -> None: ...

class Follow(_message.Message):
    __slots__ = ("origins", "dropped")
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    origins: _containers.RepeatedCompositeFieldContainer[OriginDigest]
    dropped: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, origins: _Optional[_Iterable[_Union[OriginDigest, _Mapping]]] = ..., dropped: _Optional[_Iterable[bytes]] = ...) -> None: ...

class OriginDigest(_message.Message):
    __slots__ = ("origin", "digest")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    origin: bytes
    digest: bytes
    def __init__(self, origin: _Optional[bytes] = ..., digest: _Optional[bytes] = ...) -> None: ...

class Heads(_message.Message):
    __slots__ = ("marks", "relisted", "complete", "writing", "awaited")
    MARKS_FIELD_NUMBER: _ClassVar[int]
    RELISTED_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    WRITING_FIELD_NUMBER: _ClassVar[int]
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    marks: _containers.RepeatedCompositeFieldContainer[_log_pb2.Mark]
    relisted: _containers.RepeatedScalarFieldContainer[bytes]
    complete: bool
    writing: bytes
    awaited: _containers.RepeatedCompositeFieldContainer[Cursor]
    def __init__(self, marks: _Optional[_Iterable[_Union[_log_pb2.Mark, _Mapping]]] = ..., relisted: _Optional[_Iterable[bytes]] = ..., complete: _Optional[bool] = ..., writing: _Optional[bytes] = ..., awaited: _Optional[_Iterable[_Union[Cursor, _Mapping]]] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("log", "after")
    LOG_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    log: bytes
    after: int
    def __init__(self, log: _Optional[bytes] = ..., after: _Optional[int] = ...) -> None: ...

class Stored(_message.Message):
    __slots__ = ("mark", "admitted", "refused")
    MARK_FIELD_NUMBER: _ClassVar[int]
    ADMITTED_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    mark: _log_pb2.Mark
    admitted: _containers.RepeatedCompositeFieldContainer[Span]
    refused: _containers.RepeatedCompositeFieldContainer[Span]
    def __init__(self, mark: _Optional[_Union[_log_pb2.Mark, _Mapping]] = ..., admitted: _Optional[_Iterable[_Union[Span, _Mapping]]] = ..., refused: _Optional[_Iterable[_Union[Span, _Mapping]]] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("first", "last", "reason")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    first: int
    last: int
    reason: str
    def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class BodyList(_message.Message):
    __slots__ = ("bodies",)
    BODIES_FIELD_NUMBER: _ClassVar[int]
    bodies: _containers.RepeatedCompositeFieldContainer[Body]
    def __init__(self, bodies: _Optional[_Iterable[_Union[Body, _Mapping]]] = ...) -> None: ...

class Body(_message.Message):
    __slots__ = ("log", "position", "content", "erased", "awaited")
    LOG_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    ERASED_FIELD_NUMBER: _ClassVar[int]
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    log: bytes
    position: int
    content: bytes
    erased: bool
    awaited: bool
    def __init__(self, log: _Optional[bytes] = ..., position: _Optional[int] = ..., content: _Optional[bytes] = ..., erased: _Optional[bool] = ..., awaited: _Optional[bool] = ...) -> None: ...

class Gossip(_message.Message):
    __slots__ = ("node", "status", "age_ms")
    NODE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    AGE_MS_FIELD_NUMBER: _ClassVar[int]
    node: bytes
    status: _trust_pb2.Signed
    age_ms: int
    def __init__(self, node: _Optional[bytes] = ..., status: _Optional[_Union[_trust_pb2.Signed, _Mapping]] = ..., age_ms: _Optional[int] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("serial", "instance", "addresses", "links", "agent_states", "agent_sessions", "version")
    class AgentStatesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class AgentSessionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    AGENT_STATES_FIELD_NUMBER: _ClassVar[int]
    AGENT_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    serial: int
    instance: bytes
    addresses: _containers.RepeatedScalarFieldContainer[str]
    links: _containers.RepeatedScalarFieldContainer[bytes]
    agent_states: _containers.ScalarMap[str, str]
    agent_sessions: _containers.ScalarMap[str, str]
    version: str
    def __init__(self, serial: _Optional[int] = ..., instance: _Optional[bytes] = ..., addresses: _Optional[_Iterable[str]] = ..., links: _Optional[_Iterable[bytes]] = ..., agent_states: _Optional[_Mapping[str, str]] = ..., agent_sessions: _Optional[_Mapping[str, str]] = ..., version: _Optional[str] = ...) -> None: ...

class TraceQuery(_message.Message):
    __slots__ = ("query_id", "message_id", "entry", "asked", "reader")
    QUERY_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    READER_FIELD_NUMBER: _ClassVar[int]
    query_id: bytes
    message_id: bytes
    entry: Cursor
    asked: _containers.RepeatedScalarFieldContainer[bytes]
    reader: bytes
    def __init__(self, query_id: _Optional[bytes] = ..., message_id: _Optional[bytes] = ..., entry: _Optional[_Union[Cursor, _Mapping]] = ..., asked: _Optional[_Iterable[bytes]] = ..., reader: _Optional[bytes] = ...) -> None: ...

class TraceReply(_message.Message):
    __slots__ = ("query_id", "node", "sighting")
    QUERY_ID_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    SIGHTING_FIELD_NUMBER: _ClassVar[int]
    query_id: bytes
    node: bytes
    sighting: _trust_pb2.Signed
    def __init__(self, query_id: _Optional[bytes] = ..., node: _Optional[bytes] = ..., sighting: _Optional[_Union[_trust_pb2.Signed, _Mapping]] = ...) -> None: ...

class Sighting(_message.Message):
    __slots__ = ("query_id", "custody", "reason", "entry", "recipient_state", "no_turn", "failure", "shown")
    QUERY_ID_FIELD_NUMBER: _ClassVar[int]
    CUSTODY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    RECIPIENT_STATE_FIELD_NUMBER: _ClassVar[int]
    NO_TURN_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SHOWN_FIELD_NUMBER: _ClassVar[int]
    query_id: bytes
    custody: Custody
    reason: str
    entry: Cursor
    recipient_state: str
    no_turn: str
    failure: str
    shown: bool
    def __init__(self, query_id: _Optional[bytes] = ..., custody: _Optional[_Union[Custody, str]] = ..., reason: _Optional[str] = ..., entry: _Optional[_Union[Cursor, _Mapping]] = ..., recipient_state: _Optional[str] = ..., no_turn: _Optional[str] = ..., failure: _Optional[str] = ..., shown: _Optional[bool] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("card", "proof")
    CARD_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    card: _trust_pb2.Signed
    proof: bytes
    def __init__(self, card: _Optional[_Union[_trust_pb2.Signed, _Mapping]] = ..., proof: _Optional[bytes] = ...) -> None: ...

class JoinResponse(_message.Message):
    __slots__ = ("roots", "granted", "refusal")
    ROOTS_FIELD_NUMBER: _ClassVar[int]
    GRANTED_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    roots: _containers.RepeatedCompositeFieldContainer[_trust_pb2.Enrolment]
    granted: _trust_pb2.Term
    refusal: str
    def __init__(self, roots: _Optional[_Iterable[_Union[_trust_pb2.Enrolment, _Mapping]]] = ..., granted: _Optional[_Union[_trust_pb2.Term, _Mapping]] = ..., refusal: _Optional[str] = ...) -> None: ...
