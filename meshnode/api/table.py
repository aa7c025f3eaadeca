"""Every operation that a node serves. `operation.py` explains the columns.

The first line of a row has its name, its request and answer types, who may call it, its effect,
whether it is safe to repeat, and its doors. Give a new row a JSON request, which needs no `when`.
"""

from meshnode.api import agents, mail, memory, mesh
from meshnode.api.operation import Door, Effect, Operation, Private, Repeat, Table, Who
from meshnode.wire.v1 import api_pb2 as pb
from meshnode.wire.v1 import memory_pb2

AGENT, OPERATOR, BOTH = Who.AGENT, Who.OPERATOR, Who.BOTH
READS, ADDS, REPLACES = Effect.READS, Effect.ADDS, Effect.REPLACES
SAFE, WITH_KEY, UNSAFE = Repeat.SAFE, Repeat.WITH_KEY, Repeat.UNSAFE
SOCKET, CONSOLE, A2A, MCP = Door.SOCKET, Door.CONSOLE, Door.A2A, Door.MCP
SDK = Door.SOCKET | Door.HTTP_CALL
"""The two doors of the SDK and the command line: to a local node, and to a remote one."""


def _not_own_message(call: pb.Trace, agent: str) -> str:
    """Does not reveal whether another agent's message exists, because ids can be computed."""
    return (
        f"No message {call.id[:32].hex()} from or to {agent} was found. Check the id, or trace it"
        " on the node's host."
    )


# fmt: off

# Mail

NOTIFY = Operation(
    "notify", pb.Notify, pb.Receipt, AGENT, ADDS, WITH_KEY, SDK | CONSOLE | A2A,
    rest="POST /notify", mcp="memory_notify",
)
READ_INBOX = Operation(
    "read_inbox", pb.ReadInbox, pb.InboxPage, AGENT, READS, SAFE, SDK | CONSOLE,
    rest="GET /inbox", mcp="memory_inbox", waits=True,
)
ACK = Operation(
    "ack", pb.Ack, mail.Acked, AGENT, ADDS, SAFE, SDK | CONSOLE,
    rest="POST /inbox/ack", mcp="memory_ack",
)
LIST_THREADS = Operation(
    "list_threads", pb.ReadThreads, mail.ThreadList, AGENT, READS, SAFE, SDK,
    mcp="memory_threads", large=True, waits=True, when={"conversation_id": ""},
)
READ_THREAD = Operation(
    "read_thread", pb.ReadThreads, pb.InboxPage, AGENT, READS, SAFE, SDK | CONSOLE | MCP,
    large=True, waits=True,
)
TRACE = Operation(
    "trace", pb.Trace, mail.MessageTrace, BOTH, READS, SAFE, SDK | CONSOLE,
    large=True,
    private=Private(lambda trace: (trace["from"], trace["to"]), _not_own_message),
)

# Turns

SET_STATE = Operation("set_state", pb.AgentState, mail.AgentStatus, AGENT, REPLACES, SAFE, SDK)
ATTEND = Operation(
    "attend", pb.Attend, mail.Attention, AGENT, READS, SAFE, SDK,
    mcp="memory_wait", waits=True,
)
PAUSE = Operation("pause", pb.Pause, mail.Paused, OPERATOR, REPLACES, SAFE, SOCKET)

# Memories

STORE_MEMORIES = Operation(
    "store_memories", memory_pb2.StoreMemories, pb.MemoryReceipts,
    AGENT, ADDS, WITH_KEY, SDK | A2A,
    rest="POST /memories", mcp="memory_store",
)
EDIT_MEMORY = Operation(
    "edit_memory", memory_pb2.EditMemory, pb.MemoryReceipts, AGENT, REPLACES, UNSAFE, SDK,
    rest="PUT /memories/{id}", mcp="memory_update",
)
DELETE_MEMORY = Operation(
    "delete_memory", memory_pb2.DeleteMemory, pb.MemoryReceipts, AGENT, REPLACES, UNSAFE, SDK,
    rest="DELETE /memories/{id}", mcp="memory_delete",
)
GET_MEMORY = Operation(
    "get_memory", memory_pb2.GetMemory, memory_pb2.MemoryPage, BOTH, READS, SAFE, SDK | CONSOLE,
    rest="GET /memories/{id}", mcp="memory_get", large=True,
)
LIST_MEMORIES = Operation(
    "list_memories", memory_pb2.ListMemories, memory_pb2.MemoryPage,
    BOTH, READS, SAFE, SDK | CONSOLE | A2A,
    rest="GET /memories", mcp="memory_list", large=True,
)
MEMORY_HISTORY = Operation(
    "memory_history", memory_pb2.ReadHistory, memory_pb2.MemoryPage, BOTH, READS, SAFE, SDK,
    rest="GET /memories/{id}/history", large=True,
)
SEARCH = Operation(
    "search", memory_pb2.FindMemories, memory_pb2.MemoryPage, BOTH, READS, SAFE, SDK | A2A,
    rest="GET /search", mcp="memory_search", large=True, when={"recall": False},
)
RECALL = Operation(
    "recall", memory_pb2.FindMemories, memory_pb2.MemoryPage,
    BOTH, READS, SAFE, SDK | CONSOLE | A2A,
    rest="GET /recall", mcp="memory_recall", large=True, when={"recall": True},
)
LIST_NAMESPACES = Operation(
    "list_namespaces", pb.Report, memory.Namespaces, BOTH, READS, SAFE, SDK,
    about="Count the memories in each namespace that the caller may read.",
    rest="GET /namespaces", large=True, when={"topic": pb.Report.TOPIC_NAMESPACES},
)

