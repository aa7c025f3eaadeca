import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { inspect } from "node:util";

import { Client, MeshnodeError, OutcomeUnknownError, UnavailableError } from "meshnode";

import { newAgent, newRelay, nodes, serve, until } from "./rig.js";

const TEXT = "'; DROP TABLE x; <b>\0\r\n記憶 🦊 &a=%20+";

async function payloads(client: Client): Promise<string[]> {
  return (await client.inbox({ peek: true })).messages.map((message) => message.payload);
}

async function unknownOutcome(write: Promise<unknown>): Promise<OutcomeUnknownError> {
  const error = await write.catch((fault: unknown) => fault);
  assert.ok(error instanceof OutcomeUnknownError, inspect(error));
  return error;
}

test("mail goes there and back with all its options", async () => {
  const [alice, bob] = [await newAgent(), await newAgent()];
  const receipt = await alice.notify(bob.id, TEXT, {
    title: "t",
    priority: "urgent",
    interruptPolicy: "queue",
    conversationId: "talk",
    correlationId: "job",
    contextRefs: ["a,b", "c"],
    requiresReply: true,
    ttlSecs: 3600,
  });
  const [message] = (await bob.inbox({ waitSecs: 30 })).messages;
  assert.ok(message?.expires_at);
  assert.deepEqual(message, {
    ...message,
    id: receipt.id,
    from: alice.id,
    payload: TEXT,
    title: "t",
    priority: "urgent",
    interrupt_policy: "queue",
    conversation_id: "talk",
    correlation_id: "job",
    context_refs: ["a,b", "c"],
    requires_reply: true,
    dedupe_key: receipt.dedupe_key,
  });

  const reply = await bob.notify(null, "done", { replyTo: message.id, quorum: 2, timeoutSecs: 1 });
  assert.deepEqual([reply.to, reply.quorum_met, reply.needed], [alice.id, false, 2]);
  assert.equal((await alice.inbox({ conversationId: "talk" })).count, 1);
  assert.equal((await alice.inbox({ conversationId: "other" })).count, 0);
  assert.equal(await alice.ack([reply], { status: "replied" }), 1);
  assert.deepEqual(await payloads(alice), []);
  assert.equal((await alice.inbox({ unreadOnly: false })).messages[0]?.ack_status, "replied");
  assert.ok((await bob.agents()).some((agent) => agent.agent_id === alice.id));
  await assert.rejects(alice.notify("nobody", "hi"), { name: "MeshnodeError", code: "not_found" });
});

test("a memory is stored, found, edited and deleted", async () => {
  const [alice, bob] = [await newAgent(), await newAgent()];
  const namespace = `team/${alice.id}`;
  const fields = { title: "Deploys", content: TEXT, tags: ["a", "b"], metadata: { camelCase: 1 } };
  const { id, version } = await alice.memory.store({ ...fields, namespace, ttlSecs: 3600 });
  const stored = await bob.memory.get(id);
  const metadata = { camelCase: 1, agent_id: alice.id };
  assert.deepEqual(stored, { ...stored, ...fields, metadata, version });
  assert.ok(stored.expires_at);

  const edited = await bob.memory.update(
    id,
    { content: "never on Fridays" },
    { ifVersion: version },
  );
  assert.deepEqual([edited.title, edited.updated_by, edited.quorum_met], ["Deploys", bob.id, true]);
  await assert.rejects(alice.memory.delete(id, { ifVersion: version }), { code: "stale" });
  assert.equal((await bob.memory.history(id)).count, 2);
  assert.equal(
    (await bob.memory.list({ namespace, tags: ["a", "b"], agentId: alice.id })).count,
    1,
  );
  assert.equal((await bob.memory.list({ namespace, tags: ["a", "c"] })).count, 0);
  const found = (agentId: string) => bob.memory.search("fridays", { namespace, agentId });
  await until("the index", async () => (await found(alice.id)).memories[0]?.id === id);
  assert.equal((await found(bob.id)).count, 0);
  const recalled = await bob.memory.recall("fridays & more", { namespace, budgetTokens: 500 });
  assert.equal(recalled.memories[0]?.id, id);
  assert.ok((await bob.memory.namespaces()).some((each) => each.namespace === namespace));

  assert.equal((await bob.memory.delete(id, { quorum: 2 })).needed, 2);
  await assert.rejects(alice.memory.get(id), { code: "not_found" });
  await assert.rejects(alice.memory.get("../agents"), { code: "invalid" });
});

