// The mail of the session's agent: a list, and beside it a message or a new one.

import { composer } from "./composer.js";
import { el, fill, patch } from "./dom.js";
import { marks, messagePane } from "./message.js";
import { get, latest } from "./node.js";
import { button, card, code, empty, muted, problem } from "./widgets.js";
import { moment } from "./words.js";

export function inboxView({ inbox }) {
  if (!inbox) {
    const command = code("meshnode console --agent-id ID");
    const advice = [
      "To read and answer mail, open the console as an agent of this node: ",
      command,
    ];
    return { node: card("Inbox", empty("This session has no inbox", advice)) };
  }
  const list = messageList();
  const pane = el("section", { class: "card pane", tabindex: "-1" });
  const opening = latest();
  const compose = el("a", { class: "button primary", href: "#/inbox/new" }, "New message");
  let opened;

  async function content(argument, { agents }) {
    if (!argument) {
      return { node: empty("No message open", "Choose one from the list, or write a new one.") };
    }
    if (argument === "new") {
      const form = composer(inbox.agent_id, { agents }, list.reload);
      return { node: [el("h2", {}, "New message"), form] };
    }
    const { messages } = await get("message", { id: argument });
    return messagePane(messages, list.reload);
  }

  const side = card("Inbox", el("div", { class: "bar spread" }, list.filter, compose), list.node);
  return {
    node: el("div", { class: "mail" }, side, pane),
    update(state) {
      list.update(state);
      opened?.update?.(state);
    },
    show(argument, state) {
      list.choose(argument);
      opened = undefined;
      fill(pane, empty("Opening…")); // this removes the previous message's buttons
      const onContent = (loaded) => {
        opened = loaded;
        fill(pane, opened.node);
        opened.update?.(state);
        if (argument) pane.focus();
      };
      opening(content(argument, state), onContent, (failure) => fill(pane, problem(failure)));
    },
  };
}

function messageList() {
  let page, chosen, counts;
  let depth = 1;
  const unreadOnly = el("input", { type: "checkbox", name: "unread", change: () => reload() });
  const rows = el("div", { class: "messages" });
  const more = button("Older mail", () => {
    depth += 1;
    reload();
  });
  const loading = latest();
  more.hidden = true;

  function draw() {
    const none = empty(unreadOnly.checked ? "No unread mail" : "No mail yet");
    patch(rows, page.messages.length ? page.messages.map((each) => row(each, chosen)) : none);
    more.hidden = !page.has_more;
  }

  function reload() {
    const onPage = (fresh) => {
      page = fresh;
      draw();
    };
    const onFailure = (failure) => {
      counts = undefined; // so that the next poll tries again
      if (failure.code !== "unreachable") patch(rows, problem(failure));
    };
    return loading(newest(depth, !unreadOnly.checked), onPage, onFailure);
  }

  return {
    node: [rows, more],
    filter: el("label", { class: "check" }, unreadOnly, "Unread only"),
    reload,
    choose(id) {
      chosen = id;
      if (page) draw();
    },
    update({ inbox, stale }) {
      if (stale || counts === JSON.stringify(inbox)) return;
      counts = JSON.stringify(inbox);
      reload();
    },
  };
}

async function newest(pages, all) {
  let page = await get("inbox", { all });
  for (let left = pages - 1; left && page.has_more; left -= 1) {
    const older = await get("inbox", { all, after: page.next_cursor });
    page = { ...older, messages: [...page.messages, ...older.messages] };
  }
  return page;
}

function row(message, chosen) {
  return el(
    "a",
    {
      href: `#/inbox/${message.id}`,
      class: message.read ? "read" : "unread",
      "aria-current": message.id === chosen && "true",
    },
    el(
      "span",
      { class: "line" },
      el("strong", {}, message.from),
      muted(moment(message.created_at)),
    ),
    el("span", { class: "line" }, el("span", {}, message.title || "No title"), marks(message)),
    el("span", { class: "preview" }, message.preview),
  );
}
