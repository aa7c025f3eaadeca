// One open message, with its conversation and a form for the reply.

import { composer } from "./composer.js";
import { el, fill } from "./dom.js";
import { get, post } from "./node.js";
import { badge, button, facts, muted, notice, problem, traceLink } from "./widgets.js";
import { moment } from "./words.js";

export function marks({ priority, read, ack_status: status }) {
  return el(
    "span",
    { class: "tags" },
    priority !== "normal" && badge(priority, priority === "urgent" ? "bad" : "warn"),
    badge(status ?? "unread", read ? "" : "info"),
  );
}

/** There are several `copies` only if their sender used one dedupe key for different texts. */
export function messagePane(copies, onChange) {
  const [message] = copies;
  const actions = el("div", { class: "bar actions" });
  const conversation = el("div");
  let current = message;

  function ack(label, status) {
    return button(label, () => changed(post("ack", { ids: [message.id], status })));
  }

  function drawActions(failure) {
    const acks = [ack("Mark as read", "read"), !current.ack_status && ack("Defer", "deferred")];
    const trace = traceLink(message.id, "Trace");
    fill(actions, marks(current), !current.read && acks, trace, failure && problem(failure));
  }

  async function changed(change) {
    const hadFocus = actions.contains(document.activeElement);
    try {
      await change;
      [current] = (await post("open", { id: message.id })).messages;
      drawActions();
    } catch (failure) {
      drawActions(failure);
    }
    if (hadFocus) actions.querySelector("button, a").focus();
    onChange();
    loadConversation();
  }

  async function loadConversation() {
    const asked = get("conversation", { id: message.conversation_id });
    fill(conversation, await asked.then((page) => thread(page, message), problem));
  }

  drawActions();
  loadConversation();
  return [
    copies.length > 1 && notice("warn", "These messages have one id. One ack covers them all."),
    copies.map(letter),
    actions,
    conversation,
    el("h3", {}, `Reply to ${message.from}`),
    composer(message.to, { replyTo: message }, changed),
  ];
}

function letter(message) {
  return [
    el("h2", {}, message.title || "No title"),
    facts({
      From: [el("strong", {}, message.from), ` on ${message.origin}`],
      Sent: moment(message.created_at),
      Expires: message.expires_at && moment(message.expires_at),
      Reply: message.requires_reply && "asked for",
      References:
        message.context_refs.length > 0 && message.context_refs.map((r) => el("div", {}, r)),
    }),
    el("pre", {}, message.payload),
  ];
}

function thread({ messages, has_more: hasMore }, open) {
  if (messages.length < 2) return null;
  const items = messages.map((each) => {
    const read = each.to === open.to && el("a", { href: `#/inbox/${each.id}` }, "Open");
    const links = each.id === open.id ? muted("above") : [read, traceLink(each.id, "Trace")];
    const heading = [el("strong", {}, each.from), muted(moment(each.created_at)), links];
    return el("li", {}, el("span", { class: "tags" }, heading), el("p", {}, each.preview));
  });
  return [
    el("h3", {}, "Conversation"),
    el("ol", { class: "thread" }, items),
    hasMore && muted(`These are its first ${messages.length} messages.`),
  ];
}
