/** Acks the mail that a `messages({ autoAck: true })` loop has handled, without making it wait. */

import { setTimeout as sleep } from "node:timers/promises";

import { MeshnodeError } from "./errors.js";
import type { Inbox, Message } from "./results.js";

/** How long acks are gathered for one call. */
const GATHER_MS = 25;
const RETRY_MS = 250;
/** While this many acks are not stored, the loop reads no further page. */
const MOST_DUE = 2048;
/** How long the end of a loop waits for its acks. */
const FINISH_MS = 5000;

type Ack = (ids: readonly string[], signal: AbortSignal) => Promise<unknown>;

/** The acks of one loop. It sends one call at a time, and names each message by its id. */
export class Acker {
  /** The ids of handled messages, in order, until their acks are stored. */
  readonly due = new Set<string>();
  /** The ids that were yielded and are not due yet, each with whether it was deferred. */
  readonly #open = new Map<string, boolean>();
  readonly #ack: Ack;
  readonly #onError: (error: unknown) => void;
  readonly #givingUp = new AbortController();
  #sending: Promise<void> | undefined;
  #error: unknown;

  /** `onError` gets an error that a retry would not fix. */
  constructor(ack: Ack, onError: (error: unknown) => void) {
    this.#ack = ack;
    this.#onError = onError;
  }

  /**
   * Yields the page's messages. The ack of each is due when the next one is asked for.
   *
   * `handled` is what was due when the page was requested. It is in the page if the node has
   * refused the cursor, as after a rebuild.
   */
  *track({ messages, has_more }: Inbox, handled: ReadonlySet<string>): Generator<Message> {
    for (const [index, message] of messages.entries()) {
      const { id, conflict } = message;
      if (handled.has(id) && !conflict) continue;
      if (!this.#open.has(id)) this.#open.set(id, false);
      yield message;
      // One ack covers all messages with this id, so it waits until none of them can follow.
      if (!conflict || !(has_more || messages.slice(index + 1).some((each) => each.id === id))) {
        this.#makeDue(id);
      }
    }
    if (!has_more) for (const id of this.#open.keys()) this.#makeDue(id);
  }

  /** Leaves alone what the handler defers. */
  onDeferral(ids: readonly string[]): void {
    for (const id of ids.map((each) => each.trim().toLowerCase())) {
      if (this.#open.has(id)) this.#open.set(id, true);
    }
  }

  async waitForRoom(signal: AbortSignal): Promise<void> {
    while (this.due.size >= MOST_DUE && !signal.aborted) await sleep(GATHER_MS);
  }

  /** Waits until the due acks are stored, for `FINISH_MS` at most, and gives up the rest. */
  async finish(): Promise<void> {
    const timer = setTimeout(() => this.#givingUp.abort(), FINISH_MS);
    await this.#sending;
    clearTimeout(timer);
    if (!this.due.size) return;
    const cause = this.#error instanceof Error ? this.#error.message : "The node does not answer.";
    const loss = `The acks of ${this.due.size} handled messages failed, so they may come again.`;
    console.warn(`meshnode: ${loss} ${cause}`);
  }

  #makeDue(id: string): void {
    const isDeferred = this.#open.get(id);
    this.#open.delete(id);
    if (isDeferred) return;
    this.due.add(id);
    this.#sending ??= this.#sendDue();
  }

  async #sendDue(): Promise<void> {
    const { signal } = this.#givingUp;
    do {
      if (this.due.size < MOST_DUE / 2) await sleep(GATHER_MS);
      try {
        await this.#send([...this.due]);
      } catch (error) {
        if (signal.aborted) break;
        if (!hasCode(error, "unavailable", "outcome_unknown")) {
          this.#onError((this.#error = error));
          break;
        }
        // An abandoned loop must not keep the process alive for as long as the node is away.
        await sleep(RETRY_MS, undefined, { ref: false, signal }).catch(() => {});
      }
    } while (this.due.size && !signal.aborted);
    this.#sending = undefined;
  }

  async #send(ids: readonly string[]): Promise<void> {
    try {
      await this.#ack(ids, this.#givingUp.signal);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      // One unknown id fails the whole call, so halve the list until that id stands alone.
      if (ids.length > 1) {
        await this.#send(ids.slice(0, ids.length >> 1));
        await this.#send(ids.slice(ids.length >> 1));
      }
    }
    for (const id of ids) this.due.delete(id);
  }
}

function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof MeshnodeError && codes.includes(error.code);
}
