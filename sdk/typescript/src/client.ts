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
  NotifyOptions,
  RegisterOptions,
} from "./options.js";
import type { Agent, Capabilities, Inbox, Receipt } from "./results.js";
import { settingsOf } from "./settings.js";
import { mintDedupeKey, Transport, toWire } from "./transport.js";

const WAIT_S = 60;
const RETRY_MS = 500;

type Acked = string | { readonly id: string };

/** An agent's client. It connects when needed, and does not keep the process alive while idle. */
export class Client {
  readonly memory: MemoryClient;
  readonly interests: InterestClient;
  readonly #transport: Transport;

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

  /** Takes messages or their ids off the unread list, on every host. Returns how many changed. */
  async ack(mail: Acked | readonly Acked[], { signal, status }: AckOptions = {}): Promise<number> {
    const ids = [mail].flat().map((each) => (typeof each === "string" ? each : each.id));
    if (!ids.length) return 0;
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
