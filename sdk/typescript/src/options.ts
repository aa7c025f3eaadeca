/** The options of the client's methods. The names are those of the HTTP API, in camel case. */

import type { AckStatus, InterruptPolicy, Priority } from "./results.js";

/** An option may be left out, or be undefined. */
export type Optional<T> = { [Name in keyof T]?: T[Name] | undefined };

export type ClientOptions = Optional<{
  /** Default: MESHNODE_URL. */
  url: string;
  /** Default: MESHNODE_API_KEY. */
  apiKey: string;
  /** Default: MESHNODE_AGENT. An agent's key needs none. */
  agentId: string;
  /** PEM text. Default: the files in MESHNODE_CA_FILE, _CLIENT_CERT and _CLIENT_KEY. */
  tls: Optional<{ ca: string; cert: string; key: string }>;
}>;

export type CallOptions = Optional<{
  /** A write that is aborted after it was sent ends with an OutcomeUnknownError. */
  signal: AbortSignal;
}>;

export type WriteOptions = CallOptions &
  Optional<{
    /** How many nodes must have it. Default: MESHNODE_QUORUM, or the node's. */
    quorum: number;
    /** How long to wait for the quorum. */
    timeoutSecs: number;
  }>;

export type NotifyOptions = WriteOptions &
  Optional<{
    title: string;
    /** Sending again with the same key makes no second message. Default: a new key. */
    dedupeKey: string;
    priority: Priority;
    interruptPolicy: InterruptPolicy;
    /** A message's id, which supplies recipient, conversation and correlation. */
    replyTo: string;
    conversationId: string;
    correlationId: string;
    contextRefs: readonly string[];
    requiresReply: boolean;
    ttlSecs: number;
    allowUnknown: boolean;
  }>;

export type PageOptions = CallOptions &
  Optional<{
    limit: number;
    /** The `next_cursor` of an earlier page. */
    after: string | null;
  }>;

export type InboxOptions = PageOptions &
  Optional<{
    /** False adds acked and expired mail. */
    unreadOnly: boolean;
    id: string;
    conversationId: string;
    newest: boolean;
    /** Do not mark the page as shown. */
    peek: boolean;
    /** Wait up to this long, 60 at most, for mail not yet shown or past `after`. */
    waitSecs: number;
  }>;

export type MessagesOptions = CallOptions &
  Optional<{
    /** Ack each message when the loop asks for the next. */
    autoAck: boolean;
  }>;

export type AckOptions = CallOptions & Optional<{ status: AckStatus }>;

export type RegisterOptions = CallOptions &
  Optional<{
    agentType: string;
    /** The memories that it may read and write. Default: as before, or all. */
    namespaces: readonly string[];
  }>;

export type MemoryFields = Optional<{
  title: string;
  content: string;
  tags: readonly string[];
  metadata: Record<string, unknown>;
  tier: string;
  priority: number;
  confidence: number;
  source: string;
  /** 0 means that it never expires. */
  ttlSecs: number;
}>;

export type NewMemory = MemoryFields & { content: string } & Optional<{
    namespace: string;
    /** Storing again with the same key makes no second memory. Default: a new key. */
    dedupeKey: string;
  }>;

export type ChangeOptions = WriteOptions &
  Optional<{
    /** Refuse, with the code "stale", if this node shows another version. */
    ifVersion: string;
  }>;

export type MemoryFilters = Optional<{
  /** A name, or a pattern. */
  namespace: string;
  /** A memory must have them all. */
  tags: readonly string[];
  /** The creator. */
  agentId: string;
  tier: string;
}>;

export type SearchOptions = CallOptions & MemoryFilters & Optional<{ limit: number }>;

export type RecallOptions = SearchOptions & Optional<{ budgetTokens: number }>;

export interface InterestOptions extends CallOptions {
  /** A pattern, such as team/**. */
  namespace?: string;
  /** A memory must have them all. */
  tags?: readonly string[];
  /** From above 0 to 1. Higher is stricter. */
  threshold?: number;
}
