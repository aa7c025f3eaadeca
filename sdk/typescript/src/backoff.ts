import { setTimeout as sleep } from "node:timers/promises";

const FIRST_MS = 100;
const LONGEST_MS = 5000;

/** Pauses that double. Jitter keeps a node's clients from all reconnecting at once. */
export class Backoff {
  #failures = 0;

  get hasFailed(): boolean {
    return this.#failures > 0;
  }

  reset(): void {
    this.#failures = 0;
  }

  /** An abort ends the pause early, and is no error. */
  async pause(signal: AbortSignal | undefined, mostMs = LONGEST_MS): Promise<void> {
    const ms = Math.min(FIRST_MS * 2 ** this.#failures++, mostMs) * (0.5 + Math.random() / 2);
    await sleep(ms, undefined, { signal }).catch(() => {});
  }
}
