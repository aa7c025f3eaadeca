// The form for a reply or a new message, and its receipt.

import { el, fill } from "./dom.js";
import { draftOf, mintKey } from "./drafts.js";
import { post } from "./node.js";
import { addToTray } from "./tray.js";
import { field, form, muted, notice, problem, traceLink } from "./widgets.js";
import { counted } from "./words.js";

const TITLE_CHARS = 512;
const PRIORITIES = ["normal", "high", "urgent"];
const UNSURE = "It is unknown whether the message was stored. Send it again: it arrives only once.";
const CHANGED = "An earlier version of this message was sent. Send again to send this one as well.";

/** For a reply, `replyTo` is the message answered. Otherwise `agents` are suggested recipients. */
export function composer(agent, { replyTo, agents = [] }, onSent) {
  const draft = draftOf(agent, replyTo?.id ?? "new");
  const inputs = {
    to: el("input", { name: "to", list: "agents", required: true, autocomplete: "off" }),
    title: el("input", { name: "title", maxlength: TITLE_CHARS, autocomplete: "off" }),
    priority: el(
      "select",
      { name: "priority" },
      PRIORITIES.map((name) => el("option", {}, name)),
    ),
    payload: el("textarea", { name: "payload", rows: replyTo ? 4 : 10, required: true }),
  };
  const fieldset = el("fieldset", { class: "stack" });
  const outcome = el("div", { class: "outcome", role: "status", tabindex: "-1" });
  let key;

  function restore() {
    const blank = { to: replyTo?.from ?? "", title: replyTitle(replyTo), priority: "normal" };
    const saved = draft.load() ?? { ...blank, payload: "", dedupe_key: mintKey() };
    for (const [name, input] of Object.entries(inputs)) input.value = saved[name];
    key = saved.dedupe_key;
  }

  function save() {
    const values = Object.entries(inputs).map(([name, input]) => [name, input.value]);
    const fields = { ...Object.fromEntries(values), dedupe_key: key };
    draft.save(fields);
    return fields;
  }

  async function send() {
    const fields = save();
    fieldset.disabled = true;
    fill(outcome, muted("Sending…"));
    try {
      const receipt = await post("send", {
        ...fields,
        to: fields.to.trim(),
        reply_to: replyTo?.id,
      });
      // The same draft may have been opened again, and changed, while this was on its way.
      if (JSON.stringify(draft.load()) === JSON.stringify(fields)) draft.discard();
      restore();
      fill(outcome, described(receipt));
      if (!receipt.quorum_met || receipt.refused_by.length) tellIfLeft(fields);
      onSent();
    } catch (failure) {
      fill(outcome, explained(failure));
      tellIfLeft(fields, el("a", { href: `#/inbox/${replyTo?.id ?? "new"}` }, "Open the draft"));
    }
    fieldset.disabled = false;
    outcome.focus();
  }

  function tellIfLeft({ to }, link) {
    if (!outcome.isConnected) addToTray(`Your message to ${to}`, [...outcome.childNodes], link);
  }

  function explained(failure) {
    if (failure.code === "conflict") {
      key = mintKey();
      save();
      return notice("warn", CHANGED);
    }
    const isUnsure = ["unreachable", "outcome_unknown"].includes(failure.code);
    return isUnsure ? notice("warn", UNSURE) : problem(failure);
  }

  function keydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
      event.currentTarget.requestSubmit();
  }

  restore();
  fill(
    fieldset,
    !replyTo && [field("To", inputs.to), suggestions(agents)],
    el("div", { class: "bar" }, field("Title", inputs.title), field("Priority", inputs.priority)),
    field("Message", inputs.payload),
    el("div", { class: "tags" }, el("button", { class: "primary" }, "Send"), muted("Ctrl+Enter")),
  );
  return form({ class: "composer", input: save, keydown }, send, fieldset, outcome);
}

function suggestions(agents) {
  return el(
    "datalist",
    { id: "agents" },
    agents.map((each) => el("option", {}, each.agent_id)),
  );
}

function replyTitle(message) {
  if (!message?.title) return "";
  const title = /^re:/i.test(message.title) ? message.title : `Re: ${message.title}`;
  return [...title].slice(0, TITLE_CHARS).join("");
}

function described(receipt) {
  const trace = traceLink(receipt.id, "Trace it");
  const held = receipt.refused_by.map((by) => notice("warn", `${by.node} holds it: ${by.reason}`));
  if (receipt.quorum_met) {
    const nodes = counted(receipt.acks, "node");
    return [notice("good", `Sent to ${receipt.to}, and stored on ${nodes}. `, trace), held];
  }
  return notice(
    "warn",
    el("strong", {}, `Stored, not yet on ${counted(receipt.needed, "node")}. `),
    "It goes on replicating, so do not resend it. ",
    trace,
    el("span", { class: "reason" }, receipt.reason),
  );
}
