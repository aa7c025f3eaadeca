// Where one message is, and what to do if it is stuck.

import { stateBadge } from "./agents.js";
import { el, fill } from "./dom.js";
import { get, latest } from "./node.js";
import { badge, card, code, empty, facts, field, form, notice, problem, table } from "./widgets.js";
import { moment, spaced } from "./words.js";

const STATE_TONES = {
  acked: "good",
  held: "warn",
  expired: "bad",
  in_transit: "warn",
  unknown: "warn",
};
const CUSTODY_TONES = { stored: "good", held: "warn", unreachable: "bad" };

export function traceView() {
  const id = el("input", { name: "id", required: true, autocomplete: "off", spellcheck: "false" });
  const result = el("div", { class: "stack", "aria-live": "polite" });
  const loading = latest();

  function load() {
    if (!id.value) {
      const advice = "Paste an id from a receipt, or follow a link from an agent or a message.";
      return loading(Promise.resolve(), () => fill(result, empty("No message chosen", advice)));
    }
    fill(result, empty("Asking the nodes…"));
    return loading(
      get("trace", { id: id.value }),
      (trace) => fill(result, described(trace)),
      (failure) => fill(result, problem(failure)),
    );
  }

  function submit() {
    history.pushState(null, "", `#/trace/${encodeURIComponent(id.value.trim())}`);
    load();
  }

  const go = el("button", { class: "primary" }, "Trace");
  return {
    node: card(
      "Trace a message",
      form({ class: "bar" }, submit, field("Message id", id), go),
      result,
    ),
    show(argument) {
      id.value = argument;
      load();
    },
  };
}

function described(trace) {
  const status = trace.ack_status ? ` (${trace.ack_status})` : "";
  const rows = trace.nodes.map((node) => [
    el("strong", {}, node.name),
    badge(spaced(node.custody), CUSTODY_TONES[node.custody]),
    node.recipient_host ? "yes" : null,
    node.recipient_state && stateBadge(node.recipient_state),
    node.shown ? "yes" : null,
  ]);
  return [
    steps(trace),
    trace.advice.map((advice) => notice("info", advice)),
    facts({
      State: badge(spaced(trace.state) + status, STATE_TONES[trace.state] ?? "info"),
      From: `${trace.from} on ${trace.origin}`,
      To: trace.to,
      Sent: moment(trace.created_at),
      Expires: trace.expires_at && moment(trace.expires_at),
      "Wake id": code(trace.wake_id),
      "As of": `${new Date().toLocaleTimeString()}. Trace it again for news.`,
    }),
    table(["Node", "Copy", "Recipient's host", "Its state then", "Shown there"], rows),
  ];
}

function steps({ delivered, shown, acked }) {
  const all = Object.entries({ Sent: true, Delivered: delivered, Shown: shown, Acked: acked });
  const items = all.map(([name, isDone]) =>
    el("li", { class: Boolean(isDone) && "done" }, stepLabel(name, isDone)),
  );
  return el("ol", { class: "steps" }, items);
}

// A step is null if the recipient's host cannot be asked about it.
function stepLabel(name, isDone) {
  if (isDone === null) return `${name}: unknown`;
  return isDone ? name : `Not ${name.toLowerCase()}`;
}
