// Tool calls that wait for a person, and what was decided.

import { attempt } from "./api.js";
import { element, icon } from "./dom.js";

export function approvalCard({ id, tool, arguments: given }, chat) {
  const problem = element("p.error", { role: "alert" });
  const deny = element("button.button", { onclick: () => decide(false) }, "Deny");
  const approve = element("button.button.primary", { onclick: () => decide(true) }, "Approve");

  async function decide(approved) {
    deny.disabled = approve.disabled = true;
    await attempt(problem, () => chat.call("POST", "decide", { id, approve: approved }));
    deny.disabled = approve.disabled = false;
  }
  return element(
    "article.message.approval",
    { ariaLabel: `Approval of ${tool}` },
    element(
      "header",
      icon("lock"),
      element("p", "The assistant asks to use ", element("code", tool)),
    ),
    given !== null && argumentsView(given),
    chat.session.approvals
      ? element("div.fields", deny, approve)
      : element("p.quiet", "Waiting for an operator to decide."),
    problem,
  );
}

export function decisionNote({ tool, approved, reason }) {
  const words = element("span", approved ? "Approved " : "Denied ", element("code", tool));
  if (reason) words.append(` · ${reason}`);
  return element("p.message.aside", icon(approved ? "check" : "close"), words);
}

/** In full, and with text as it will be used, since that is what the reader vouches for. */
function argumentsView(given) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const named = given.constructor === Object ? Object.entries(given) : [["arguments", given]];
  const rows = named.map(([name, value]) => [
    element("dt", name),
    element("dd.plain", shown(value)),
  ]);
  return element("dl", { tabIndex: 0 }, ...rows.flat());
}
