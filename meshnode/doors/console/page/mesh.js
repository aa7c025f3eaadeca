// The first view: figures, alerts, the picture, the peers, and the mail that has waited longest.

import { agentTable, byOldestUnread } from "./agents.js";
import { el, patch } from "./dom.js";
import { linkOf, picture } from "./picture.js";
import { badge, card, code, empty, muted, notice, table } from "./widgets.js";
import { age, counted, entries, milliseconds, number } from "./words.js";

const AGENT_ROWS = 6;
const TONES = { direct: "good", relayed: "warn", down: "bad" };
const LEGEND = { direct: "direct", relayed: "relayed", down: "down", among: "between peers" };

export function meshView() {
  const top = el("div", { class: "stack" });
  const drawing = el("div", { class: "drawing" });
  const [peers, agents] = [el("div"), el("div")];
  const keys = Object.entries(LEGEND).map(([name, label]) => el("li", { class: name }, label));
  const mesh = card("Mesh", drawing, el("ul", { class: "legend" }, keys));
  const halves = el("div", { class: "halves" }, mesh, card("Peers", peers));
  return {
    node: el("div", { class: "stack" }, top, halves, card("Agents", agents)),
    update(state) {
      patch(top, figures(state), alerts(state));
      patch(drawing, picture(state, drawing.clientWidth));
      patch(peers, peerTable(state));
      patch(agents, someAgents(state));
    },
  };
}

function figures(state) {
  const reached = state.peers.filter((peer) => linkOf(peer) !== "down").length;
  const online = state.agents.filter((agent) => agent.state !== "offline").length;
  const unread = state.agents.reduce((sum, agent) => sum + (agent.unread ?? 0), 0);
  const figure = (label, value, isAmiss) =>
    el("div", { class: isAmiss ? "card amiss" : "card" }, muted(label), el("strong", {}, value));
  return el(
    "div",
    { class: "figures" },
    figure("Peers reachable", `${reached} of ${state.peers.length}`, reached < state.peers.length),
    figure("Write quorum", counted(state.quorum, "node")),
    figure("Agents online", `${number(online)} of ${number(state.agents.length)}`),
    figure("Unread mail", number(unread)),
    figure("Unreplicated", number(state.unreplicated), state.unreplicated),
    figure("Held entries", number(state.held), state.held),
  );
}

function alerts(state) {
  const behind = state.to_catch_up > 0 && `Catching up: ${entries(state.to_catch_up)} to go.`;
  return [state.alerts.map((alert) => notice("warn", alert)), behind && notice("info", behind)];
}

function peerTable(state) {
  if (!state.peers.length) {
    return empty("No peers yet", "To add one, run ", code("meshnode peer invite"), ".");
  }
  const ailingFirst = [...state.peers].sort((one, other) => one.connected - other.connected);
  const rows = ailingFirst.map((peer) => [
    el("strong", { title: `${peer.role}, fingerprint ${peer.fingerprint}` }, peer.name),
    badge(peer.via ? `via ${peer.via}` : linkOf(peer), TONES[linkOf(peer)]),
    peer.round_trip_ms === null ? null : milliseconds(peer.round_trip_ms),
    peer.lag === null ? null : entries(peer.lag),
    state.stale ? null : lastSeen(peer, state.now_ms),
  ]);
  const down = state.peers.filter((peer) => linkOf(peer) === "down");
  return [
    table(["Peer", "Link", "Round trip", "Lag", "Seen"], rows),
    down.map((peer) => notice("bad", el("strong", {}, peer.name), " is down: ", peer.problem)),
  ];
}

function lastSeen(peer, nowMs) {
  if (linkOf(peer) !== "down") return "now";
  return peer.last_seen ? `${age((nowMs - Date.parse(peer.last_seen)) / 1000)} ago` : "never";
}

function someAgents({ agents }) {
  const all = el("a", { href: "#/agents" }, `All ${number(agents.length)} agents`);
  return [
    agentTable(byOldestUnread(agents).slice(0, AGENT_ROWS)),
    agents.length > AGENT_ROWS && el("p", { class: "foot" }, all),
  ];
}
