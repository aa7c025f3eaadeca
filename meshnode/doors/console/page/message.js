// One open message, with its conversation and a form for the reply.

import { composer } from "./composer.js";
import { el, fill, patch } from "./dom.js";
import { get, latest, post } from "./node.js";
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
  const letters = el("div", { class: "stack letters" });
  const actions = el("div", { class: "bar actions" });
  const [trouble, conversation] = [el("div"), el("div")];
  const [loading, loadingThread] = [latest(), latest()];
  let counts, status;
  let drawn = 0;
  let reported = 0;

  function draw(fresh) {
    const warning = "These messages have one id. One ack covers them all.";
    patch(letters, fresh.length > 1 && notice("warn", warning), fresh.map(letter));
    drawn = fresh.length;
    if (status !== fresh[0].ack_status) drawActions(fresh[0]);
    reportShown();
  }

  function drawActions(current) {
    const hadFocus = actions.contains(document.activeElement);
    const acks = [ack("Mark as read", "read"), !current.ack_status && ack("Defer", "deferred")];
    fill(actions, marks(current), !current.read && acks, traceLink(message.id, "Trace"));
    status = current.ack_status;
    if (hadFocus) actions.querySelector("button, a").focus();
  }

  /** Marks only a visible message, since its sender takes "shown" to mean that someone saw it. */
  function reportShown() {
    if (reported >= drawn || !letters.isConnected || document.hidden) return;
    reported = drawn;
    post("shown", { id: message.id }).catch((failure) => {
      if (failure.code !== "not_found") reported = 0;
    });
  }

  function ack(label, wanted) {
    const onFailure = (failure) => fill(trouble, problem(failure));
    return button(label, () =>
      post("ack", { ids: [message.id], status: wanted }).then(changed, onFailure),
    );
  }

  function changed() {
    fill(trouble);
    onChange();
    refresh();
  }

  function refresh() {
    const onFailure = (failure) => {
      if (failure.code === "not_found") fill(trouble, problem(failure));
      else counts = ""; // so that the next poll tries again
    };
    loading(get("message", { id: message.id }), (page) => draw(page.messages), onFailure);
    loadConversation();
  }

  function loadConversation() {
    loadingThread(
      get("conversation", { id: message.conversation_id }),
      (page) => patch(conversation, thread(page, message)),
      (failure) => patch(conversation, problem(failure)),
    );
  }

  draw(copies);
  loadConversation();
  return {
    node: [
      letters,
      actions,
      trouble,
      conversation,
      el("h3", {}, `Reply to ${message.from}`),
      composer(message.to, { replyTo: message }, changed),
    ],
    update({ inbox, stale }) {
      if (stale) return;
      reportShown();
      const before = counts;
      counts = JSON.stringify(inbox);
      if (before !== undefined && before !== counts) refresh();
    },
  };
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
