/** Reads the inbox for a listener. Only one read runs at a time, however many wakes come. */

import { Backoff } from "./backoff.js";
import { UnavailableError } from "./errors.js";
import type { InboxOptions } from "./options.js";
import type { Inbox, Message } from "./results.js";

/** The part of `Client` that a listener uses. */
export interface Mailbox {
  inbox(options: InboxOptions): Promise<Inbox>;
  ack(message: Message): Promise<number>;
}

export interface MailHandler {
  readonly signal: AbortSignal;
  /** Whether the message was handled, and so should be acked. */
  handle(message: Message): Promise<boolean>;
  /** Reports a failed read or ack, and may abort `signal`. */
  failed(error: unknown, isRepeat: boolean): void;
}

export class MailReader {
  readonly #mailbox: Mailbox;
  readonly #handler: MailHandler;
  readonly #pageSize: number;
  /** It is past every message that was tried, so a new wake does not retry those that failed. */
  #cursor: string | undefined;
  #wanted: "nothing" | "new" | "all" = "nothing";
  #reading: Promise<void> | undefined;

  constructor(mailbox: Mailbox, handler: MailHandler, pageSize: number) {
    this.#mailbox = mailbox;
    this.#handler = handler;
    this.#pageSize = pageSize;
  }

  /** Requests that come during a read are merged into one more read. */
  request(mail: "new" | "all"): void {
    if (this.#wanted !== "all") this.#wanted = mail;
    if (!this.#handler.signal.aborted) this.#reading ??= this.#readWhileWanted();
  }

  async idle(): Promise<void> {
    await this.#reading;
  }

  async #readWhileWanted(): Promise<void> {
    const { signal } = this.#handler;
    const backoff = new Backoff();
    while (this.#wanted !== "nothing" && !signal.aborted) {
      if (this.#wanted === "all") this.#cursor = undefined;
      this.#wanted = "nothing";
      try {
        await this.#read();
        backoff.reset();
      } catch (error) {
        if (signal.aborted) break;
        this.#handler.failed(error, backoff.hasFailed);
        if (error instanceof UnavailableError) this.request("new");
        await backoff.pause(signal);
      }
    }
    this.#reading = undefined;
  }

  async #read(): Promise<void> {
    const { signal } = this.#handler;
    for (let more = true; more;) {
      const page = await this.#mailbox.inbox({
        limit: this.#pageSize,
        after: this.#cursor,
        signal,
      });
      for (const message of page.messages) {
        if (signal.aborted) return;
        // The ack ignores the signal, or closing would make a handled message come again.
        if (await this.#handler.handle(message)) await this.#mailbox.ack(message);
      }
      this.#cursor = page.next_cursor;
      more = page.has_more;
    }
  }
}
