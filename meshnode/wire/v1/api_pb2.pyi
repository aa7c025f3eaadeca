from meshnode.wire.v1 import log_pb2 as _log_pb2
from meshnode.wire.v1 import memory_pb2 as _memory_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Challenge(_message.Message):
    __slots__ = ("version", "node_id", "nonce")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    version: int
    node_id: str
    nonce: bytes
    def __init__(self, version: _Optional[int] = ..., node_id: _Optional[str] = ..., nonce: _Optional[bytes] = ...) -> None: ...

class Login(_message.Message):
    __slots__ = ("agent_id", "signature")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    signature: bytes
    def __init__(self, agent_id: _Optional[str] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("id", "notify", "inbox", "ack", "agent_state", "attend", "threads", "change_interest", "store_memories", "edit_memory", "delete_memory", "get_memory", "list_memories", "history", "find_memories", "report", "trace", "change_agent", "change_peer", "invite", "join", "inspect", "change_token", "pause", "open_console", "set_quorum", "json_call")
    ID_FIELD_NUMBER: _ClassVar[int]
    NOTIFY_FIELD_NUMBER: _ClassVar[int]
    INBOX_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    AGENT_STATE_FIELD_NUMBER: _ClassVar[int]
    ATTEND_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    CHANGE_INTEREST_FIELD_NUMBER: _ClassVar[int]
    STORE_MEMORIES_FIELD_NUMBER: _ClassVar[int]
    EDIT_MEMORY_FIELD_NUMBER: _ClassVar[int]
    DELETE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    GET_MEMORY_FIELD_NUMBER: _ClassVar[int]
    LIST_MEMORIES_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    FIND_MEMORIES_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    CHANGE_AGENT_FIELD_NUMBER: _ClassVar[int]
    CHANGE_PEER_FIELD_NUMBER: _ClassVar[int]
    INVITE_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    CHANGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    OPEN_CONSOLE_FIELD_NUMBER: _ClassVar[int]
    SET_QUORUM_FIELD_NUMBER: _ClassVar[int]
    JSON_CALL_FIELD_NUMBER: _ClassVar[int]
    id: int
    notify: Notify
    inbox: ReadInbox
    ack: Ack
    agent_state: AgentState
    attend: Attend
    threads: ReadThreads
    change_interest: ChangeInterest
    store_memories: _memory_pb2.StoreMemories
    edit_memory: _memory_pb2.EditMemory
    delete_memory: _memory_pb2.DeleteMemory
    get_memory: _memory_pb2.GetMemory
    list_memories: _memory_pb2.ListMemories
    history: _memory_pb2.ReadHistory
    find_memories: _memory_pb2.FindMemories
    report: Report
    trace: Trace
    change_agent: ChangeAgent
    change_peer: ChangePeer
    invite: MakeInvite
    join: UseInvite
    inspect: Inspect
    change_token: ChangeToken
    pause: Pause
    open_console: OpenConsole
    set_quorum: SetQuorum
    json_call: JsonCall
    def __init__(self, id: _Optional[int] = ..., notify: _Optional[_Union[Notify, _Mapping]] = ..., inbox: _Optional[_Union[ReadInbox, _Mapping]] = ..., ack: _Optional[_Union[Ack, _Mapping]] = ..., agent_state: _Optional[_Union[AgentState, _Mapping]] = ..., attend: _Optional[_Union[Attend, _Mapping]] = ..., threads: _Optional[_Union[ReadThreads, _Mapping]] = ..., change_interest: _Optional[_Union[ChangeInterest, _Mapping]] = ..., store_memories: _Optional[_Union[_memory_pb2.StoreMemories, _Mapping]] = ..., edit_memory: _Optional[_Union[_memory_pb2.EditMemory, _Mapping]] = ..., delete_memory: _Optional[_Union[_memory_pb2.DeleteMemory, _Mapping]] = ..., get_memory: _Optional[_Union[_memory_pb2.GetMemory, _Mapping]] = ..., list_memories: _Optional[_Union[_memory_pb2.ListMemories, _Mapping]] = ..., history: _Optional[_Union[_memory_pb2.ReadHistory, _Mapping]] = ..., find_memories: _Optional[_Union[_memory_pb2.FindMemories, _Mapping]] = ..., report: _Optional[_Union[Report, _Mapping]] = ..., trace: _Optional[_Union[Trace, _Mapping]] = ..., change_agent: _Optional[_Union[ChangeAgent, _Mapping]] = ..., change_peer: _Optional[_Union[ChangePeer, _Mapping]] = ..., invite: _Optional[_Union[MakeInvite, _Mapping]] = ..., join: _Optional[_Union[UseInvite, _Mapping]] = ..., inspect: _Optional[_Union[Inspect, _Mapping]] = ..., change_token: _Optional[_Union[ChangeToken, _Mapping]] = ..., pause: _Optional[_Union[Pause, _Mapping]] = ..., open_console: _Optional[_Union[OpenConsole, _Mapping]] = ..., set_quorum: _Optional[_Union[SetQuorum, _Mapping]] = ..., json_call: _Optional[_Union[JsonCall, _Mapping]] = ...) -> None: ...

class JsonCall(_message.Message):
    __slots__ = ("name", "json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    json: str
    def __init__(self, name: _Optional[str] = ..., json: _Optional[str] = ...) -> None: ...

class Response(_message.Message):
    __slots__ = ("id", "failure", "receipt", "page", "memory_receipts", "memory_page", "document")
    ID_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_PAGE_FIELD_NUMBER: _ClassVar[int]
    DOCUMENT_FIELD_NUMBER: _ClassVar[int]
    id: int
    failure: Failure
    receipt: Receipt
    page: InboxPage
    memory_receipts: MemoryReceipts
    memory_page: _memory_pb2.MemoryPage
    document: str
    def __init__(self, id: _Optional[int] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., page: _Optional[_Union[InboxPage, _Mapping]] = ..., memory_receipts: _Optional[_Union[MemoryReceipts, _Mapping]] = ..., memory_page: _Optional[_Union[_memory_pb2.MemoryPage, _Mapping]] = ..., document: _Optional[str] = ...) -> None: ...

class Notify(_message.Message):
    __slots__ = ("to", "mail", "quorum", "timeout_ms", "ttl_ms", "reply_to", "allow_unknown")
    TO_FIELD_NUMBER: _ClassVar[int]
    MAIL_FIELD_NUMBER: _ClassVar[int]
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    REPLY_TO_FIELD_NUMBER: _ClassVar[int]
    ALLOW_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    to: str
    mail: _log_pb2.Mail
    quorum: int
    timeout_ms: int
    ttl_ms: int
    reply_to: bytes
    allow_unknown: bool
    def __init__(self, to: _Optional[str] = ..., mail: _Optional[_Union[_log_pb2.Mail, _Mapping]] = ..., quorum: _Optional[int] = ..., timeout_ms: _Optional[int] = ..., ttl_ms: _Optional[int] = ..., reply_to: _Optional[bytes] = ..., allow_unknown: _Optional[bool] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("id", "to", "quorum_met", "acks", "needed", "duplicate", "reason", "refused_by")
    ID_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    QUORUM_MET_FIELD_NUMBER: _ClassVar[int]
    ACKS_FIELD_NUMBER: _ClassVar[int]
    NEEDED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    REFUSED_BY_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    to: str
    quorum_met: bool
    acks: int
    needed: int
    duplicate: bool
    reason: str
    refused_by: _containers.RepeatedCompositeFieldContainer[Refusal]
    def __init__(self, id: _Optional[bytes] = ..., to: _Optional[str] = ..., quorum_met: _Optional[bool] = ..., acks: _Optional[int] = ..., needed: _Optional[int] = ..., duplicate: _Optional[bool] = ..., reason: _Optional[str] = ..., refused_by: _Optional[_Iterable[_Union[Refusal, _Mapping]]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("node", "reason")
    NODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    node: str
    reason: str
    def __init__(self, node: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class MemoryReceipts(_message.Message):
    __slots__ = ("receipts",)
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    receipts: _containers.RepeatedCompositeFieldContainer[MemoryReceipt]
    def __init__(self, receipts: _Optional[_Iterable[_Union[MemoryReceipt, _Mapping]]] = ...) -> None: ...

class MemoryReceipt(_message.Message):
    __slots__ = ("failure", "receipt", "memory", "title")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    failure: Failure
    receipt: Receipt
    memory: _memory_pb2.StoredMemory
    title: str
    def __init__(self, failure: _Optional[_Union[Failure, _Mapping]] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., memory: _Optional[_Union[_memory_pb2.StoredMemory, _Mapping]] = ..., title: _Optional[str] = ...) -> None: ...

class ReadInbox(_message.Message):
    __slots__ = ("limit", "after", "all", "newest", "peek", "id", "conversation_id", "wait_ms", "batch")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    limit: int
    after: str
    all: bool
    newest: bool
    peek: bool
    id: bytes
    conversation_id: str
    wait_ms: int
    batch: bool
    def __init__(self, limit: _Optional[int] = ..., after: _Optional[str] = ..., all: _Optional[bool] = ..., newest: _Optional[bool] = ..., peek: _Optional[bool] = ..., id: _Optional[bytes] = ..., conversation_id: _Optional[str] = ..., wait_ms: _Optional[int] = ..., batch: _Optional[bool] = ...) -> None: ...

class ReadThreads(_message.Message):
    __slots__ = ("limit", "after", "conversation_id")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_ID_FIELD_NUMBER: _ClassVar[int]
    limit: int
    after: str
    conversation_id: str
    def __init__(self, limit: _Optional[int] = ..., after: _Optional[str] = ..., conversation_id: _Optional[str] = ...) -> None: ...

class InboxPage(_message.Message):
    __slots__ = ("messages", "unread_count", "next_cursor", "has_more", "warning", "high_watermark", "timed_out")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    UNREAD_COUNT_FIELD_NUMBER: _ClassVar[int]
    NEXT_CURSOR_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    HIGH_WATERMARK_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[InboxMessage]
    unread_count: int
    next_cursor: str
    has_more: bool
    warning: str
    high_watermark: int
    timed_out: bool
    def __init__(self, messages: _Optional[_Iterable[_Union[InboxMessage, _Mapping]]] = ..., unread_count: _Optional[int] = ..., next_cursor: _Optional[str] = ..., has_more: _Optional[bool] = ..., warning: _Optional[str] = ..., high_watermark: _Optional[int] = ..., timed_out: _Optional[bool] = ...) -> None: ...

class InboxMessage(_message.Message):
    __slots__ = ("id", "sender", "origin", "clock", "expires_at_ms", "mail", "status", "conflict", "wake_id", "recipient_state", "shown", "to", "deferrals")
    ID_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    MAIL_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    CONFLICT_FIELD_NUMBER: _ClassVar[int]
    WAKE_ID_FIELD_NUMBER: _ClassVar[int]
    RECIPIENT_STATE_FIELD_NUMBER: _ClassVar[int]
    SHOWN_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    DEFERRALS_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    sender: str
    origin: str
    clock: int
    expires_at_ms: int
    mail: bytes
    status: _log_pb2.AckStatus
    conflict: bool
    wake_id: bytes
    recipient_state: str
    shown: bool
    to: str
    deferrals: int
    def __init__(self, id: _Optional[bytes] = ..., sender: _Optional[str] = ..., origin: _Optional[str] = ..., clock: _Optional[int] = ..., expires_at_ms: _Optional[int] = ..., mail: _Optional[bytes] = ..., status: _Optional[_Union[_log_pb2.AckStatus, str]] = ..., conflict: _Optional[bool] = ..., wake_id: _Optional[bytes] = ..., recipient_state: _Optional[str] = ..., shown: _Optional[bool] = ..., to: _Optional[str] = ..., deferrals: _Optional[int] = ...) -> None: ...

class Ack(_message.Message):
    __slots__ = ("status", "ids", "through", "all", "failure")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    status: _log_pb2.AckStatus
    ids: _containers.RepeatedScalarFieldContainer[bytes]
    through: str
    all: bool
    failure: str
    def __init__(self, status: _Optional[_Union[_log_pb2.AckStatus, str]] = ..., ids: _Optional[_Iterable[bytes]] = ..., through: _Optional[str] = ..., all: _Optional[bool] = ..., failure: _Optional[str] = ...) -> None: ...

class AgentState(_message.Message):
    __slots__ = ("state", "lease_ms", "session_id", "begins")
    STATE_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    BEGINS_FIELD_NUMBER: _ClassVar[int]
    state: str
    lease_ms: int
    session_id: str
    begins: bool
    def __init__(self, state: _Optional[str] = ..., lease_ms: _Optional[int] = ..., session_id: _Optional[str] = ..., begins: _Optional[bool] = ...) -> None: ...

class Attend(_message.Message):
    __slots__ = ("occasion", "report", "wait_ms", "peek", "urgent_only", "give_back", "continued", "patient")
    class Occasion(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OCCASION_UNSPECIFIED: _ClassVar[Attend.Occasion]
        OCCASION_PROMPT: _ClassVar[Attend.Occasion]
        OCCASION_BOUNDARY: _ClassVar[Attend.Occasion]
        OCCASION_TURN_END: _ClassVar[Attend.Occasion]
        OCCASION_IDLE: _ClassVar[Attend.Occasion]
        OCCASION_OFFLINE: _ClassVar[Attend.Occasion]
        OCCASION_WORKER: _ClassVar[Attend.Occasion]
        OCCASION_WAIT: _ClassVar[Attend.Occasion]
    OCCASION_UNSPECIFIED: Attend.Occasion
    OCCASION_PROMPT: Attend.Occasion
    OCCASION_BOUNDARY: Attend.Occasion
    OCCASION_TURN_END: Attend.Occasion
    OCCASION_IDLE: Attend.Occasion
    OCCASION_OFFLINE: Attend.Occasion
    OCCASION_WORKER: Attend.Occasion
    OCCASION_WAIT: Attend.Occasion
    OCCASION_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    URGENT_ONLY_FIELD_NUMBER: _ClassVar[int]
    GIVE_BACK_FIELD_NUMBER: _ClassVar[int]
    CONTINUED_FIELD_NUMBER: _ClassVar[int]
    PATIENT_FIELD_NUMBER: _ClassVar[int]
    occasion: Attend.Occasion
    report: AgentState
    wait_ms: int
    peek: bool
    urgent_only: bool
    give_back: bool
    continued: bool
    patient: bool
    def __init__(self, occasion: _Optional[_Union[Attend.Occasion, str]] = ..., report: _Optional[_Union[AgentState, _Mapping]] = ..., wait_ms: _Optional[int] = ..., peek: _Optional[bool] = ..., urgent_only: _Optional[bool] = ..., give_back: _Optional[bool] = ..., continued: _Optional[bool] = ..., patient: _Optional[bool] = ...) -> None: ...

class ChangeInterest(_message.Message):
    __slots__ = ("action", "text", "namespace", "tags", "threshold", "id")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[ChangeInterest.Action]
        ACTION_ADD: _ClassVar[ChangeInterest.Action]
        ACTION_LIST: _ClassVar[ChangeInterest.Action]
        ACTION_REMOVE: _ClassVar[ChangeInterest.Action]
    ACTION_UNSPECIFIED: ChangeInterest.Action
    ACTION_ADD: ChangeInterest.Action
    ACTION_LIST: ChangeInterest.Action
    ACTION_REMOVE: ChangeInterest.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    action: ChangeInterest.Action
    text: str
    namespace: str
    tags: _containers.RepeatedScalarFieldContainer[str]
    threshold: float
    id: str
    def __init__(self, action: _Optional[_Union[ChangeInterest.Action, str]] = ..., text: _Optional[str] = ..., namespace: _Optional[str] = ..., tags: _Optional[_Iterable[str]] = ..., threshold: _Optional[float] = ..., id: _Optional[str] = ...) -> None: ...

class Pause(_message.Message):
    __slots__ = ("agent_id", "resume")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    resume: bool
    def __init__(self, agent_id: _Optional[str] = ..., resume: _Optional[bool] = ...) -> None: ...

class SetQuorum(_message.Message):
    __slots__ = ("quorum",)
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    quorum: int
    def __init__(self, quorum: _Optional[int] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("topic",)
    class Topic(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TOPIC_UNSPECIFIED: _ClassVar[Report.Topic]
        TOPIC_STATUS: _ClassVar[Report.Topic]
        TOPIC_AGENTS: _ClassVar[Report.Topic]
        TOPIC_PEERS: _ClassVar[Report.Topic]
        TOPIC_HELD: _ClassVar[Report.Topic]
        TOPIC_HUB: _ClassVar[Report.Topic]
        TOPIC_DISCOVERED: _ClassVar[Report.Topic]
        TOPIC_NAMESPACES: _ClassVar[Report.Topic]
    TOPIC_UNSPECIFIED: Report.Topic
    TOPIC_STATUS: Report.Topic
    TOPIC_AGENTS: Report.Topic
    TOPIC_PEERS: Report.Topic
    TOPIC_HELD: Report.Topic
    TOPIC_HUB: Report.Topic
    TOPIC_DISCOVERED: Report.Topic
    TOPIC_NAMESPACES: Report.Topic
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    topic: Report.Topic
    def __init__(self, topic: _Optional[_Union[Report.Topic, str]] = ...) -> None: ...

class Trace(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    def __init__(self, id: _Optional[bytes] = ...) -> None: ...

class ChangeAgent(_message.Message):
    __slots__ = ("action", "agent_id", "agent_type", "namespaces")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[ChangeAgent.Action]
        ACTION_REGISTER: _ClassVar[ChangeAgent.Action]
        ACTION_SUCCEED: _ClassVar[ChangeAgent.Action]
        ACTION_REVOKE_KEY: _ClassVar[ChangeAgent.Action]
    ACTION_UNSPECIFIED: ChangeAgent.Action
    ACTION_REGISTER: ChangeAgent.Action
    ACTION_SUCCEED: ChangeAgent.Action
    ACTION_REVOKE_KEY: ChangeAgent.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    action: ChangeAgent.Action
    agent_id: str
    agent_type: str
    namespaces: Globs
    def __init__(self, action: _Optional[_Union[ChangeAgent.Action, str]] = ..., agent_id: _Optional[str] = ..., agent_type: _Optional[str] = ..., namespaces: _Optional[_Union[Globs, _Mapping]] = ...) -> None: ...

class ChangeToken(_message.Message):
    __slots__ = ("action", "agent_id", "id")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[ChangeToken.Action]
        ACTION_MAKE: _ClassVar[ChangeToken.Action]
        ACTION_LIST: _ClassVar[ChangeToken.Action]
        ACTION_REVOKE: _ClassVar[ChangeToken.Action]
    ACTION_UNSPECIFIED: ChangeToken.Action
    ACTION_MAKE: ChangeToken.Action
    ACTION_LIST: ChangeToken.Action
    ACTION_REVOKE: ChangeToken.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    action: ChangeToken.Action
    agent_id: str
    id: str
    def __init__(self, action: _Optional[_Union[ChangeToken.Action, str]] = ..., agent_id: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class OpenConsole(_message.Message):
    __slots__ = ("agent_id",)
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    def __init__(self, agent_id: _Optional[str] = ...) -> None: ...

class Globs(_message.Message):
    __slots__ = ("globs",)
    GLOBS_FIELD_NUMBER: _ClassVar[int]
    globs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, globs: _Optional[_Iterable[str]] = ...) -> None: ...

class ScopeChange(_message.Message):
    __slots__ = ("senders", "namespaces", "mail_to", "read")
    SENDERS_FIELD_NUMBER: _ClassVar[int]
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    MAIL_TO_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    senders: Globs
    namespaces: Globs
    mail_to: Globs
    read: Globs
    def __init__(self, senders: _Optional[_Union[Globs, _Mapping]] = ..., namespaces: _Optional[_Union[Globs, _Mapping]] = ..., mail_to: _Optional[_Union[Globs, _Mapping]] = ..., read: _Optional[_Union[Globs, _Mapping]] = ...) -> None: ...

class ChangePeer(_message.Message):
    __slots__ = ("action", "peer", "scope", "admin", "addresses", "local")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[ChangePeer.Action]
        ACTION_ENROLL: _ClassVar[ChangePeer.Action]
        ACTION_ALLOW: _ClassVar[ChangePeer.Action]
        ACTION_REMOVE: _ClassVar[ChangePeer.Action]
        ACTION_REVOKE: _ClassVar[ChangePeer.Action]
    ACTION_UNSPECIFIED: ChangePeer.Action
    ACTION_ENROLL: ChangePeer.Action
    ACTION_ALLOW: ChangePeer.Action
    ACTION_REMOVE: ChangePeer.Action
    ACTION_REVOKE: ChangePeer.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    action: ChangePeer.Action
    peer: str
    scope: ScopeChange
    admin: bool
    addresses: _containers.RepeatedScalarFieldContainer[str]
    local: bool
    def __init__(self, action: _Optional[_Union[ChangePeer.Action, str]] = ..., peer: _Optional[str] = ..., scope: _Optional[_Union[ScopeChange, _Mapping]] = ..., admin: _Optional[bool] = ..., addresses: _Optional[_Iterable[str]] = ..., local: _Optional[bool] = ...) -> None: ...

class MakeInvite(_message.Message):
    __slots__ = ("scope", "ttl_ms", "uses", "admin", "ephemeral_s", "addresses")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    EPHEMERAL_S_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    scope: ScopeChange
    ttl_ms: int
    uses: int
    admin: bool
    ephemeral_s: int
    addresses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, scope: _Optional[_Union[ScopeChange, _Mapping]] = ..., ttl_ms: _Optional[int] = ..., uses: _Optional[int] = ..., admin: _Optional[bool] = ..., ephemeral_s: _Optional[int] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class UseInvite(_message.Message):
    __slots__ = ("token",)
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    token: str
    def __init__(self, token: _Optional[str] = ...) -> None: ...

class Inspect(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[_log_pb2.Mark]
    def __init__(self, entries: _Optional[_Iterable[_Union[_log_pb2.Mark, _Mapping]]] = ...) -> None: ...
