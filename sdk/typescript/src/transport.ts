/** Requests to the node. It uses node:http, since fetch cannot say whether a request was sent. */

import { randomBytes } from "node:crypto";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import { invalid, OutcomeUnknownError } from "./errors.js";
import { eventsOf, type ServerEvent } from "./events.js";
import { type Answer, isFromNode, refusal, unreachable } from "./http-errors.js";
import type { Settings } from "./settings.js";

const CONNECT_MS = 10_000;
/** How long the node may take, beyond any wait that the call asks for. */
const ANSWER_S = 30;
/** Below the 60 s after which proxies commonly drop an idle connection. */
const KEEP_IDLE_MS = 30_000;
const CALLS_AT_ONCE = 64;

export interface Call {
  method: "GET" | "POST" | "PUT" | "DELETE";
  route: string;
  /** Its names are in camel case, and are converted with `toWire`. */
  query?: object;
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal | undefined;
  /** How long the node is asked to wait. */
  waitSecs?: number | undefined;
  /** Present for a write. With no key it cannot be repeated, so it takes a new connection. */
  dedupeKeys?: readonly string[];
  /** Do not name the client's agent. */
  asOperator?: boolean;
}

interface Attempt {
  /** The connection was established, so the node may have the request. */
  sent: boolean;
  reused: boolean;
}

/** The time in milliseconds, then 96 random bits. */
export function mintDedupeKey(): string {
  return `${Date.now().toString(16).padStart(12, "0")}-${randomBytes(12).toString("hex")}`;
}