# Interests

ADD_INTEREST = Operation(
    "add_interest", pb.ChangeInterest, memory.Interest, AGENT, ADDS, SAFE, SDK,
    rest="POST /interests", mcp="memory_interest_add",
    when={"action": pb.ChangeInterest.ACTION_ADD},
)
LIST_INTERESTS = Operation(
    "list_interests", pb.ChangeInterest, memory.Interests, AGENT, READS, SAFE, SDK,
    about="List the acting agent's interests on this node.",
    rest="GET /interests", mcp="memory_interest_list",
    when={"action": pb.ChangeInterest.ACTION_LIST},
)
REMOVE_INTEREST = Operation(
    "remove_interest", pb.ChangeInterest, memory.RemovedInterest, AGENT, REPLACES, SAFE, SDK,
    rest="DELETE /interests/{id}", mcp="memory_interest_remove",
    when={"action": pb.ChangeInterest.ACTION_REMOVE},
)

# Agents and their keys

LIST_AGENTS = Operation(
    "list_agents", pb.Report, agents.Agents, BOTH, READS, SAFE, SDK,
    about="List the agents of the whole mesh.", rest="GET /agents", mcp="memory_agents",
    large=True, when={"topic": pb.Report.TOPIC_AGENTS},
)
REGISTER_AGENT = Operation(
    "register_agent", pb.ChangeAgent, agents.ChangedAgent, OPERATOR, REPLACES, SAFE, SDK,
    rest="POST /agents", when={"action": pb.ChangeAgent.ACTION_REGISTER},
)
CHANGE_AGENT_KEY = Operation(
    "change_agent_key", pb.ChangeAgent, agents.ChangedAgent, OPERATOR, REPLACES, SAFE, SOCKET,
)
MAKE_API_KEY = Operation(
    "make_api_key", pb.ChangeToken, agents.NewApiKey, OPERATOR, ADDS, SAFE, SOCKET,
    when={"action": pb.ChangeToken.ACTION_MAKE},
)
LIST_API_KEYS = Operation(
    "list_api_keys", pb.ChangeToken, agents.ApiKeyList, OPERATOR, READS, SAFE, SOCKET,
    when={"action": pb.ChangeToken.ACTION_LIST},
)
REVOKE_API_KEY = Operation(
    "revoke_api_key", pb.ChangeToken, agents.RevokedApiKey, OPERATOR, REPLACES, SAFE, SOCKET,
    when={"action": pb.ChangeToken.ACTION_REVOKE},
)
OPEN_CONSOLE = Operation(
    "open_console", pb.OpenConsole, agents.ConsoleLink, OPERATOR, ADDS, SAFE, SOCKET,
)

# Membership

LIST_PEERS = Operation(
    "list_peers", pb.Report, mesh.Peers, OPERATOR, READS, SAFE, SOCKET,
    large=True, when={"topic": pb.Report.TOPIC_PEERS},
)
CHANGE_PEER = Operation(
    "change_peer", pb.ChangePeer, mesh.ChangedPeer, OPERATOR, REPLACES, SAFE, SOCKET,
)
INVITE = Operation("invite", pb.MakeInvite, mesh.NewInvite, OPERATOR, ADDS, SAFE, SOCKET)
JOIN = Operation("join", pb.UseInvite, mesh.Joined, OPERATOR, REPLACES, SAFE, SOCKET)
LIST_DISCOVERED = Operation(
    "list_discovered", pb.Report, mesh.Discovered, OPERATOR, READS, SAFE, SOCKET,
    large=True, when={"topic": pb.Report.TOPIC_DISCOVERED},
)

# This node

STATUS = Operation(
    "status", pb.Report, mesh.Status, BOTH, READS, SAFE, SDK | CONSOLE | Door.METRICS,
    large=True, when={"topic": pb.Report.TOPIC_STATUS},
)
# Not for agents: held (refused) entries name senders and namespaces that an agent may not read.
LIST_HELD = Operation(
    "list_held", pb.Report, mesh.Held, OPERATOR, READS, SAFE, SOCKET | CONSOLE,
    large=True, when={"topic": pb.Report.TOPIC_HELD},
)
HUB_STATUS = Operation(
    "hub_status", pb.Report, mesh.HubStatus, OPERATOR, READS, SAFE, SOCKET,
    large=True, when={"topic": pb.Report.TOPIC_HUB},
)
SET_QUORUM = Operation("set_quorum", pb.SetQuorum, mesh.QuorumSet, OPERATOR, REPLACES, SAFE, SOCKET)
INSPECT = Operation("inspect", pb.Inspect, mesh.Inspected, OPERATOR, REPLACES, SAFE, SOCKET)

# fmt: on

TABLE = Table(list(globals().values()))
