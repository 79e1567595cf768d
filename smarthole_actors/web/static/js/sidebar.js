// The list of conversations, newest first and grouped by day, and the search over them.

import { attempt } from "./api.js";
import { byId, element, icon, setChildren, setText, viewsOf } from "./dom.js";
import { day } from "./time.js";
import { titleOf } from "./transcript.js";

const TYPING_MS = 250;

export class Sidebar {
  #chat;
  #onChoose;
  #typing;
  #entryOf;
  #empty = element("p.none", "No conversations yet");

  constructor(chat, { onChoose }) {
    this.#chat = chat;
    this.#onChoose = onChoose;
    this.#entryOf = viewsOf((conversation) => entryView(conversation, onChoose));
    byId("search").oninput = () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#search(), TYPING_MS);
    };
    actAsDrawer(byId("sidebar"));
  }

  render() {
    let lastDay = "";
    const nodes = this.#chat.transcript.conversations.toReversed().flatMap((conversation) => {
      const { heading, button, update } = this.#entryOf(conversation);
      const itsDay = day(conversation.started_at);
      const startsDay = itsDay !== lastDay;
      setText(heading, (lastDay = itsDay));
      update();
      return [startsDay && heading, button];
    });
    byId("more").hidden = !this.#chat.transcript.hasEarlier;
    setChildren(byId("contents"), nodes.length ? nodes : [this.#empty]);
    byId("search").hidden = !this.#chat.session.local;
  }

  async #search() {
    const typed = () => byId("search").value.trim();
    const words = typed();
    byId("listed").hidden = Boolean(words);
    byId("found").hidden = !words;
    if (!words) return byId("found").replaceChildren();
    const note = element("p.none", { role: "status" });
    let entries = [];
    await attempt(note, async () => {
      const { found, more } = await this.#chat.call("GET", `search?q=${encodeURIComponent(words)}`);
      entries = found.map((each) => foundEntry(each, this.#onChoose));
      setText(note, more ? `The latest ${found.length}` : `${found.length || "Nothing"} found`);
    });
    if (words === typed()) byId("found").replaceChildren(note, ...entries);
  }
}

/** On a narrow screen. While it is open, the keyboard stays in it. */
function actAsDrawer(sidebar) {
  // Closed before the click is handled, or it would take the focus back.
  const close = ({ target }) => target.closest("a, .entry:not(.more)") && sidebar.hidePopover();
  sidebar.addEventListener("click", close, { capture: true });
  matchMedia("(width > 52rem)").addEventListener("change", () => sidebar.hidePopover());
  const stops = () =>
    [...sidebar.querySelectorAll("a, button, input")].filter((each) => each.offsetParent);
  sidebar.addEventListener("toggle", ({ newState }) => newState === "open" && stops()[0].focus());
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Tab" || !sidebar.matches(":popover-open")) return;
    event.preventDefault();
    const all = stops();
    all.at((all.indexOf(document.activeElement) + (event.shiftKey ? -1 : 1)) % all.length).focus();
  });
}

function foundEntry({ id, title, excerpt, started_at }, onChoose) {
  return element(
    "button.entry.result",
    { onclick: () => onChoose(id) },
    element("span.title", { dir: "auto" }, title || "Untitled"),
    element(
      "small",
      { dir: "auto" },
      [day(started_at), excerpt !== title && excerpt].filter(Boolean).join(" · "),
    ),
  );
}

function entryView(conversation, onChoose) {
  const title = element("span.title", { dir: "auto" });
  const mark = (name, label, ...content) =>
    element(`span.${name}`, { role: "img", ariaLabel: label, title: label }, ...content);
  const open = mark("open-mark", "Open");
  const reviewed = mark("review-mark", "Has a retrospection", icon("review"));
  const button = element("button.entry", { onclick: () => onChoose(conversation.id) });

  function update() {
    const { ended_at, retrospection } = conversation;
    setText(title, titleOf(conversation));
    setChildren(button, [title, !ended_at && open, typeof retrospection === "string" && reviewed]);
  }
  return { heading: element("h2"), button, update };
}