test("a bad memory costs a bulk no other, and pages cover the rest", async () => {
  const { memory, id: namespace } = await newAgent();
  const good = ["1", "2", "3"].map((content) => ({ content, namespace }));
  const { created, errors } = await memory.storeMany([{ content: "", namespace: "_x" }, ...good]);
  assert.deepEqual([created, errors.map((each) => [each.index, each.code])], [3, [[0, "invalid"]]]);
  const first = await memory.list({ namespace, limit: 2 });
  const second = await memory.list({ namespace, after: first.next_cursor });
  const contents = [...first.memories, ...second.memories].map((each) => each.content);
  assert.deepEqual(contents.sort(), ["1", "2", "3"]);
});

test("settings come from the environment, as people paste them", async (t) => {
  const { id } = await newAgent();
  const { url, operatorKey } = nodes.plain;
  const settings = {
    MESHNODE_URL: ` ${url}/api/v1/ `,
    MESHNODE_API_KEY: `${operatorKey}\n`,
    MESHNODE_AGENT: id,
    MESHNODE_QUORUM: "3",
  };
  Object.assign(process.env, settings);
  t.after(() => Object.keys(settings).forEach((name) => delete process.env[name]));
  const receipt = await new Client().notify(id, "hi");
  assert.deepEqual([receipt.from, receipt.needed], [id, 3]);
});

test("a wrong setting names its remedy, and never the key", async () => {
  const { url } = nodes.plain;
  for (const [options, remedy] of [
    [{ apiKey: "SECRET" }, /is missing. Set MESHNODE_URL/],
    [{ url: "SECRET", apiKey: url }, /no http:/],
    [{ url: url.replace("//", "//me:SECRET@"), apiKey: "k" }, /user name/],
    [{ url }, /MESHNODE_API_KEY/],
    [{ url, apiKey: "SECRET\nx" }, /line break/],
    [{ url, apiKey: "SECRET" }, /key/],
    [{ url: url.replace("http", "https"), apiKey: "SECRET" }, /TLS|cannot be reached/],
  ] as const) {
    const call = async () => new Client(options).notify("nobody", "hi");
    await assert.rejects(call, (error) => {
      assert.ok(error instanceof MeshnodeError && !(error instanceof OutcomeUnknownError));
      assert.match(error.message, remedy);
      return !inspect(error).includes("SECRET");
    });
  }
});

test("a redirect is not followed", async (t) => {
  const { url } = await serve(t, (request, response) => {
    response.writeHead(307, { Location: nodes.plain.url + request.url }).end();
  });
  const client = new Client({ url, apiKey: nodes.plain.operatorKey });
  await assert.rejects(client.agents(), { code: "invalid", message: /redirect/ });
});

test("TLS takes an authority and a client certificate", async () => {
  const { url, operatorKey: apiKey, ...files } = nodes.secure;
  const [ca, cert, key] = [files.ca, files.cert, files.key].map((f) => readFileSync(f, "utf8"));
  assert.ok((await new Client({ url, apiKey, tls: { ca, cert, key } }).capabilities()).hub_id);
  await assert.rejects(new Client({ url, apiKey }).agents(), /MESHNODE_CA_FILE/);
  await assert.rejects(new Client({ url, apiKey, tls: { ca } }).notify("a", "b"), {
    code: "unavailable",
    message: /MESHNODE_CLIENT_CERT/,
  });
});

test("a write that could not be sent is merely unavailable", async (t) => {
  const relay = await newRelay(t);
  const alice = await newAgent(nodes.plain, relay.url);
  await alice.inbox({ waitSecs: 0.001 }); // on a connection that is not kept
  relay.server.close();
  await assert.rejects(alice.notify(alice.id, "hi"), UnavailableError);
});

