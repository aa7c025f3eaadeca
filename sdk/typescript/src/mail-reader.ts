/** A listener's reads of the inbox: one at a time, however many wakes come. */

import type { Client } from "./client.js";
import { UnavailableError } from "./errors.js";
import type { Message } from "./results.js";
import { Backoff } from "./waiting.js";

export interface Owner {
  readonly signal: AbortSignal;
  /** Whether the message was handled, and so should be acked. */
  handle(message: Message): Promise<boolean>;
  /** Reports a failed read or ack, and may abort `signal`. */
  failed(error: unknown, isRepeat: boolean): void;
}

export class MailReader {
  readonly #client: Client;
  readonly #owner: Owner;
  readonly #pageSize: number;
  /** Past all that was handed over, so that a new wake does not retry every failed message. */
  #cursor: string | undefined;
  #wanted: "nothing" | "new" | "all" = "nothing";
  #reading: Promise<void> | undefined;

  constructor(client: Client, owner: Owner, pageSize: number) {
    this.#client = client;
    this.#owner = owner;
    this.#pageSize = pageSize;
  }

  /** Any number of requests during a read make one more read. */
  request(mail: "new" | "all"): void {
    if (this.#wanted !== "all") this.#wanted = mail;
    if (!this.#owner.signal.aborted) this.#reading ??= this.#readWhileWanted();
  }

  async idle(): Promise<void> {
    await this.#reading;
  }

  async #readWhileWanted(): Promise<void> {
    const { signal } = this.#owner;
    const backoff = new Backoff();
    while (this.#wanted !== "nothing" && !signal.aborted) {
      if (this.#wanted === "all") this.#cursor = undefined;
      this.#wanted = "nothing";
      try {
        await this.#read();
        backoff.reset();
      } catch (error) {
        if (signal.aborted) break;
        this.#owner.failed(error, !backoff.isFresh);
        if (error instanceof UnavailableError) this.request("new");
        await backoff.pause(signal);
      }
    }
    this.#reading = undefined;
  }

  async #read(): Promise<void> {
    const { signal } = this.#owner;
    for (let more = true; more;) {
      const page = await this.#client.inbox({ limit: this.#pageSize, after: this.#cursor, signal });
      for (const message of page.messages) {
        if (signal.aborted) return;
        // The ack has no signal: work that is done must not come again because of a close.
        if (await this.#owner.handle(message)) await this.#client.ack(message);
      }
      this.#cursor = page.next_cursor;
      more = page.has_more;
    }
  }
}
