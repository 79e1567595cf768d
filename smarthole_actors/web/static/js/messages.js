// The bubbles. Each view is a `node`, and an `update` that brings it in line with its record.

import { element, icon, setChildren, setText } from "./dom.js";
import { showMarkdown } from "./markdown.js";
import { clock, fullTime } from "./time.js";
import { toolsView } from "./tools.js";

const COPIED_MS = 1_500;
const STOPPED = { cancelled: "Stopped", interrupted: "Interrupted by a newer message" };

/** `self` is the reader's name as a user. Others in a shared chat are named. */
export function messageView(message, self) {
  if (message.role === "assistant") return replyView(message);
  const node = message.role === "user" ? said(message, self) : systemNote(message);
  return { node, update() {} };
}

export function reviewBubble({ title, retrospection }) {
  const body = element("div.markdown");
  showMarkdown(body, retrospection);
  const heading = element(
    "header",
    icon("review"),
    element("strong", "Retrospection"),
    element("span", { dir: "auto" }, title === "Untitled" ? "" : title),
    copyButton(retrospection),
  );
  return element(
    "article.message.retrospection",
    { ariaLabel: "Retrospection", tabIndex: -1 },
    heading,
    body,
  );
}

/** A message of our own whose turn has not begun. */
export function letterView(letter, { onRetry, onEdit }) {
  const status = element("span");
  const retry = element("button.link", { onclick: onRetry }, "Try again");
  const edit = element("button.link", { onclick: onEdit }, "Edit");
  const footer = element("footer.meta");
  const node = element("article.message.user.pending", bubble(letter.text), footer);

  function update(isBehindOthers) {
    const failed = letter.state === "failed";
    const waiting = letter.state === "waiting" && isBehindOthers;
    node.classList.toggle("unsent", failed);
    status.role = failed ? "alert" : null;
    setText(status, failed ? `Not sent. ${letter.error}` : waiting ? "Queued" : "Sending…");
    setChildren(footer, [status, failed && retry, failed && edit]);
  }
  return { node, update };
}

function said(message, self) {
  const other = message.user !== self;
  return element(
    other ? "article.message.user.other" : "article.message.user",
    { ariaLabel: other ? message.user : "You" },
    other && element("p.speaker", message.user),
    bubble(message.text || "(no text)"),
    meta(message),
  );
}

function systemNote({ text }) {
  const summary = element("summary", icon("fold"), element("span", "System note"));
  return element("details.message.tools", summary, element("p.plain.system", text));
}

function replyView(message) {
  const node = element("article.message.assistant", { ariaLabel: "Assistant" });
  const tools = toolsView();
  const body = element("div.markdown");
  const working = element(
    "p.working",
    { role: "img", ariaLabel: "Working" },
    ...[1, 2, 3].map(() => element("i")),
  );
  let shown = "";
  let finished = false;

  function update() {
    if (finished) return;
    finished = message.status !== "running";
    node.ariaBusy = !finished;
    if (shown !== message.text) showMarkdown(body, (shown = message.text));
    tools.update(message.tool_calls);
    setChildren(node, [
      message.tool_calls.length > 0 && tools.node,
      message.text && body,
      ...(finished ? [outcome(message), meta(message)] : [working]),
    ]);
  }
  return { node, update };
}

function outcome({ status, error }) {
  if (status !== "failed") return STOPPED[status] && element("p.stopped", STOPPED[status]);
  const words = element("span", element("strong", "The reply failed. "), error);
  return element("p.failure", icon("alert"), words);
}

const bubble = (text) => element("p.bubble.plain", { dir: "auto" }, text);

function meta({ at, text }) {
  const time = element("time", { dateTime: at, title: fullTime(at) }, clock(at));
  return element("footer.meta", time, text && copyButton(text));
}

function copyButton(text) {
  if (!navigator.clipboard) return null; // Browsers offer it on loopback and HTTPS alone.
  const button = element(
    "button.icon-button.copy",
    { ariaLabel: "Copy", title: "Copy" },
    icon("copy"),
  );
  button.onclick = async () => {
    await navigator.clipboard.writeText(text);
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), COPIED_MS);
  };
  return button;
}
