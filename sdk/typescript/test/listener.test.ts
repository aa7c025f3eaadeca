import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, type MemoryWake, type Message, UnavailableError, type Wake } from "meshnode";

import { cli, latch, listen, newAgent, newRelay, nodes, until } from "./rig.js";

function allAcked(client: Client): Promise<void> {
  return until("the acks", async () => !(await client.inbox({ peek: true })).unread_count);
}

function collector() {
  const payloads: string[] = [];
  const wakes: Wake[] = [];
  const handlers = {
    onMessage: (message: Message) => payloads.push(message.payload),
    onWake: (wake: Wake) => wakes.push(wake),
  };
  const woken = () => wakes.flatMap((wake) => wake.inbox_row_id ?? []);
  return { payloads, wakes, woken, handlers };
}

test("waiting mail comes in order across pages, and then live mail", async (t) => {
  const bob = await newAgent();
  const sent = ["1", "2", "3", "4", "5"];
  for (const text of sent) await bob.notify(bob.id, text);
  const { payloads, handlers } = collector();
  const { errors } = await listen(t, bob, { ...handlers, pageSize: 2 });
  await allAcked(bob);
  await bob.notify(bob.id, "live");
  await allAcked(bob);
  assert.deepEqual([payloads, errors], [[...sent, "live"], []]);
});

test("a burst of wakes during a read gives exactly one more", async (t) => {
  const relay = await newRelay(t);
  const [alice, bob] = [await newAgent(), await newAgent(nodes.plain, relay.url)];
  const [answered, released] = [latch(), latch()];
  relay.onAnswer = (route) => route === "GET /inbox" && (answered.open(), released.opened);
  const { payloads, woken, handlers } = collector();
  const listener = await listen(t, bob, handlers);
  await answered.opened;
  await Promise.all(Array.from({ length: 20 }, (_, n) => alice.notify(bob.id, `${n}`)));
  await until("the wakes", () => woken().length === 20);
  await bob.agents(); // behind any read that those wakes began
  const during = relay.count("GET /inbox");
  released.open();
  assert.equal(during, 1);

  await until("the mail", () => payloads.length >= 20 && relay.count("POST /inbox/ack") >= 20);
  await alice.notify(bob.id, "last");
  await until("the last", () => payloads.includes("last"));
  await listener.close();
  assert.deepEqual([relay.count("GET /inbox"), payloads.length], [3, 21]);
});

test("it reconnects, and resumes with the wakes that it missed", async (t) => {
  const relay = await newRelay(t);
  const [alice, bob] = [await newAgent(), await newAgent(nodes.plain, relay.url)];
  const { payloads, woken, handlers } = collector();
  const onMessage = async (message: Message) => {
    // A read can get through before the stream is back, and acked mail is not replayed.
    await until("the wakes", () => woken().length === 2);
    handlers.onMessage(message);
  };
  const { errors } = await listen(t, bob, { ...handlers, onMessage });
  relay.goDown();
  await until("the report", () => errors.length);
  const missed = [await alice.notify(bob.id, "1"), await alice.notify(bob.id, "2")];
  relay.isDown = false;
  await until("the replay", () => woken().length === 2 && payloads.length === 2);
  assert.deepEqual(woken(), [missed[0]?.id, missed[1]?.id]);
  assert.ok(errors.every((error) => error instanceof UnavailableError));
});

test("a silent stream is replaced", async (t) => {
  const relay = await newRelay(t);
  const [alice, bob] = [await newAgent(), await newAgent(nodes.plain, relay.url)];
  const { woken, handlers } = collector();
  await listen(t, bob, { onWake: handlers.onWake, stallSecs: 0.5 });
  relay.silenceStreams();
  const { id } = await alice.notify(bob.id, "hi");
  await until("the wake", () => woken().includes(id));
});

