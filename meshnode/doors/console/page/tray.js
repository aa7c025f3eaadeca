// Errors and warnings about a message whose form is closed. Each stays until it is dismissed.

import { el, fill } from "./dom.js";
import { button } from "./widgets.js";

const tray = document.getElementById("tray");

export function addToTray(heading, ...content) {
  const dismiss = button("Dismiss", () => item.remove());
  const top = el("div", { class: "bar spread" }, el("strong", {}, heading), dismiss);
  const item = el("section", { class: "card" }, top, content);
  tray.append(item);
}

export const clearTray = () => fill(tray);
