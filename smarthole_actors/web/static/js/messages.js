// The bubbles. Each view is a `node`, and an `update` that brings it in line with its record.

import { decisionNote } from "./approvals.js";
import { attachmentView, chip } from "./attachments.js";
import { element, icon, setChildren, setText } from "./dom.js";
import { showMarkdown } from "./markdown.js";
import { clock, fullTime } from "./time.js";
import { toolsView } from "./tools.js";

const COPIED_MS = 1_500;
const STOPPED = { cancelled: "Stopped", interrupted: "Interrupted by a newer message" };

export function messageView(message, chat) {
  if (message.role === "assistant") return replyView(message);
  const node = message.role === "user" ? said(message, chat) : systemNote(message);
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

/** A message whose turn has not begun. */
export function letterView(letter, chat, { onEdit, onWithdraw }) {
  const status = element("span");
  const retry = element("button.link", { onclick: () => chat.resend(letter) }, "Try again");
  const edit = element("button.link", { onclick: onEdit }, "Edit");
  const withdraw = element("button.link", { onclick: onWithdraw }, "Withdraw");
  const footer = element("footer.meta");
  const other = (letter.user ?? chat.self) !== chat.self;
  const node = element(
    other ? "article.message.user.pending.other" : "article.message.user.pending",
    other && element("p.speaker", letter.user),
    files(letter.attachments.map((each) => chip("span", each))),
    letter.text && bubble(letter.text),
    footer,
  );

  function update() {
    const unsent = ["failed", "unsure"].includes(letter.state);
    const queued = letter.state === "waiting" && chat.busy;
    const mayWithdraw = queued && chat.session.local && (!other || chat.session.operator);
    const words = {
      failed: `Not sent. ${letter.error || (letter.files ? "" : "Attach its files again.")}`,
      unsure: "No answer from the server. It may have arrived.",
    };
    node.classList.toggle("unsent", unsent);
    status.role = unsent ? "alert" : null;
    setText(status, words[letter.state] ?? (queued ? "Queued" : "Sending…"));
    setChildren(footer, [
      status,
      unsent && letter.files && retry,
      (unsent || (mayWithdraw && !other)) && edit,
      mayWithdraw && withdraw,
    ]);
  }
  return { node, update };
}

/** Others in a shared chat are named. */
function said(message, chat) {
  const other = message.user !== chat.self;
  const { text, attachments } = message;
  return element(
    other ? "article.message.user.other" : "article.message.user",
    { ariaLabel: other ? message.user : "You" },
    other && element("p.speaker", message.user),
    files(attachments.map((each) => attachmentView(each, chat))),
    (text || !attachments.length) && bubble(text || "(no text)"),
    meta(message),
  );
}

const files = (nodes) => nodes.length > 0 && element("div.files", ...nodes);

function systemNote({ text, timer, decision }) {
  if (decision) return decisionNote(decision);
  const label = element("span", timer ? `Timer: ${timer}` : "System note");
  const summary = element("summary", icon("fold"), label);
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
    "button.icon-button.small.copy",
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