test("a kept connection that dies costs no error and makes no copy", async (t) => {
  const relay = await newRelay(t);
  const alice = await newAgent(nodes.plain, relay.url);
  await alice.agents();
  relay.onAnswer = () => relay.count("POST /notify") === 1 && "lose";
  await alice.notify(alice.id, "once");
  assert.deepEqual([relay.count("POST /notify"), await payloads(alice)], [2, ["once"]]);
});

test("an unknown outcome gives the keys for a safe retry", async (t) => {
  const relay = await newRelay(t);
  const alice = await newAgent(nodes.plain, relay.url);
  const { id } = await alice.memory.store({ content: "old" });
  const many = ["1", "2"].map((content) => ({ content, namespace: alice.id }));
  relay.onAnswer = () => "lose";
  const { dedupeKey } = await unknownOutcome(alice.notify(alice.id, "once"));
  const { dedupeKeys } = await unknownOutcome(alice.memory.storeMany(many));
  await unknownOutcome(alice.memory.update(id, { content: "new" }));
  await assert.rejects(alice.inbox(), UnavailableError);

  relay.onAnswer = () => {};
  assert.ok((await alice.notify(alice.id, "once", { dedupeKey })).duplicate);
  await alice.memory.storeMany(many.map((each, n) => ({ ...each, dedupeKey: dedupeKeys[n] })));
  assert.deepEqual(await payloads(alice), ["once"]);
  assert.equal((await alice.memory.list({ namespace: alice.id })).count, 2);
  assert.equal((await alice.memory.history(id)).count, 2);
});

test("an abort ends a wait, and leaves a sent write unknown", async (t) => {
  const relay = await newRelay(t);
  const alice = await newAgent(nodes.plain, relay.url);
  const [waiting, sending] = [new AbortController(), new AbortController()];
  const wait = alice.inbox({ waitSecs: 60, signal: waiting.signal });
  await until("the wait", () => relay.count("GET /inbox"));
  waiting.abort();
  await assert.rejects(wait, { name: "AbortError" });
  await assert.rejects(alice.notify(alice.id, "never", waiting), { name: "AbortError" });

  relay.onAnswer = (route) => route === "POST /notify" && (sending.abort(), "lose");
  const { dedupeKey } = await unknownOutcome(alice.notify(alice.id, "sent", sending));
  const { messages } = await alice.inbox();
  assert.deepEqual(
    messages.map((message) => message.dedupe_key),
    [dedupeKey],
  );
});

test("a wait rides out an outage", async (t) => {
  const relay = await newRelay(t);
  const [alice, bob] = [await newAgent(), await newAgent(nodes.plain, relay.url)];
  const waiting = bob.inbox({ waitSecs: 60 });
  await until("the wait", () => relay.count("GET /inbox"));
  relay.goDown();
  await assert.rejects(bob.agents(), UnavailableError);
  relay.isDown = false;
  await until("the next wait", () => relay.count("GET /inbox") === 2);
  await alice.notify(bob.id, "late");
  assert.equal((await waiting).messages[0]?.payload, "late");
});

test("more calls at once than connections all arrive", async () => {
  const alice = await newAgent();
  await Promise.all(Array.from({ length: 150 }, (_, n) => alice.notify(alice.id, `${n}`)));
  assert.equal((await alice.inbox()).unread_count, 150);
});

test("an interest brings a pointer, and can be removed", async () => {
  const [alice, bob] = [await newAgent(), await newAgent()];
  const interest = await bob.interests.add("zeppelin moorings", { tags: ["air"] });
  assert.deepEqual(await bob.interests.list(), [interest]);
  const { id } = await alice.memory.store({ content: "New zeppelin moorings", tags: ["air"] });
  const [pointer] = (await bob.inbox({ waitSecs: 30 })).messages;
  assert.deepEqual(pointer?.context_refs, [`memory:${id}`]);
  await bob.interests.remove(interest.id);
  assert.deepEqual(await bob.interests.list(), []);
});
