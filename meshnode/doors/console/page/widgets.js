// The pieces that several views share.

import { el } from "./dom.js";

export const NONE = "–";

/** `tone` is good, warn, bad or info, or is left out. */
export const badge = (text, tone = "") => el("span", { class: `badge ${tone}` }, text);

export const notice = (tone, ...content) => el("p", { class: `notice ${tone}` }, content);

export const problem = (error) => el("p", { class: "notice bad", role: "alert" }, error.message);

export const muted = (...content) => el("span", { class: "muted" }, content);

export const code = (text) => el("code", {}, text);

export const traceLink = (id, text) => el("a", { href: `#/trace/${encodeURIComponent(id)}` }, text);

export const button = (label, click) => el("button", { type: "button", click }, label);

export const field = (label, input) => el("label", {}, el("span", {}, label), input);

export function empty(heading, ...advice) {
  return el("div", { class: "empty" }, el("strong", {}, heading), el("p", {}, advice));
}

export function card(heading, ...content) {
  return el("section", { class: "card" }, el("h2", {}, heading), content);
}

export function table(headings, rows) {
  const row = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell, column) =>
        el(tag, { "data-label": headings[column], class: cell === null && "none" }, cell ?? NONE),
      ),
    );
  const body = el(
    "tbody",
    {},
    rows.map((cells) => row("td", cells)),
  );
  return el(
    "div",
    { class: "scroll" },
    el("table", {}, el("thead", {}, row("th", headings)), body),
  );
}

/** A list of labelled values. Labels without a value are left out. */
export function facts(named) {
  const pairs = Object.entries(named).filter(([, value]) => value || value === 0);
  return el(
    "dl",
    {},
    pairs.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

export function form(attributes, onSubmit, ...content) {
  const submit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return el("form", { ...attributes, submit }, content);
}
