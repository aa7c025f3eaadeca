/** Listens to the node's stream of wakes, and also polls the inbox in case a wake is lost. */

import { AsyncLocalStorage } from "node:async_hooks";

import { Backoff } from "./backoff.js";
import { invalid, MeshnodeError, UnavailableError } from "./errors.js";
import { type Mailbox, MailReader } from "./mail-reader.js";
import type { Optional } from "./options.js";
import type { MemoryWake, Message, Wake } from "./results.js";
import { parseObject, type Transport } from "./transport.js";

export type ListenOptions = Optional<{
  /**
   * Gets each unread message, one at a time and in order of arrival. When it returns, the message
   * is acked. If it throws, the message stays unread and comes again with the next poll.
   */
  onMessage: (message: Message) => unknown;
  /** Gets each change to a memory in `namespaces`. The poll does not find missed ones. */
  onMemory: (wake: MemoryWake) => unknown;
  /** Gets every wake line. After a "gap" or a "lagged", read the memories you follow again. */
  onWake: (wake: Wake) => unknown;
  /** Gets what a handler throws, the start of each outage, and what stops the listener. */
  onError: (error: unknown) => void;
  namespaces: readonly string[];
  /** How often all unread mail is read, wake or no wake. Default: 30; at most 60. */
  pollSecs: number;
  /** A stream that is silent for this long is replaced. Default: 40. Keep it above 15. */
  stallSecs: number;
  /** Messages in one read. Default: 50. */
  pageSize: number;
  /** Closes the listener. */
  signal: AbortSignal;
}>;

/** The listener whose handler is running, so that a `close` from there does not wait for itself. */
const runningHandler = new AsyncLocalStorage<WakeListener>();

export class WakeListener {
  /** Settles once the listener has stopped. It rejects if an error, such as a denial, did that. */
  readonly closed: Promise<void>;
  readonly #transport: Transport;
  readonly #options: ListenOptions;
  readonly #pollSecs: number;
  readonly #stallSecs: number;
  readonly #mail: MailReader | undefined;
  readonly #closing = new AbortController();
  #failure: unknown;
  #lastEventId: string | undefined;
  #onStarted: (() => void) | undefined;

  /** @internal */
  static start(mailbox: Mailbox, transport: Transport, options: ListenOptions) {
    return new Promise<WakeListener>((resolve, reject) => {
      const listener = new WakeListener(mailbox, transport, options, () => resolve(listener));
      listener.closed.then(() => reject(options.signal?.reason), reject);
    });
  }

  private constructor(
    mailbox: Mailbox,
    transport: Transport,
    options: ListenOptions,
    onStarted: () => void,
  ) {
    const { onMessage, onMemory, onWake, namespaces } = options;
    if (!(onMessage || onMemory || onWake)) {
      throw invalid("A listener needs a handler. Give onMessage, onMemory or onWake.");
    }
    if (onMemory && !namespaces?.length) {
      throw invalid("onMemory hears only the `namespaces` that you name. Give at least one.");
    }
    this.#transport = transport;
    this.#options = options;
    this.#pollSecs = within("pollSecs", options.pollSecs ?? 30, 0.05, 60);
    this.#stallSecs = within("stallSecs", options.stallSecs ?? 40, 0.05, 3600);
    this.#onStarted = onStarted;
    const pageSize = Math.floor(within("pageSize", options.pageSize ?? 50, 1, 1000));
    const handler = {
      signal: this.#closing.signal,
      handle: (message: Message) => this.#callHandler(onMessage, message),
      failed: (error: unknown, isRepeat: boolean) => this.#onFailure(error, isRepeat),
    };
    this.#mail = onMessage && new MailReader(mailbox, handler, pageSize);
    this.closed = this.#run();
  }

  /** Calls no more handlers, and waits until a running one has ended and its message is acked. */
  async close(): Promise<void> {
    this.#closing.abort();
    if (runningHandler.getStore() !== this) await this.closed.catch(() => {});
  }

