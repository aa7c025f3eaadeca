"""The store's format, as numbered steps. A released step never changes, and none writes entries."""

APPLICATION_ID = 0x6D657368  # "mesh"

_V1 = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;

-- The record.

CREATE TABLE logs (
    id INTEGER PRIMARY KEY,
    name BLOB NOT NULL UNIQUE,
    fork_position INTEGER,
    fork_proof BLOB
);

-- Each position at which the origin's signature is known. A log's last seal is its head.
CREATE TABLE seals (
    entry INTEGER PRIMARY KEY,
    hash BLOB NOT NULL,
    signature BLOB NOT NULL
);

CREATE TABLE entries (
    key INTEGER PRIMARY KEY,  -- log id << 40 | position
    header BLOB NOT NULL,
    checksum INTEGER NOT NULL,  -- CRC-32 of the header, seeded with the key
    held TEXT,                -- the reason; NULL if admitted
    erased INTEGER,           -- 1 if the body is gone for good
    body BLOB                 -- empty if it is in a slot
);
CREATE INDEX entries_held ON entries (key) WHERE held IS NOT NULL;

-- The bodies of memories. A slot holds its entry's key in 8 bytes, the body, and zeros.
CREATE TABLE slots (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
CREATE TABLE placed (
    entry INTEGER PRIMARY KEY ON CONFLICT REPLACE,
    slot INTEGER NOT NULL,
    size INTEGER NOT NULL
);
CREATE TABLE free_slots (
    size INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    PRIMARY KEY (size, slot) ON CONFLICT REPLACE
) WITHOUT ROWID;

-- Deleted memories. One stays deleted even if a cut later holds its delete.
CREATE TABLE tombstones (
    id BLOB PRIMARY KEY,
    namespace TEXT NOT NULL,
    creator TEXT NOT NULL,
    nonce BLOB NOT NULL,
    backed INTEGER NOT NULL   -- whether `deletes` has an entry for it
) WITHOUT ROWID;
CREATE INDEX tombstones_unbacked ON tombstones (id) WHERE NOT backed;

-- Messages whose bodies retention has erased, so that a late retry is still known as one.
CREATE TABLE erasures (
    id BLOB NOT NULL,
    entry INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (id, entry) ON CONFLICT REPLACE
) WITHOUT ROWID;

-- The other branch of a fork, once a cut has named the one in `entries`. Never read.
CREATE TABLE orphans (
    entry INTEGER NOT NULL,
    header BLOB NOT NULL,
    body BLOB,
    memory BLOB,              -- this and the next name a memory's version, so that it can be erased
    version BLOB
);
CREATE INDEX orphans_by_memory ON orphans (memory) WHERE memory IS NOT NULL;

-- The grants and revocations among the entries. Each has a spare copy here, so that damage to
-- one neither ends a member's rights nor brings a revoked node back.
CREATE TABLE membership (
    entry INTEGER PRIMARY KEY,
    spare_header BLOB NOT NULL,
    spare_checksum INTEGER NOT NULL,
    spare_body BLOB
);

-- What failed its check, until a peer has supplied it again.
CREATE TABLE damaged (
    entry INTEGER NOT NULL,
    part TEXT NOT NULL,       -- header, body or signature
    bytes BLOB,
    UNIQUE (entry, part)
);

-- Everything below can be derived from the record and the policy.

-- For each origin, a digest of the rules that its entries were last judged by.
CREATE TABLE judged (origin BLOB PRIMARY KEY, rules BLOB NOT NULL) WITHOUT ROWID;

-- Admitted entries that lack their bodies. This node's own have the namespace ''.
CREATE TABLE missing (
    namespace TEXT NOT NULL,
    entry INTEGER NOT NULL,
    PRIMARY KEY (namespace, entry)
) WITHOUT ROWID;

CREATE TABLE agents (
    entry INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    origin BLOB NOT NULL,
    generation INTEGER NOT NULL,
    public_key BLOB NOT NULL,
    agent_type TEXT NOT NULL,
    revoked INTEGER NOT NULL,
    namespaces TEXT NOT NULL  -- separated by commas
);
CREATE INDEX agents_by_id ON agents (agent);

CREATE TABLE inboxes (
    id INTEGER PRIMARY KEY,
    agent TEXT NOT NULL UNIQUE,
    high_watermark INTEGER NOT NULL,
    unread INTEGER NOT NULL
);

CREATE TABLE messages (
    key INTEGER PRIMARY KEY,  -- inbox id << 40 | number
    id BLOB NOT NULL,
    content BLOB NOT NULL,    -- a digest of the body without its salt
    entry INTEGER NOT NULL,
    stage INTEGER NOT NULL DEFAULT 0,   -- 0 new, 1 shown, 2 acked, 3 expired
    status INTEGER NOT NULL DEFAULT 0,  -- the highest ack
    expires_at_ms INTEGER,
    conversation TEXT,
    settled_at_ms INTEGER,    -- when it became acked or expired here
    clock INTEGER,            -- this and the next are NULL without a conversation
    sender TEXT,
    policy INTEGER NOT NULL DEFAULT 0,
    priority INTEGER NOT NULL DEFAULT 0,
    -- These three are local notes, which a rebuild carries over.
    depth INTEGER NOT NULL DEFAULT 0,   -- as in its header, until an operator resumes the agent
    recipient_state TEXT,     -- when it became readable here; NULL for offline
    failure TEXT              -- why a worker gave up on it
);
CREATE INDEX messages_marked ON messages (stage, policy, priority, key, depth)
    WHERE stage < 2 AND (policy OR priority OR depth);
CREATE INDEX messages_deep ON messages (key >> 40, depth) WHERE stage = 0 AND depth;
CREATE INDEX messages_in_thread ON messages (conversation, clock, key, sender)
    WHERE conversation IS NOT NULL;
CREATE INDEX messages_failed ON messages (key) WHERE stage < 2 AND failure IS NOT NULL;
CREATE INDEX messages_by_settling ON messages (settled_at_ms) WHERE settled_at_ms IS NOT NULL;
CREATE INDEX messages_by_id ON messages (id);
CREATE INDEX messages_unread ON messages (stage, key) WHERE stage < 2;
CREATE INDEX messages_by_conversation ON messages (conversation, key)
    WHERE conversation IS NOT NULL;
CREATE INDEX messages_by_expiry ON messages (stage, expires_at_ms)
    WHERE expires_at_ms IS NOT NULL;

-- Further entries that carry a message which is already listed.
CREATE TABLE repeats (
    id BLOB NOT NULL,
    entry INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (id, entry)
) WITHOUT ROWID;

CREATE TABLE acks (
    id BLOB NOT NULL,
    entry INTEGER NOT NULL,
    inbox INTEGER NOT NULL,
    status INTEGER NOT NULL,
    PRIMARY KEY (id, entry) ON CONFLICT REPLACE
) WITHOUT ROWID;

CREATE TABLE deletes (entry INTEGER PRIMARY KEY, id BLOB NOT NULL);
CREATE INDEX deletes_by_id ON deletes (id);

-- The held versions of memories that are not deleted, so that a delete finds their bodies.
CREATE TABLE held_versions (
    entry INTEGER PRIMARY KEY ON CONFLICT REPLACE,
    id BLOB NOT NULL,
    version BLOB NOT NULL
);
CREATE INDEX held_versions_by_id ON held_versions (id);

-- The admitted versions of memories that are not deleted.
CREATE TABLE versions (
    entry INTEGER PRIMARY KEY ON CONFLICT REPLACE,
    id BLOB NOT NULL,
    version BLOB NOT NULL,
    namespace TEXT NOT NULL,
    sender TEXT NOT NULL,
    clock INTEGER NOT NULL,
    expires_at_ms INTEGER,
    first INTEGER NOT NULL,   -- it has no parents
    created_us INTEGER,       -- this and the next are NULL without the body
    labels TEXT,              -- digests of the tier and the tags
    replaced INTEGER NOT NULL
);
CREATE INDEX versions_by_standing ON versions (id, replaced, first);
CREATE INDEX versions_by_name ON versions (id, version);
CREATE INDEX versions_in_reserve ON versions (id, clock) WHERE replaced = 1 AND labels IS NOT NULL;

-- Which entries replace each version.
CREATE TABLE parents (
    id BLOB NOT NULL,
    version BLOB NOT NULL,
    entry INTEGER NOT NULL,
    PRIMARY KEY (id, version, entry) ON CONFLICT REPLACE
) WITHOUT ROWID;
CREATE INDEX parents_by_entry ON parents (entry);

-- The version that is shown of each memory. Readers leave out those that have expired.
CREATE TABLE memories (
    id BLOB PRIMARY KEY ON CONFLICT REPLACE,
    namespace TEXT NOT NULL,
    creator TEXT NOT NULL,
    created_us INTEGER NOT NULL,
    expires_at_ms INTEGER,
    labels TEXT NOT NULL,
    entry INTEGER NOT NULL,
    version BLOB NOT NULL,
    rivals BLOB NOT NULL      -- the concurrent versions that lost, end to end, best first
) WITHOUT ROWID;
CREATE INDEX memories_by_age ON memories (created_us, id);
CREATE INDEX memories_by_namespace ON memories (namespace, created_us, id, expires_at_ms);
CREATE INDEX memories_by_expiry ON memories (expires_at_ms) WHERE expires_at_ms IS NOT NULL;

-- Local notes, which no peer could supply again.

-- Peers that have called a missing body erased.
CREATE TABLE erased_at (
    entry INTEGER NOT NULL,
    peer BLOB NOT NULL,
    PRIMARY KEY (entry, peer)
) WITHOUT ROWID;

CREATE TABLE sightings (
    node BLOB PRIMARY KEY,
    seen_at_ms INTEGER NOT NULL,
    addresses TEXT NOT NULL   -- separated by spaces
) WITHOUT ROWID;

CREATE TABLE interests (
    id TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    text TEXT NOT NULL,
    namespace TEXT NOT NULL,  -- a pattern
    tags TEXT NOT NULL,       -- a JSON array
    threshold REAL,           -- NULL for the default of the mode
    created_us INTEGER NOT NULL
);

-- Memories that have changed since there was an interest, and have yet to be matched.
CREATE TABLE unmatched (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL UNIQUE ON CONFLICT REPLACE
);

-- A2A tasks that this node's agents have asked for.
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,      -- whom it was sent to; '' if it writes a memory
    context TEXT NOT NULL,
    memory BLOB NOT NULL,
    quorum INTEGER NOT NULL,  -- for that memory; 0 for the node's default
    state TEXT NOT NULL,
    note TEXT NOT NULL,
    updated_ms INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    size INTEGER NOT NULL,    -- of its items' texts
    is_open INTEGER NOT NULL
);
CREATE INDEX tasks_by_owner ON tasks (owner, updated_ms, id);
CREATE INDEX tasks_open ON tasks (owner) WHERE is_open;
CREATE INDEX tasks_by_age ON tasks (is_open, updated_ms);

