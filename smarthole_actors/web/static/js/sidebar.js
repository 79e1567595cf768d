// The list of conversations, newest first and grouped by day.

import { byId, element, icon, setChildren, setText, viewsOf } from "./dom.js";
import { day } from "./time.js";
import { titleOf } from "./transcript.js";

export class Sidebar {
  #transcript;
  #entryOf;
  #empty = element("p.none", "No conversations yet");

  constructor(transcript, { onChoose }) {
    this.#transcript = transcript;
    this.#entryOf = viewsOf((conversation) => entryView(conversation, onChoose));
    // On a narrow screen it is a drawer. Closed first, or it would take the focus back.
    const close = ({ target }) =>
      target.closest("a, #contents button") && byId("sidebar").hidePopover();
    byId("sidebar").addEventListener("click", close, { capture: true });
  }

  render() {
    let lastDay = "";
    const nodes = this.#transcript.conversations.toReversed().flatMap((conversation) => {
      const { heading, button, update } = this.#entryOf(conversation);
      const itsDay = day(conversation.started_at);
      const startsDay = itsDay !== lastDay;
      setText(heading, (lastDay = itsDay));
      update();
      return [startsDay && heading, button];
    });
    byId("more").hidden = !this.#transcript.hasEarlier;
    setChildren(byId("contents"), nodes.length ? nodes : [this.#empty]);
  }
}

function entryView(conversation, onChoose) {
  const title = element("span.title", { dir: "auto" });
  const mark = (name, label, ...content) =>
    element(`span.${name}`, { role: "img", ariaLabel: label, title: label }, ...content);
  const open = mark("open-mark", "Open");
  const reviewed = mark("review-mark", "Has a retrospection", icon("review"));
  const button = element("button.entry", { onclick: () => onChoose(conversation) });

  function update() {
    const { ended_at, retrospection } = conversation;
    setText(title, titleOf(conversation));
    setChildren(button, [title, !ended_at && open, typeof retrospection === "string" && reviewed]);
  }
  return { heading: element("h2"), button, update };
}
