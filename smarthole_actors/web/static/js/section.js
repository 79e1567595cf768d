// One conversation in the timeline: its messages, what waits in it, and what came of it.

import { attempt } from "./api.js";
import { approvalCard } from "./approvals.js";
import { byId, element, icon, setChildren, setText, viewsOf } from "./dom.js";
import { messageView, reviewBubble } from "./messages.js";
import { clock, dayAndClock } from "./time.js";

const ENDINGS = { explicit: "Conversation ended", idle: "Went idle and ended" };

export function sectionView(conversation, chat) {
  const heading = element("h2.divider");
  const ending = element("span");
  const rating = ratingView(conversation, chat);
  const footer = element("footer.ending");
  const node = element("section.conversation.messages", { tabIndex: -1 });
  const viewOf = viewsOf((message) => messageView(message, chat));
  const cardOf = viewsOf((approval) => approvalCard(approval, chat));
  const noteOf = viewsOf(memoryNote);
  const retryOf = viewsOf((message) => retryButton(message, chat));
  let review = null;
  let shown = [];

  function update() {
    const { messages, draft, started_at, ended_at, end_reason, retrospection } = conversation;
    // Most conversations are over, and need no work while a reply streams into the last.
    const state = [
      new Date().getDate(),
      ended_at,
      retrospection,
      conversation.score,
      chat.memories,
    ];
    if (ended_at && !draft && state.every((each, at) => each === shown[at])) return;
    shown = draft ? [] : state;
    const views = [...messages, draft].filter(Boolean).map(viewOf);
    for (const view of views) view.update();
    if (typeof retrospection === "string") review ??= reviewBubble(conversation);
    const ended = ended_at && `${ENDINGS[end_reason] ?? "Ended"} at ${clock(ended_at)}`;
    setText(ending, ended || "How is it going?");
    setText(heading, dayAndClock(started_at));

    const isQuiet = ended_at || !(chat.busy || chat.outbox.letters.length);
    const unanswered = !ended_at && isQuiet && failedMessage(messages, chat.self);
    const isAnswered = messages.some(({ role, text }) => role === "assistant" && text);
    const mayRate = chat.session.local && isQuiet && isAnswered && !conversation.approvals.length;
    rating.update();
    setChildren(footer, [(ended || mayRate) && ending, mayRate && rating.node]);
    setChildren(node, [
      heading,
      ...views.map((view) => view.node),
      unanswered && retryOf(unanswered),
      ...conversation.approvals.map(cardOf),
      review,
      ...chat.memories.filter((each) => each.conversation_id === conversation.id).map(noteOf),
      footer.firstChild && footer,
    ]);
  }
  return { node, update };
}

/** The reader's message, if the last reply is a failed answer to it. */
function failedMessage(messages, self) {
  const last = messages.at(-1);
  if (last?.status !== "failed") return null;
  return messages.find(
    (each) => `${each.id}:reply` === last.id && each.user === self && each.role === "user",
  );
}

function retryButton(message, chat) {
  const button = element("button.button.retry", icon("retry"), "Try again");
  button.onclick = async () => {
    button.disabled = true;
    await attempt(byId("problem"), () => chat.tryAgain(message));
    button.disabled = false;
  };
  return button;
}

function memoryNote({ text }) {
  const link = element("a", { href: "#memories" }, "Remembered");
  return element(
    "p.aside.remembered",
    icon("memory"),
    link,
    element("span.title", { dir: "auto" }, text),
  );
}

function ratingView(conversation, chat) {
  const thumb = (name, label, score) => {
    const body = { conversation_id: conversation.id, score };
    const onclick = () => attempt(byId("problem"), () => chat.call("POST", "rate", body));
    return element(
      "button.icon-button.small",
      { ariaLabel: label, title: label, onclick },
      icon(name),
    );
  };
  const up = thumb("thumb-up", "This went well", 1);
  const down = thumb("thumb-down", "This went badly", 0);

  function update() {
    const isRated = typeof conversation.score === "number";
    up.ariaPressed = isRated && conversation.score >= 0.5;
    down.ariaPressed = isRated && conversation.score < 0.5;
  }
  return { node: element("span.rating", up, down), update };
}
