import { invalid } from "./errors.js";
import type {
  CallOptions,
  ChangeOptions,
  MemoryFields,
  MemoryFilters,
  NewMemory,
  PageOptions,
  RecallOptions,
  SearchOptions,
  WriteOptions,
} from "./options.js";
import type {
  BulkReceipt,
  Match,
  Matches,
  Memories,
  Memory,
  MemoryReceipt,
  Quorum,
} from "./results.js";
import { mintDedupeKey, type Transport, toWire } from "./transport.js";

/** `Client.memory`. Reads are local to the node. A missed quorum is no error: see the receipt. */
export class MemoryClient {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async store(memory: NewMemory, options: WriteOptions = {}): Promise<MemoryReceipt> {
    const dedupeKey = memory.dedupeKey ?? mintDedupeKey();
    return this.#transport.call({
      method: "POST",
      route: "/memories",
      body: toWire({ ...memory, dedupeKey, ...this.#quorumOptions(options) }),
      dedupeKeys: [dedupeKey],
      waitSecs: options.timeoutSecs,
      signal: options.signal,
    });
  }

  /** Stores up to 1,000. Refused ones are listed in `errors`. It throws if all are refused. */
  async storeMany(
    memories: readonly NewMemory[],
    options: WriteOptions = {},
  ): Promise<BulkReceipt> {
    const dedupeKeys = memories.map((each) => each.dedupeKey ?? mintDedupeKey());
    return this.#transport.call({
      method: "POST",
      route: "/memories/bulk",
      query: this.#quorumOptions(options),
      body: memories.map((each, index) => toWire({ ...each, dedupeKey: dedupeKeys[index] })),
      dedupeKeys,
      waitSecs: options.timeoutSecs,
      signal: options.signal,
    });
  }

  async get(id: string, options: CallOptions = {}): Promise<Memory> {
    return (await this.#read<{ memory: Memory }>(routeOf(id), options)).memory;
  }

  /** Fields that are left out are kept. */
  async update(
    id: string,
    fields: MemoryFields,
    options: ChangeOptions = {},
  ): Promise<Memory & Quorum> {
    const body = toWire({ ...fields, ...this.#quorumOptions(options) });
    return this.#transport.call({ method: "PUT", body, ...changeCall(id, options) });
  }

  /** Deletes the memory and all its versions for good, on every node. */
  async delete(id: string, options: ChangeOptions = {}): Promise<Quorum> {
    const query = this.#quorumOptions(options);
    return this.#transport.call({ method: "DELETE", query, ...changeCall(id, options) });
  }

  /** A page, the latest created first. */
  list(options: MemoryFilters & PageOptions = {}): Promise<Memories> {
    return this.#read("/memories", options);
  }

  /** A page of one memory's versions, the newest first. */
  async history(id: string, options: PageOptions = {}): Promise<Memories> {
    return this.#read(`${routeOf(id)}/history`, options);
  }

  /** Memories that have all the words. No character of the text has a special meaning. */
  async search(text: string, options: SearchOptions = {}): Promise<Matches> {
    type Found = Omit<Matches, "memories"> & { results: Match[] };
    const { results, ...rest } = await this.#read<Found>("/search", searchQuery(text, options));
    return { memories: results, ...rest };
  }

  /** Memories that are relevant to the text, by its words and, if enabled, its meaning. */
  recall(text: string, options: RecallOptions = {}): Promise<Matches> {
    return this.#read("/recall", searchQuery(text, options));
  }

  async namespaces(options: CallOptions = {}): Promise<{ namespace: string; count: number }[]> {
    type Listed = { namespaces: { namespace: string; count: number }[] };
    return (await this.#read<Listed>("/namespaces", options)).namespaces;
  }

  #read<T>(route: string, { signal, ...query }: CallOptions): Promise<T> {
    return this.#transport.call({ method: "GET", route, query, signal });
  }

  #quorumOptions({ quorum = this.#transport.quorum, timeoutSecs }: WriteOptions) {
    return { quorum, timeoutSecs };
  }
}

function searchQuery(q: string, { agentId, ...rest }: RecallOptions) {
  return { ...rest, q, createdBy: agentId };
}

function routeOf(id: string): string {
  if (/^\s*[0-9a-f]{1,64}\s*$/i.test(id)) return `/memories/${id.trim()}`;
  throw invalid("That is no memory's id. Give the `id` of a receipt or of a memory.");
}

function changeCall(id: string, { ifVersion, timeoutSecs, signal }: ChangeOptions) {
  if (ifVersion !== undefined && !/^[0-9a-f]{1,64}$/i.test(ifVersion)) {
    throw invalid("That is no version. Give the `version` of a receipt or of a memory.");
  }
  const headers = ifVersion ? { "If-Match": `"${ifVersion}"` } : {};
  return { route: routeOf(id), headers, dedupeKeys: [], waitSecs: timeoutSecs, signal };
}