/** The options that are set, with their names converted to the HTTP API's snake case. */
export function toWire(options: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(options)
      .filter(([, value]) => value !== undefined && value !== null)
      .map(([name, value]) => {
        if (typeof value === "number" && !Number.isFinite(value)) {
          throw invalid(`The option ${name} is ${value}. Give a number.`);
        }
        return [name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`), value];
      }),
  );
}

export class Transport {
  readonly #settings: Settings;
  readonly #scheme: typeof http | typeof https;
  readonly #pool: http.Agent;
  #hasSucceeded = false;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#scheme = settings.tls ? https : http;
    const limits = { keepAlive: true, timeout: KEEP_IDLE_MS, maxSockets: CALLS_AT_ONCE };
    this.#pool = new this.#scheme.Agent(limits);
  }

  get quorum(): number | undefined {
    return this.#settings.quorum;
  }

  async call<T>(call: Call): Promise<T> {
    const { signal, dedupeKeys } = call;
    signal?.throwIfAborted();
    const body = encoded(call.body);
    if (dedupeKeys && !this.#hasSucceeded) {
      // Read first, so that a wrong URL or certificate never makes a write's outcome unknown.
      await this.call({ method: "GET", route: "/capabilities", signal });
    }
    const errorAfterSending = (cause: unknown) =>
      dedupeKeys ? new OutcomeUnknownError(cause, dedupeKeys) : cause;
    // A long poll must not make other calls queue.
    let pooled = dedupeKeys ? dedupeKeys.length > 0 : !call.waitSecs;
    let loss: unknown;
    let answer: Answer | undefined;
    while (!answer) {
      const attempt = { sent: false, reused: false };
      try {
        const timeoutMs = (ANSWER_S + (call.waitSecs ?? 0)) * 1000;
        answer = await answerOf(await this.#send(call, body, pooled, timeoutMs, attempt));
      } catch (fault) {
        const cause = this.#causeOf(fault, attempt, signal);
        if (!attempt.sent) throw loss ?? cause;
        loss = errorAfterSending(cause);
        // Only a reused connection that turns out to be dead is worth a second attempt.
        if (!attempt.reused || signal?.aborted || isTimeout(fault)) throw loss;
        pooled = false;
      }
    }
    if (answer.status < 300 && answer.json) {
      this.#hasSucceeded = true;
      return answer.json as T;
    }
    const error = refusal(this.#settings, answer);
    const notAttempted = isFromNode(answer) && ["unavailable", "storage"].includes(error.code);
    if ((answer.status >= 500 && !notAttempted) || error.code === "outcome_unknown") {
      throw errorAfterSending(error);
    }
    throw loss && (notAttempted || error.code === "denied") ? loss : error;
  }

  /** It ends only by throwing. Time spent in the consumer does not count towards `stallMs`. */
  async *stream(call: Call, stallMs: number): AsyncGenerator<ServerEvent, never> {
    const attempt = { sent: false, reused: false };
    let answer: Answer | undefined;
    try {
      const response = await this.#send(call, undefined, false, stallMs, attempt);
      if (response.statusCode === 200 && isEventStream(response)) {
        yield* eventsOf(chunksOf(response, stallMs));
        throw new Error("the stream has ended");
      }
      answer = await answerOf(response);
    } catch (fault) {
      throw this.#causeOf(fault, attempt, call.signal);
    }
    throw refusal(this.#settings, answer);
  }

  #causeOf(fault: unknown, attempt: Attempt, signal: AbortSignal | undefined): unknown {
    return signal?.aborted ? signal.reason : unreachable(this.#settings, fault, attempt.sent);
  }

  #send(
    call: Call,
    body: string | undefined,
    pooled: boolean,
    timeoutMs: number,
    attempt: Attempt,
  ) {
    const { url, key, agentId, tls } = this.#settings;
    const query = new URLSearchParams();
    for (const [name, value] of Object.entries(toWire(call.query ?? {}))) {
      query.set(name, String(value));
    }
    const target = new URL(`${url}/api/v1${call.route}`);
    target.search = query.toString();
    const headers = {
      Authorization: `Bearer ${key}`,
      ...(agentId && !call.asOperator && { "X-Agent-Id": agentId }),
      ...(body && { "Content-Type": "application/json" }),
      ...call.headers,
    };
    const options = { method: call.method, headers, signal: call.signal, secureContext: tls };
    return new Promise<http.IncomingMessage>((resolve, reject) => {
      const request = this.#scheme.request(target, { ...options, agent: pooled && this.#pool });
      request.on("response", resolve).on("error", reject);
      request.on("timeout", () => request.destroy(timeout()));
      request.on("socket", (socket) => {
        const connected = () => {
          attempt.sent = true;
          request.setTimeout(timeoutMs);
        };
        if (socket.destroyed) return; // for example, if there is no route to the host
        // A request that queued gets its connection without `reusedSocket` being set.
        attempt.reused = !socket.connecting;
        if (attempt.reused) return connected();
        socket.setTimeout(Math.min(CONNECT_MS, timeoutMs));
        socket.once("timeout", () => attempt.sent || request.destroy(timeout()));
        socket.once(tls ? "secureConnect" : "connect", connected);
      });
      request.end(body);
    });
  }
}

function encoded(body: unknown): string | undefined {
  try {
    return JSON.stringify(body);
  } catch (fault) {
    throw invalid(`The call's fields cannot be written as JSON: ${(fault as Error).message}`);
  }
}

async function answerOf(response: http.IncomingMessage): Promise<Answer> {
  return { status: response.statusCode ?? 0, json: parseObject(await text(response)) };
}

export function parseObject(json: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(json);
    return value && typeof value === "object" ? (value as Record<string, unknown>) : undefined;
  } catch {
    return undefined;
  }
}

function isEventStream(response: http.IncomingMessage): boolean {
  return response.headers["content-type"]?.startsWith("text/event-stream") ?? false;
}

async function* chunksOf(response: http.IncomingMessage, stallMs: number): AsyncGenerator<string> {
  const watch = () => setTimeout(() => response.destroy(timeout()), stallMs);
  response.socket.setTimeout(0);
  let timer = watch();
  try {
    for await (const chunk of response.setEncoding("utf8")) {
      clearTimeout(timer);
      yield chunk as string;
      timer = watch();
    }
  } finally {
    clearTimeout(timer);
  }
}

function timeout(): Error {
  return Object.assign(new Error("timed out"), { code: "ETIMEDOUT" });
}

function isTimeout(fault: unknown): boolean {
  return (fault as NodeJS.ErrnoException).code === "ETIMEDOUT";
}