test("a message whose handler fails stays unread, blocks no other, and comes again", async (t) => {
  const bob = await newAgent();
  const handled: string[] = [];
  let isBroken = true;
  const onMessage = async ({ payload }: Message) => {
    if (payload === "hard" && isBroken) throw new Error("broken");
    handled.push(payload);
  };
  const { errors } = await listen(t, bob, { onMessage, pollSecs: 0.1 });
  const { id } = await bob.notify(bob.id, "hard");
  await bob.notify(bob.id, "easy");
  await until("two failures", () => errors.length >= 2 && handled.length);
  assert.equal((await bob.inbox({ id })).messages[0]?.read, false);
  isBroken = false;
  await allAcked(bob);
  assert.deepEqual(handled, ["easy", "hard"]);
});

test("changes to followed memories wake, and cause no read", async (t) => {
  const relay = await newRelay(t);
  const [alice, bob] = [await newAgent(), await newAgent(nodes.plain, relay.url)];
  const heard: MemoryWake[] = [];
  const onMemory = (wake: MemoryWake) => heard.push(wake);
  await listen(t, bob, { onMessage() {}, onMemory, namespaces: ["other", `${bob.id}/**`] });
  await alice.memory.store({ content: "unheard", namespace: "elsewhere" });
  const { id } = await alice.memory.store({ content: "heard", namespace: `${bob.id}/notes` });
  await alice.memory.delete(id);
  await until("the wakes", () => heard.length === 2 && relay.count("GET /inbox"));
  const changes = heard.map((wake) => `${wake.memory_id} ${wake.change}`);
  assert.deepEqual([changes, relay.count("GET /inbox")], [[`${id} stored`, `${id} deleted`], 1]);
});

test("with the hub off mail comes by poll, and namespaces are refused", async (t) => {
  const bob = await newAgent(nodes.hubless);
  const { payloads, handlers } = collector();
  await listen(t, bob, { ...handlers, pollSecs: 0.1 });
  for (const text of ["1", "2"]) {
    await bob.notify(bob.id, text);
    await until("the poll", () => payloads.includes(text));
  }
  await assert.rejects(bob.listen({ ...handlers, namespaces: ["**"] }), /hub/);
});

test("a close lets the running handler finish, acks it, and hands over no more", async (t) => {
  const bob = await newAgent();
  for (const text of ["1", "2"]) await bob.notify(bob.id, text);
  const [begun, finished] = [latch(), latch()];
  const listener = await listen(t, bob, { onMessage: () => (begun.open(), finished.opened) });
  await begun.opened;
  const closing = listener.close();
  finished.open();
  await closing;
  const { messages } = await bob.inbox();
  assert.deepEqual([messages.length, messages[0]?.payload], [1, "2"]);
});

test("a handler or a signal can close it", async (t) => {
  const bob = await newAgent();
  const stop = new AbortController();
  const signalled = await listen(t, bob, { onWake() {}, signal: stop.signal });
  const once = await listen(t, bob, { onMessage: (): Promise<void> => once.close() });
  await bob.notify(bob.id, "stop");
  stop.abort();
  await Promise.all([once.closed, signalled.closed]);
  assert.equal((await bob.inbox()).unread_count, 0);
  await assert.rejects(bob.listen({ onWake() {}, signal: stop.signal }), { name: "AbortError" });
});

test("a node that is down at the start is an error", async (t) => {
  const relay = await newRelay(t);
  const bob = await newAgent(nodes.plain, relay.url);
  relay.goDown();
  await assert.rejects(bob.listen({ onMessage() {} }), UnavailableError);
});

test("it stops when its key is revoked", async (t) => {
  const { id } = await newAgent();
  const made = JSON.parse(cli(nodes.plain, "agents", "token", "--agent-id", id, "--json"));
  const bob = new Client({ url: nodes.plain.url, apiKey: made.token });
  const listener = await listen(t, bob, { onMessage() {} });
  cli(nodes.plain, "agents", "token", "--revoke", made.id);
  await assert.rejects(listener.closed, { code: "denied" });
});
