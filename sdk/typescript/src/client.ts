import { Acker } from "./acker.js";
import { Backoff } from "./backoff.js";
import { invalid, UnavailableError } from "./errors.js";
import { InterestClient } from "./interests.js";
import { type ListenOptions, WakeListener } from "./listener.js";
import { MemoryClient } from "./memory.js";
import type {
  AckOptions,
  CallOptions,
  ClientOptions,
  InboxOptions,
  MessagesOptions,
  NotifyOptions,
  RegisterOptions,
} from "./options.js";
import type { Agent, Capabilities, Inbox, Message, Receipt } from "./results.js";
import { settingsOf } from "./settings.js";
import { mintDedupeKey, Transport, toWire } from "./transport.js";

const WAIT_S = 60;
const RETRY_MS = 500;
const AUTO_ACK_ROWS = 256;

type Acked = string | { readonly id: string };

/** An agent's client. It connects when needed, and does not keep the process alive while idle. */
export class Client {
  readonly memory: MemoryClient;
  readonly interests: InterestClient;
  readonly #transport: Transport;
  readonly #ackers = new Set<Acker>();

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(settingsOf(options));
    this.memory = new MemoryClient(this.#transport);
    this.interests = new InterestClient(this.#transport);
  }

  /** Sends a message. A missed quorum is no error: see the receipt, and do not resend. */
  async notify(to: string | null, payload: string, options: NotifyOptions = {}): Promise<Receipt> {
    const {
      signal,
      dedupeKey = mintDedupeKey(),
      quorum = this.#transport.quorum,
      ...rest
    } = options;
    return this.#transport.call({
      method: "POST",
      route: "/notify",
      body: toWire({ ...rest, targetAgentId: to, payload, dedupeKey, quorum }),
      dedupeKeys: [dedupeKey],
      waitSecs: options.timeoutSecs,
      signal,
    });
  }

  /** A page of unacked mail, in order of arrival. It acks nothing. A wait survives a restart. */
  async inbox({ signal, waitSecs = 0, ...query }: InboxOptions = {}): Promise<Inbox> {
    if (!(waitSecs >= 0 && waitSecs <= WAIT_S)) {
      throw invalid(`waitSecs should be from 0 to ${WAIT_S}. To wait for longer, use \`listen\`.`);
    }
    const deadline = performance.now() + waitSecs * 1000;
    const backoff = new Backoff();
    for (let wait = waitSecs; ; wait = Math.max(deadline - performance.now(), 1) / 1000) {
      try {
        return await this.#transport.call({
          method: "GET",
          route: "/inbox",
          query: { ...query, wait: wait ? wait.toFixed(3) : undefined },
          waitSecs: wait,
          signal,
        });
      } catch (error) {
        if (!(error instanceof UnavailableError) || performance.now() >= deadline) throw error;
      }
      await backoff.pause(signal, RETRY_MS);
    }
  }

  /**
   * All unacked mail, then each message as it arrives, for ever. Ack what you handle.
   *
   * With `autoAck`, asking for the next message acks the last one, in the background. The message
   * at which the loop ends is not acked, nor is one that you defer.
   */
  async *messages({ autoAck, signal }: MessagesOptions = {}): AsyncGenerator<Message, void> {
    signal?.throwIfAborted();
    const ending = new AbortController();
    const onAbort = () => ending.abort(signal?.reason);
    signal?.addEventListener("abort", onAbort);
    const acker = new Acker(
      (ids, signal) => this.ack(ids, { signal }),
      (error) => ending.abort(error),
    );
    this.#ackers.add(acker);
    const read = { limit: autoAck ? AUTO_ACK_ROWS : undefined, signal: ending.signal };
    try {
      let page = await this.inbox(read);
      for (let handled = new Set<string>(); ;) {
        for (const message of autoAck ? acker.track(page, handled) : page.messages) {
          yield message;
          // An abort may have cut the handler short, so its message is not acked.
          ending.signal.throwIfAborted();
        }
        await acker.waitForRoom(ending.signal);
        handled = new Set(acker.due);
        page = await this.#nextPage({ ...read, after: page.next_cursor });
      }
    } finally {
      signal?.removeEventListener("abort", onAbort);
      this.#ackers.delete(acker);
      await acker.finish();
    }
  }

  async #nextPage(options: InboxOptions): Promise<Inbox> {
    for (;;) {
      try {
        return await this.inbox({ ...options, waitSecs: WAIT_S });
      } catch (error) {
        if (options.signal?.aborted || !(error instanceof UnavailableError)) throw error;
      }
    }
  }

  /** Takes messages or their ids off the unread list, on every host. Returns how many changed. */
  async ack(mail: Acked | readonly Acked[], { signal, status }: AckOptions = {}): Promise<number> {
    const ids = [mail].flat().map((each) => (typeof each === "string" ? each : each.id));
    if (!ids.length) return 0;
    if (status === "deferred") for (const acker of this.#ackers) acker.onDeferral(ids);
    const call = { method: "POST", route: "/inbox/ack", body: { ids, status }, signal } as const;
    return (await this.#transport.call<{ count: number }>(call)).count;
  }

  /** Resolves once the node has accepted the listener. From then on it reconnects by itself. */
  listen(options: ListenOptions): Promise<WakeListener> {
    return WakeListener.start(this, this.#transport, options);
  }

  /** The agents of the whole mesh. */
  async agents({ signal }: CallOptions = {}): Promise<Agent[]> {
    const call = { method: "GET", route: "/agents", asOperator: true, signal } as const;
    return (await this.#transport.call<{ agents: Agent[] }>(call)).agents;
  }

  /** Registers an agent, which needs an operator's key. Safe to repeat. */
  async register(agentId: string, { signal, ...rest }: RegisterOptions = {}): Promise<void> {
    const body = toWire({ ...rest, agentId });
    await this.#transport.call({
      method: "POST",
      route: "/agents",
      body,
      asOperator: true,
      signal,
    });
  }

  /** The node's version, and who this client acts as. */
  capabilities({ signal }: CallOptions = {}): Promise<Capabilities> {
    return this.#transport.call({ method: "GET", route: "/capabilities", signal });
  }
}
