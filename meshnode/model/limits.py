"""The limits that users and peers can run into. `docs/limits.md` lists them."""

KIB = 1024
MIB = 1024 * KIB

PAYLOAD_BYTES = MIB
TITLE_CHARS = 512
LABEL_CHARS = 256  # dedupe key, conversation id, correlation id, agent type, tag, tier, source
CONTEXT_REFS = 64
CONTEXT_REF_CHARS = 2048
TAGS = 64
METADATA_BYTES = 64 * KIB
JSON_DEPTH = 32
BULK_MEMORIES = 1000
NAMESPACES = 10_000  # in a listing
QUERY_CHARS = 8192
INTEREST_CHARS = 1024
AGENT_INTERESTS = 100
INTERESTS = 2000  # on a node
AGENT_GLOBS = 64  # of namespaces, for an agent or a listener
TTL_S = 100 * 365 * 86_400
QUORUM = 1000
QUORUM_TIMEOUT_S = 300

PAGE_ROWS = 1000
PAGE_BYTES = 8 * MIB
WAIT_S = 60  # one long poll; a longer wait is a series of them

SCOPE_GLOBS = 1000
ADDRESSES = 16

ACK_IDS = 256  # in one entry
PARENTS = 256
DEPTH = 2**32 - 1  # of a chain of replies; the count stops there
HEADER_BYTES = 16 * KIB
BODY_BYTES = 2 * MIB
BATCH_ENTRIES = 1024
BATCH_HEADER_BYTES = 512 * KIB
BATCH_BODY_BYTES = 2 * MIB
POSITION = 2**40 - 1  # in one log
CUT_LOGS = 16_000  # logs named by one grant or revocation
HELD_BODY_BYTES = 64 * MIB  # stored for one origin's entries that a rule refuses

REQUEST_BYTES = 2 * MIB
RESPONSE_BYTES = 16 * MIB
SESSIONS = 2048  # on each local socket
AGENT_SESSIONS = 1024  # of those, for one agent
CONNECTIONS = 3000  # to the port that peers dial
LOGIN_S = 5.0

DELEGATION_S = 24 * 3600
LEASE_S = 24 * 3600  # how long an agent's reported state stays valid
BUDGET = 1_000_000  # the most that the loop guard can allow: turns in a window, or replies in a row
SESSION_CHARS = 128
POLL_S = 60

INVITE_S = 366 * 86_400
INVITE_USES = 10_000
OPEN_INVITES = 100