  async #run(): Promise<void> {
    const { signal } = this.#options;
    const end = () => this.#closing.abort();
    signal?.throwIfAborted();
    signal?.addEventListener("abort", end);
    const poll = setInterval(() => {
      if (!this.#onStarted) this.#mail?.request("all");
    }, this.#pollSecs * 1000);
    await this.#readStream();
    clearInterval(poll);
    signal?.removeEventListener("abort", end);
    await this.#mail?.idle();
    if (this.#failure) throw this.#failure;
  }

  async #readStream(): Promise<void> {
    const { signal } = this.#closing;
    const backoff = new Backoff();
    while (!signal.aborted) {
      try {
        for await (const wake of this.#wakes()) {
          if (signal.aborted) return;
          backoff.reset();
          await this.#onWake(wake);
        }
      } catch (error) {
        if (signal.aborted) return;
        if (this.#onStarted && !(await this.#startWithPollAlone(error))) return;
        this.#onFailure(error, backoff.hasFailed);
      }
      await backoff.pause(signal);
    }
  }

  async *#wakes(): AsyncGenerator<Wake> {
    const call = {
      method: "GET",
      route: "/inbox/stream",
      query: {
        namespace: this.#options.namespaces?.join() || undefined,
        // With no handler for mail, this listener reads nothing, so the node must do the polling.
        pollSecs: this.#mail ? 0 : this.#pollSecs,
      },
      headers: this.#lastEventId ? { "Last-Event-ID": this.#lastEventId } : {},
      signal: this.#closing.signal,
    } as const;
    for await (const event of this.#transport.stream(call, this.#stallSecs * 1000)) {
      const line = parseObject(event.data);
      if (typeof line?.reason !== "string") continue;
      this.#lastEventId = event.id ?? this.#lastEventId;
      yield line as unknown as Wake;
    }
  }

  async #onWake(wake: Wake): Promise<void> {
    this.#started();
    if (!wake.memory_id) this.#mail?.request(wake.reason === "wake" ? "new" : "all");
    await this.#callHandler(this.#options.onWake, wake);
    if (wake.memory_id) await this.#callHandler(this.#options.onMemory, wake as MemoryWake);
  }

  /** Falls back to polling if the node's hub is off. Fails if the node itself is down. */
  async #startWithPollAlone(noStream: unknown): Promise<boolean> {
    const { signal } = this.#closing;
    try {
      if (!(noStream instanceof UnavailableError)) throw noStream;
      if (!this.#mail || this.#options.namespaces?.length) throw noStream;
      const query = { limit: 1, peek: true };
      await this.#transport.call({ method: "GET", route: "/inbox", query, signal });
    } catch (error) {
      this.#stop(error);
      return false;
    }
    this.#started();
    this.#mail.request("all");
    return true;
  }

  #started(): void {
    this.#onStarted?.();
    this.#onStarted = undefined;
  }

  /** Returns whether the handler ran and did not throw. */
  async #callHandler<T>(handler: ((value: T) => unknown) | undefined, value: T): Promise<boolean> {
    if (!handler || this.#closing.signal.aborted) return false;
    try {
      await runningHandler.run(this, handler, value);
      return true;
    } catch (error) {
      this.#report(error);
      return false;
    }
  }

  /** Only a denial stops the listener, since a proxy may answer anything while its node is down. */
  #onFailure(error: unknown, isRepeat: boolean): void {
    if (error instanceof MeshnodeError && error.code === "denied") this.#stop(error);
    else if (!isRepeat) this.#report(error);
  }

  #stop(error: unknown): void {
    if (this.#closing.signal.aborted) return;
    this.#failure = error;
    this.#closing.abort();
    if (!this.#onStarted) this.#report(error);
  }

  #report(error: unknown): void {
    const log = (fault: unknown) => console.error("meshnode listener:", fault);
    try {
      (this.#options.onError ?? log)(error);
    } catch (fault) {
      log(fault);
    }
  }
}

function within(name: string, value: number, least: number, most: number): number {
  if (value >= least && value <= most) return value;
  throw invalid(`${name} should be from ${least} to ${most}, not ${value}.`);
}
