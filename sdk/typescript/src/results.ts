/** The node's responses, with the field names of its JSON. Times are ISO 8601, in UTC. */

import type { ErrorCode } from "./errors.js";

export type Priority = "normal" | "high" | "urgent";
export type InterruptPolicy = "wake" | "queue" | "notify" | "inject_next_turn";
export type AckStatus = "read" | "deferred" | "replied";
export type AgentState =
  "offline" | "idle" | "waiting_user" | "blocked" | "active" | "running_tool" | "compacting";

/** The write is stored on this node and keeps replicating, whether or not quorum was met. */
export interface Quorum {
  quorum_met: boolean;
  acks: number;
  needed: number;
  /** Why quorum was missed. */
  reason: string | null;
  /** The peers that hold the write instead of admitting it. */
  refused_by: { node: string; reason: string }[];
}

export interface Receipt extends Quorum {
  id: string;
  from: string;
  to: string;
  dedupe_key: string;
  duplicate: boolean;
}

export interface Message {
  id: string;
  from: string;
  to: string;
  /** The node that signed it. */
  origin: string;
  title: string;
  payload: string;
  created_at: string;
  expires_at: string | null;
  read: boolean;
  ack_status: AckStatus | null;
  priority: Priority;
  interrupt_policy: InterruptPolicy;
  conversation_id: string;
  correlation_id: string | null;
  context_refs: string[];
  requires_reply: boolean;
  dedupe_key: string;
  /** Another message has this id and other content. One ack covers both. */
  conflict: boolean;
  wake_id: string | null;
  /** The recipient's state when the message became readable on this host. */
  recipient_state: AgentState | null;
}

export interface Inbox {
  messages: Message[];
  count: number;
  unread_count: number;
  next_cursor: string;
  has_more: boolean;
  warning: string | null;
}

export interface Agent {
  agent_id: string;
  agent_type: string;
  nodes: string[];
  state: AgentState;
  session_id: string | null;
  namespaces: string[];
  key_revoked: boolean;
}

export interface Capabilities {
  version: string;
  features: string[];
  /** The node's name. */
  name: string;
  hub_id: string;
  /** Who acts. Null for an operator's key that names no agent. */
  agent_id: string | null;
}

/** A signal to read. Fields about one message or memory are null unless `reason` is "wake". */
export interface Wake {
  reason: "welcome" | "wake" | "gap" | "lagged" | "backstop";
  agent_id: string;
  hub_id: string;
  /** The message's id. */
  inbox_row_id: string | null;
  namespace: string;
  sender: string | null;
  /** SHA-256 of the payload, in hex. */
  digest: string | null;
  seq_high_watermark: number;
  inbox_count: number;
  wake_id: string | null;
  recipient_state: AgentState;
  decision: string | null;
  memory_id: string | null;
  change: "stored" | "updated" | "deleted" | "withdrawn" | null;
}

export interface MemoryWake extends Wake {
  memory_id: string;
  change: NonNullable<Wake["change"]>;
}

export interface Memory {
  id: string;
  namespace: string;
  title: string;
  content: string;
  tags: string[];
  /** Its `agent_id` is always the creator. */
  metadata: Record<string, unknown>;
  tier: string;
  priority: number;
  confidence: number;
  source: string;
  /** The creator. */
  agent_id: string;
  updated_by: string;
  /** The node that signed this version. */
  origin: string;
  version: string;
  created_at: string;
  updated_at: string;
  expires_at: string | null;
  /** Concurrent versions that lost to this one. The next edit resolves the conflict. */
  conflicts: Memory[];
}

export interface Match extends Memory {
  /** Higher is better. Scores of different queries cannot be compared. */
  score: number;
}

export interface Memories {
  memories: Memory[];
  count: number;
  next_cursor: string | null;
  has_more: boolean;
}

/** The best first. */
export interface Matches {
  memories: Match[];
  count: number;
  mode: "keyword" | "hybrid";
  /** The estimated tokens in the titles and contents. */
  tokens: number;
  warning: string | null;
}

export interface MemoryReceipt extends Quorum {
  id: string;
  namespace: string;
  title: string;
  /** The memory's creator. */
  agent_id: string;
  version: string;
  duplicate: boolean;
}

/** Its quorum fields are those of the least replicated write. */
export interface BulkReceipt extends Quorum {
  created: number;
  /** How many of those were stored before. */
  duplicates: number;
  /** In the order sent, without the memories that were refused. */
  ids: string[];
  errors: { index: number; error: string; code: ErrorCode; dedupe_key?: string }[];
}

export interface Interest {
  id: string;
  agent_id: string;
  text: string;
  namespace: string;
  tags: string[];
  /** Null for the node's default. */
  threshold: number | null;
  created_at: string;
}
