/** The nodes that tests/e2e/sdk/test_typescript.py has started, and a proxy for them. */

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, type ListenOptions } from "meshnode";

const PATIENCE_MS = 30_000;

export interface Node {
  url: string;
  operatorKey: string;
  /** The command line, with this node's home. */
  command: [string, ...string[]];
}

interface Nodes {
  plain: Node;
  hubless: Node;
  /** With the files of its authority, and of the client certificate that it demands. */
  secure: Node & { ca: string; cert: string; key: string };
}

if (!process.env.TEST_NODES) throw new Error("Run: pytest tests/e2e/sdk/test_typescript.py");
export const nodes = JSON.parse(process.env.TEST_NODES) as Nodes;

export function cli({ command: [program, ...words] }: Node, ...more: string[]): string {
  return execFileSync(program, [...words, ...more], { encoding: "utf8", stdio: "pipe" }).trim();
}

/** Registered under an id that no other test has. Its client connects to `url`. */
export async function newAgent(node = nodes.plain, url = node.url) {
  const id = `agent-${randomUUID()}`;
  await new Client({ url: node.url, apiKey: node.operatorKey }).register(id);
  return Object.assign(new Client({ url, apiKey: node.operatorKey, agentId: id }), { id });
}

/** A listener that ends with the test, and keeps what it reports. */
export async function listen(test: TestContext, client: Client, options: ListenOptions) {
  const errors: unknown[] = [];
  const onError = (error: unknown) => errors.push(error);
  const listener = await client.listen({ pollSecs: 60, onError, ...options });
  test.after(() => listener.close());
  return Object.assign(listener, { errors });
}

export async function until(what: string, condition: () => unknown): Promise<void> {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`Waited in vain for ${what}.`);
    await sleep(5);
  }
}

export function latch(): { opened: Promise<void>; open: () => void } {
  let open = () => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

export async function serve(test: TestContext, handler: http.RequestListener) {
  const server = http.createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  test.after(() => server.close().closeAllConnections());
  return { server, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

/** Passes requests on to a node, and lets a test hold, lose and silence the answers. */
export async function newRelay(test: TestContext, node = nodes.plain) {
  const seen: string[] = [];
  const streams: http.IncomingMessage[] = [];
  const { server, url } = await serve(test, (request, response) => {
    if (relay.isDown) return void request.socket.destroy();
    const route = `${request.method} ${request.url?.replace("/api/v1", "").split("?")[0]}`;
    seen.push(route);
    const headers = { ...request.headers, host: new URL(node.url).host };
    const options = { method: request.method, headers, agent: false };
    const onward = http.request(node.url + request.url, options, async (answer) => {
      answer.on("error", () => response.destroy());
      if ((await relay.onAnswer(route)) === "lose") return void response.destroy();
      const { connection: _, ...kept } = answer.headers;
      answer.pipe(response.writeHead(answer.statusCode ?? 502, kept));
      if (route === "GET /inbox/stream") streams.push(answer);
    });
    response.on("close", () => onward.destroy());
    request.pipe(onward.on("error", () => response.destroy()));
  });
  const relay = {
    url,
    server,
    isDown: false,
    /** Runs when the node has answered, and before the client hears of it. */
    onAnswer: (_route: string): unknown => undefined,
    count: (route: string) => seen.filter((each) => each === route).length,
    silenceStreams: () => streams.splice(0).forEach((stream) => stream.unpipe()),
    goDown() {
      relay.isDown = true;
      server.closeAllConnections();
    },
  };
  return relay;
}
