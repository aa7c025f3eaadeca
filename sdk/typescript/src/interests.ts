import { invalid } from "./errors.js";
import type { CallOptions, InterestOptions } from "./options.js";
import type { Interest } from "./results.js";
import { type Transport, toWire } from "./transport.js";

/** `Client.interests`. For each memory that matches one, the agent gets a message with its id. */
export class InterestClient {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Safe to repeat. */
  add(text: string, { signal, ...filters }: InterestOptions = {}): Promise<Interest> {
    const body = toWire({ ...filters, text });
    return this.#transport.call({ method: "POST", route: "/interests", body, signal });
  }

  async list({ signal }: CallOptions = {}): Promise<Interest[]> {
    const request = { method: "GET", route: "/interests", signal } as const;
    return (await this.#transport.call<{ interests: Interest[] }>(request)).interests;
  }

  async remove(id: string, { signal }: CallOptions = {}): Promise<Interest> {
    if (!/^\s*[0-9a-f]{1,64}\s*$/i.test(id)) {
      throw invalid("That is no interest's id. Take one from `interests.list`.");
    }
    return this.#transport.call({ method: "DELETE", route: `/interests/${id.trim()}`, signal });
  }
}
