// The agents of the whole mesh, and how long their mail has waited.

import { el, patch } from "./dom.js";
import { badge, card, code, empty, field, muted, table, traceLink } from "./widgets.js";
import { age, number, spaced } from "./words.js";

const ROWS = 500;
const TONES = { offline: "", idle: "good", waiting_user: "warn", blocked: "bad" };

export function agentsView() {
  let agents = [];
  const listing = el("div");
  const filter = el("input", { type: "search", name: "filter", input: () => draw() });

  function draw() {
    const word = filter.value.trim().toLowerCase();
    const matching = agents.filter((agent) => describe(agent).includes(word));
    if (word && !matching.length) return patch(listing, empty("No agent matches"));
    const more = `These are ${ROWS} of ${number(matching.length)}. Filter to see the others.`;
    const rest = matching.length > ROWS && el("p", { class: "foot" }, muted(more));
    return patch(listing, agentTable(byOldestUnread(matching).slice(0, ROWS)), rest);
  }

  const bar = el("div", { class: "bar" }, field("Filter by id, type, node or state", filter));
  return {
    node: card("Agents", bar, listing),
    update(state) {
      agents = state.agents;
      draw();
    },
  };
}

export function byOldestUnread(agents) {
  const waited = (agent) => agent.oldest_unread?.age_s ?? -1;
  return [...agents].sort((one, other) => waited(other) - waited(one));
}

export function agentTable(agents) {
  if (!agents.length) {
    const command = code("meshnode agents register --agent-id ID");
    return empty("No agents yet", "To add one, run ", command, ".");
  }
  return table(["Agent", "Type", "State", "Nodes", "Unread", "Oldest unread"], agents.map(row));
}

function describe(agent) {
  const words = [agent.agent_id, agent.agent_type, spaced(agent.state), ...agent.nodes];
  return words.join(" ").toLowerCase();
}

function row(agent) {
  const oldest = agent.oldest_unread;
  return [
    el("strong", { title: agent.session_id && `session ${agent.session_id}` }, agent.agent_id),
    agent.agent_type || null,
    agent.key_revoked ? badge("key revoked", "bad") : stateBadge(agent.state),
    agent.nodes.join(", "),
    agent.unread === null ? muted("none here") : number(agent.unread),
    oldest && traceLink(oldest.id, age(oldest.age_s)),
  ];
}

export function stateBadge(state) {
  return badge(spaced(state), TONES[state] ?? "info");
}
