// Logs in, keeps the node's state fresh, and shows the view that the address names.
//
// A view is made once for a session. It has a `node`, and may have `show(argument, state)`, for
// when the address names it, and `update(state)`, for each fresh state while it is on the page.

import { agentsView } from "./agents.js";
import { el, fill, patch } from "./dom.js";
import { forgetLargeDrafts } from "./drafts.js";
import { heldView } from "./held.js";
import { inboxView } from "./inbox.js";
import { memoryView } from "./memory.js";
import { meshView } from "./mesh.js";
import { get, hasSession, latest, logIn, logOut, session } from "./node.js";
import { traceView } from "./trace.js";
import { clearTray } from "./tray.js";
import { badge, code, empty, muted, notice } from "./widgets.js";
import { number } from "./words.js";

const POLL_MS = 1000;
const POLL_PATIENCE_MS = 5000;
const VIEWS = new Map([
  ["mesh", { label: "Mesh", make: meshView }],
  ["agents", { label: "Agents", make: agentsView }],
  ["held", { label: "Held", make: heldView, count: (state) => state.held }],
  ["trace", { label: "Trace", make: traceView }],
  ["memory", { label: "Memory", make: memoryView }],
  ["inbox", { label: "Inbox", make: inboxView, count: (state) => state.inbox?.unread }],
]);

const [nav, main] = ["nav", "main"].map((tag) => document.querySelector(tag));
const [outage, note, account, who] = ["outage", "note", "session", "who"].map((id) =>
  document.getElementById(id),
);
const made = new Map();
const polling = latest();
let state, timer;

function place() {
  const [, name, argument = ""] = location.hash.split("/");
  return VIEWS.has(name) ? { name, argument } : { name: "mesh", argument: "" };
}

function showView() {
  const { name, argument } = place();
  if (!made.has(name)) made.set(name, VIEWS.get(name).make(state));
  const view = made.get(name);
  if (!view.node.isConnected) fill(main, view.node);
  view.show?.(argument, state);
  updateView();
}

function updateView() {
  const current = place().name;
  const tabs = [...VIEWS].map(([name, { label, count }]) => {
    const attributes = { href: `#/${name}`, "aria-current": name === current && "page" };
    const waiting =
      count?.(state) > 0 && badge(number(count(state)), name === "held" ? "warn" : "info");
    return el("a", attributes, label, waiting);
  });
  patch(nav, tabs);
  patch(who, state.inbox?.agent_id ?? "operator", muted(" on "), state.name);
  nav.hidden = account.hidden = false;
  document.title = `${VIEWS.get(current).label} · ${state.name} · meshnode`;
  made.get(current)?.update?.(state);
}

function onState(fresh) {
  if (!hasSession()) return;
  const isFirst = !state;
  state = { ...fresh, heardAt: new Date(), stale: false };
  showOutage(null);
  (isFirst ? showView : updateView)();
}

function onSilence(failure) {
  if (!hasSession()) return;
  const since = state ? ` This is how things stood at ${state.heardAt.toLocaleTimeString()}.` : "";
  showOutage(`${failure.message}${since} The page keeps trying.`);
  if (state) {
    state = { ...state, stale: true };
    updateView();
  }
}

function showOutage(text) {
  patch(outage, text);
}

async function poll() {
  clearTimeout(timer);
  if (!hasSession() || (document.hidden && state)) return;
  try {
    await polling(get("state", {}, POLL_PATIENCE_MS), onState, onSilence);
  } finally {
    clearTimeout(timer);
    timer = setTimeout(poll, POLL_MS);
  }
}

function forgetViews() {
  state = undefined;
  made.clear();
}

function showLoggedOut(why) {
  forgetViews();
  showOutage(null);
  fill(note);
  nav.hidden = account.hidden = true;
  document.title = "meshnode";
  const advice = ["For a new link, run ", code("meshnode console"), " on the node's host."];
  fill(main, el("section", { class: "card gate" }, empty(why, advice)));
}

async function follow() {
  fill(note);
  const login = /^#code=(\w*)/.exec(location.hash);
  if (login) {
    history.replaceState(null, "", "#/mesh");
    try {
      await logIn(login[1]);
      forgetViews();
    } catch (failure) {
      if (!hasSession()) return showLoggedOut(failure.message);
      fill(note, notice("warn", `${failure.message} This tab keeps its earlier session.`));
    }
  }
  if (!hasSession()) return showLoggedOut("You are not logged in.");
  return state ? showView() : poll();
}

document.querySelector("#logout").addEventListener("click", async () => {
  const untold = "This tab has forgotten its session, but the node could not be told.";
  const told = logOut();
  forgetLargeDrafts();
  clearTray();
  showLoggedOut("Logging out…"); // the mail leaves the screen now, however long the node takes
  const outcome = await told.then(
    () => "You are logged out.",
    () => untold,
  );
  if (!hasSession()) showLoggedOut(outcome);
});
session.addEventListener("ended", (event) => showLoggedOut(event.detail));
document.addEventListener("visibilitychange", poll);
window.addEventListener("hashchange", follow);
follow();