-- A task's messages and artifacts.
CREATE TABLE task_items (
    task TEXT NOT NULL,
    number INTEGER NOT NULL,  -- the task's revision when it was added
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    mail BLOB NOT NULL,
    owed BLOB,                -- the call that sends that mail, until it is in the log
    text TEXT NOT NULL,
    UNIQUE (task, number)
);
CREATE INDEX task_items_by_name ON task_items (name) WHERE kind = 'request';
CREATE INDEX task_items_owed ON task_items (task) WHERE owed IS NOT NULL;

-- Push configs. A key is never used twice, so a sender cannot outlive its config unawares.
CREATE TABLE receivers (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    task TEXT NOT NULL,
    name TEXT NOT NULL,
    url TEXT NOT NULL,
    token TEXT NOT NULL,
    scheme TEXT NOT NULL,
    credentials TEXT NOT NULL,
    api_key TEXT NOT NULL,    -- the id of the one that last gave it
    failures INTEGER NOT NULL DEFAULT 0,  -- in a row
    lost_ms INTEGER,          -- when a push was last given up, and why
    cause TEXT,
    UNIQUE (task, name)
);
CREATE INDEX receivers_by_loss ON receivers (lost_ms) WHERE lost_ms IS NOT NULL;

-- Events of tasks that their receivers have yet to take.
CREATE TABLE pushes (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    receiver INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    state TEXT NOT NULL,
    note TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    item INTEGER
);
CREATE INDEX pushes_by_receiver ON pushes (receiver);

-- Agents that start no turns. '' stands for all of this host's.
CREATE TABLE pauses (agent TEXT PRIMARY KEY ON CONFLICT IGNORE) WITHOUT ROWID;

-- How far each of this node's own logs is known to be on enough peers for the default quorum.
CREATE TABLE replicated (log BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
"""

_V2 = """
-- Format 1 gave this reason also to entries from before the cut. Their origins are judged again.
UPDATE judged SET rules = x'' WHERE origin IN (
    SELECT substr(name, 1, 32) FROM logs WHERE id IN (
        SELECT key >> 40 FROM entries WHERE held IS NOT NULL AND held LIKE 'it was written after %'
    )
);
"""

MIGRATIONS = (_V1, _V2)
