// Entries that this node stores but does not admit, grouped by the reason.

import { el, patch } from "./dom.js";
import { get } from "./node.js";
import { card, code, empty, muted, problem, table, traceLink } from "./widgets.js";
import { entries, number, spaced } from "./words.js";

// Senders and namespaces have no spaces, so a peer cannot pass off its own words as the command.
const REMEDY =
  /^((?:sender|namespace) \S+ is [^:]+) To allow it, run on the node that holds it: (.+)$/;

export function heldView() {
  const node = el("div", { class: "stack" });
  let isLoading = false;
  return {
    node,
    async update(state) {
      if (isLoading || state.stale) return;
      isLoading = true;
      const content = await get("held")
        .then(groups, problem)
        .finally(() => (isLoading = false));
      patch(node, content);
    },
  };
}

function groups({ held, count }) {
  if (!count) {
    const meaning = "An entry is held when its origin may not write it, until you allow that.";
    return card("Held entries", empty("Nothing is held", meaning));
  }
  const reasons = [...new Set(held.map((entry) => entry.reason))];
  return [
    reasons.map((reason) =>
      group(
        reason,
        held.filter((entry) => entry.reason === reason),
      ),
    ),
    count > held.length && muted(`These are the first ${number(held.length)} of ${number(count)}.`),
  ];
}

function group(reason, held) {
  const [, cause = reason, command] = REMEDY.exec(reason) ?? [];
  const rows = held.map((entry) => [
    entry.kind === "message" ? traceLink(entry.id, code(entry.id)) : code(entry.id),
    spaced(entry.kind),
    entry.origin,
    entry.sender || null,
    entry.namespace || null,
  ]);
  return card(
    `${entries(held.length)} held`,
    el("p", {}, "Because ", cause),
    command && el("p", { class: "remedy" }, "To allow it, run on this node: ", code(command)),
    table(["Id", "Kind", "Origin", "Sender", "Namespace"], rows),
  );
}
