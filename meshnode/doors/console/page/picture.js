// Draws the mesh: this node in the middle, and its peers on an ellipse around it.
//
// Peers are spaced evenly in height, not in angle, and are labelled outwards, so that no two labels
// overlap however many there are.

import { svg } from "./dom.js";
import { milliseconds, number, shortened } from "./words.js";

const LEAST_WIDTH = 480;
const LEAST_HEIGHT = 290;
const ROW = 38;
const DETAIL_WIDTH = 112;
const NAME_FONT = "600 13px"; // as in views.css
const NAME_CHARS = 19;
const OWN_NAME_CHARS = 15;
const CLEARANCE = 60; // how far links between two peers stay from the middle

const ruler = document.createElement("canvas").getContext("2d");

export const linkOf = (peer) => (peer.connected ? "direct" : peer.via ? "relayed" : "down");

export function picture(state, room) {
  const label = labelWidth(state.peers);
  const width = Math.max(room, LEAST_WIDTH, 2 * (label + 30) + middleWidth(state));
  const height = Math.max(Math.ceil(state.peers.length / 2) * ROW + 20, LEAST_HEIGHT);
  const places = layOut(state.peers, Math.min(width / 2 - label, 260), height / 2 - 10);
  const relays = new Map(state.peers.map((peer) => [peer.name, peer.via]));
  const among = state.links.filter(([a, b]) => relays.get(a) !== b && relays.get(b) !== a);
  const isCrowded = state.peers.length > 8;
  return svg(
    "svg",
    {
      class: `picture${isCrowded ? " crowded" : ""}${state.stale ? " stale" : ""}`,
      viewBox: `${-width / 2} ${-height / 2} ${width} ${height}`,
      role: "img",
      "aria-label": `The mesh as ${state.name} sees it. The table of peers has the same facts.`,
    },
    svg(
      "g",
      {},
      among.map(([one, other]) => chord(places.get(one), places.get(other))),
    ),
    state.peers.map((peer) => spoke(peer, places)),
    state.peers.map((peer) => marker(peer, places.get(peer.name), isCrowded ? 7 : 11)),
    middle(state),
  );
}

/** Leaves room for typical figures, so that peers do not move when their figures change. */
function labelWidth(peers) {
  const names = peers.map((peer) => nameWidth(shortened(peer.name, NAME_CHARS)));
  return 24 + Math.max(DETAIL_WIDTH, ...names);
}

function middleWidth(state) {
  return Math.max(nameWidth(shortened(state.name, OWN_NAME_CHARS)) + 28, 96);
}

/** The width is measured, because the font depends on the reader's system. */
function nameWidth(name) {
  ruler.font = `${NAME_FONT} ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(name).width);
}

function layOut(peers, reachX, reachY) {
  const onRight = Math.ceil(peers.length / 2);
  return new Map(
    peers.map((peer, index) => {
      const side = index < onRight ? 1 : -1;
      const [row, rows] = side > 0 ? [index, onRight] : [index - onRight, peers.length - onRight];
      const rise = (2 * row + 1) / rows - 1;
      const spread = rows < 4 ? 1.4 : 1;
      const x = side * reachX * Math.sqrt(1 - 0.7 * (rise * spread) ** 2);
      return [peer.name, { x: Math.round(x), y: Math.round(rise * spread * reachY * 0.97), side }];
    }),
  );
}

/** A line between peers bends around the middle, or it would look like two links of this node. */
function chord(from, to) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const normal = { x: (from.y - to.y) / length, y: (to.x - from.x) / length };
  const distance = from.x * normal.x + from.y * normal.y;
  const bend = 2 * Math.max(CLEARANCE - Math.abs(distance), 0) * (distance < 0 ? -1 : 1);
  const control = `${(from.x + to.x) / 2 + normal.x * bend} ${(from.y + to.y) / 2 + normal.y * bend}`;
  return svg("path", { class: "link among", d: `M${from.x} ${from.y}Q${control} ${to.x} ${to.y}` });
}

/** A relayed peer's line starts at the peer that relays for it. */
function spoke(peer, places) {
  const to = places.get(peer.name);
  const path = peer.via
    ? chord(places.get(peer.via), to)
    : svg("path", { d: `M0 0L${to.x} ${to.y}` });
  path.setAttribute("class", `link ${linkOf(peer)}`);
  return path;
}

function marker(peer, { x, y, side }, radius) {
  const text = { x: side * (radius + 8), "text-anchor": side > 0 ? "start" : "end" };
  return svg(
    "g",
    { class: `peer ${linkOf(peer)}`, transform: `translate(${x} ${y})` },
    svg("title", {}, peer.name, peer.problem && `: ${peer.problem}`),
    svg("circle", { r: radius }),
    svg("text", { ...text, y: -2, class: "name" }, shortened(peer.name, NAME_CHARS)),
    svg("text", { ...text, y: 13, class: peer.lag ? "detail behind" : "detail" }, detail(peer)),
  );
}

function detail(peer) {
  const direct = peer.round_trip_ms === null ? "direct" : milliseconds(peer.round_trip_ms);
  const link = peer.connected ? direct : peer.via ? `via ${shortened(peer.via, 11)}` : "down";
  return peer.lag === null ? link : `${link} · lag ${number(peer.lag)}`;
}

function middle(state) {
  const name = shortened(state.name, OWN_NAME_CHARS);
  const width = middleWidth(state);
  return svg(
    "g",
    { class: "self" },
    svg("title", {}, state.name),
    svg("rect", { x: -width / 2, y: -23, width, height: 46, rx: 12 }),
    svg("text", { y: -2, class: "name" }, name),
    svg("text", { y: 13, class: "detail" }, state.stale ? "no answer" : "this node"),
  );
}
