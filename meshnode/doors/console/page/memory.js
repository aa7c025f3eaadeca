// Searches the shared memory. A result shows its whole content when it is opened.

import { el, fill } from "./dom.js";
import { get, latest } from "./node.js";
import * as ui from "./widgets.js";
import { counted, moment } from "./words.js";

const MODES = { keyword: "by words", hybrid: "by words and meaning" };

export function memoryView() {
  const words = el("input", { type: "search", name: "q" });
  const namespace = el("input", { name: "namespace", placeholder: "all, or team/**" });
  const summary = el("div", { role: "status" });
  const results = el("div", { class: "results" });
  const more = el("p", { class: "foot" });
  const loading = latest();

  function load(query) {
    fill(more);
    fill(summary, ui.muted("Searching…"));
    if (!query.after) fill(results);
    const onPage = (page) => {
      results.append(...page.memories.map(result));
      fill(summary, summed(page, results.childElementCount, query));
      fill(
        more,
        page.has_more && ui.button("More", () => load({ ...query, after: page.next_cursor })),
      );
    };
    loading(get("memories", query), onPage, (failure) => fill(summary, ui.problem(failure)));
  }

  const search = () => load({ q: words.value.trim(), namespace: namespace.value.trim() });
  const fields = [ui.field("Words", words), ui.field("Namespace", namespace)];
  const bar = ui.form(
    { class: "bar" },
    search,
    fields,
    el("button", { class: "primary" }, "Search"),
  );
  return { node: ui.card("Shared memory", bar, summary, results, more), show: search };
}

function summed(page, count, { q, namespace }) {
  const warning = page.warning && ui.notice("warn", page.warning);
  if (count) {
    const found = `${counted(count, "match", "matches")} ${MODES[page.mode]}, the best first`;
    return [warning, ui.muted(q ? found : "The newest first")];
  }
  if (q || namespace)
    return [warning, ui.empty("Nothing found", "Try other words, or all namespaces.")];
  return ui.empty("No memories yet", "To add one, run ", ui.code("meshnode memory store"), ".");
}

function result(memory) {
  const whole = el("div", { class: "stack" });
  const toggle = async ({ target }) => {
    if (target.open) fill(whole, await get("memory", { id: memory.id }).then(inFull, ui.problem));
  };
  const heading = el(
    "summary",
    {},
    el("strong", {}, memory.title || "Untitled"),
    el(
      "span",
      { class: "tags" },
      ui.badge(memory.namespace, "info"),
      memory.tags.map((tag) => ui.badge(tag)),
      ui.muted(memory.agent_id, " · ", moment(memory.updated_at)),
    ),
    el("span", { class: "preview" }, memory.preview),
  );
  return el("details", { toggle }, heading, whole);
}

function inFull(memory) {
  const { agent_id: _, ...metadata } = memory.metadata;
  const rivals = memory.conflicts.map((rival) => [
    ui.notice("warn", `A concurrent edit by ${rival.updated_by} on ${rival.origin} lost to this:`),
    el("pre", {}, rival.title && `${rival.title}\n\n`, rival.content),
  ]);
  return [
    el("pre", {}, memory.content),
    ui.facts({
      Id: ui.code(memory.id),
      Changed: `${moment(memory.updated_at)}, by ${memory.updated_by} on ${memory.origin}`,
      Expires: memory.expires_at && moment(memory.expires_at),
      Tier: memory.tier,
      Priority: memory.priority,
      Confidence: memory.confidence,
      Source: memory.source,
      Metadata: Object.keys(metadata).length > 0 && ui.code(JSON.stringify(metadata)),
    }),
    rivals,
  ];
}
