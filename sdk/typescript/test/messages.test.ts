import assert from "node:assert/strict";
import { test } from "node:test";

import { type Client, type Message, MeshnodeError, UnavailableError } from "meshnode";

import { newAgent, newRelay, nodes, until } from "./rig.js";

/** An agent whose inbox holds the payloads "0", "1" and so on. */
async function withMail(count: number, url?: string) {
  const bob = await newAgent(nodes.plain, url);
  for (let number = 0; number < count; number++) await bob.notify(bob.id, String(number));
  return bob;
}

async function unread(client: Client): Promise<string> {
  return (await client.inbox({ peek: true })).messages.map((each) => each.payload).join();
}

/** Takes this many messages, and returns the last. */
async function take(mail: AsyncIterator<Message>, count = 1): Promise<Message> {
  while (--count) await mail.next();
  return (await mail.next()).value as Message;
}

/** Runs `before` on the ids of each ack, which it may replace. */
function interceptAcks(client: Client, before: (ids: string[]) => string[]): void {
  const ack = client.ack.bind(client);
  client.ack = async (ids, options) => ack(before(ids as string[]), options);
}

test("without autoAck, nothing is acked", async () => {
  const bob = await withMail(2);
  for await (const { payload } of bob.messages()) {
    if (payload === "1") await bob.notify(bob.id, "live");
    if (payload === "live") break;
  }
  assert.equal(await unread(bob), "0,1,live");
});

test("acks are stored while a handler or the loop waits", async () => {
  const bob = await withMail(3);
  const mail = bob.messages({ autoAck: true });
  await take(mail, 2);
  await until("the first ack", async () => (await unread(bob)) === "1,2");
  const waiting = take(mail, 2);
  await until("all acks", async () => (await unread(bob)) === "");
  await bob.notify(bob.id, "live");
  assert.equal((await waiting).payload, "live");
  await mail.return();
});

test("a break, an exception and an abort store all acks but the last", async () => {
  const bob = await withMail(5);
  for await (const { payload } of bob.messages({ autoAck: true })) if (payload === "1") break;
  assert.equal(await unread(bob), "1,2,3,4");

  await assert.rejects(async () => {
    for await (const { payload } of bob.messages({ autoAck: true })) assert.equal(payload, "1");
  });
  assert.equal(await unread(bob), "2,3,4");

  const stop = new AbortController();
  await assert.rejects(async () => {
    for await (const { payload } of bob.messages({ autoAck: true, signal: stop.signal })) {
      if (payload === "3") stop.abort("stop");
    }
  }, /stop/);
  assert.equal(await unread(bob), "3,4");
});

test("an outage loses no ack and repeats no mail", async (t) => {
  const relay = await newRelay(t);
  const bob = await withMail(3, relay.url);
  const mail = bob.messages({ autoAck: true });
  let attempts = 0;
  interceptAcks(bob, (ids) => (attempts++, ids));
  await take(mail);
  relay.goDown();
  const waiting = take(mail, 3);
  await until("a retry", () => attempts > 1);
  relay.isDown = false;
  await until("all acks", async () => (await unread(bob)) === "");
  await bob.notify(bob.id, "live");
  assert.equal((await waiting).payload, "live");
  await mail.return();
});

test("an unknown id does not block the others", async () => {
  const bob = await withMail(6);
  const lost = (await bob.inbox()).messages[2]?.id;
  interceptAcks(bob, (ids) => ids.map((id) => (id === lost ? "0".repeat(40) : id)));
  for await (const { payload } of bob.messages({ autoAck: true })) if (payload === "5") break;
  assert.equal(await unread(bob), "2,5");
});

test("a refused ack is thrown from a loop that waits for mail", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const bob = await withMail(1);
  interceptAcks(bob, () => {
    throw new MeshnodeError("denied", "The key was revoked.");
  });
  await assert.rejects(take(bob.messages({ autoAck: true }), 2), { code: "denied" });
  assert.match(warn.mock.calls[0]?.arguments[0], /may come again. The key was revoked/);
});

test("the loop takes no mail while too many acks are due", async () => {
  const bob = await withMail(1);
  const page = await bob.inbox();
  let [taken, attempts, isDown] = [0, 0, true];
  bob.inbox = async () => {
    const ids = Array.from({ length: 256 }, (_, index) => String(taken + index));
    return { ...page, messages: ids.map((id) => ({ ...(page.messages[0] as Message), id })) };
  };
  bob.ack = async () => {
    attempts++;
    if (isDown) throw new UnavailableError("The node is away.");
    return 0;
  };
  const loop = (async () => {
    for await (const _ of bob.messages({ autoAck: true })) if (++taken > 5000) break;
  })();
  await until("a retry", () => attempts > 1);
  assert.equal(taken, 2048);
  isDown = false;
  await loop;
});

test("deferred and replied mail keeps its status", async () => {
  const bob = await withMail(4);
  for await (const message of bob.messages({ autoAck: true })) {
    if (message.payload === "0") await bob.ack(message, { status: "deferred" });
    if (message.payload === "1") await bob.notify(null, "yes", { replyTo: message.id });
    if (message.payload === "3") break;
  }
  const { messages } = await bob.inbox({ unreadOnly: false, limit: 4 });
  const statuses = messages.map((each) => each.ack_status);
  assert.deepEqual(statuses, ["deferred", "replied", "read", null]);
});

test("a conflict is acked only after its last message", async () => {
  const bob = await withMail(2);
  const page = await bob.inbox();
  const [first, other] = page.messages as [Message, Message];
  const twin = { ...first, conflict: true };
  for (const [count, left] of [
    [2, "0,1"],
    [3, "1"],
  ] as const) {
    bob.inbox = async () => ({ ...page, messages: [twin, twin, other] });
    const mail = bob.messages({ autoAck: true });
    await take(mail, count);
    await mail.return();
    Reflect.deleteProperty(bob, "inbox");
    assert.equal(await unread(bob), left);
  }
});
