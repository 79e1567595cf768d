// The operator's page: what waits for approval, what keeps going wrong, and the jobs that are owed.

import { attempt, call } from "./api.js";
import { byId, element, icon, setChildren, setText } from "./dom.js";
import { conversationLink, findingRow } from "./findings.js";
import { span } from "./time.js";

const RELOAD_JOBS_MS = 3_000;
const RECOUNT_MS = 30_000;
const ACTIONS = {
  reference: "Reference lesson",
  rule: "Rule",
  skill: "Skill",
  create: "New memory",
  update: "Changed memory",
  delete: "Memory to delete",
  work_item: "Work item",
};
const JOBS = {
  retrospection: "Retrospection",
  lessons: "Lessons",
  memories: "Memories",
  delivery: "Delivery",
};

export class LearningPage {
  #chat;
  /** By what they show, so that a reload leaves alone a row that is in use. */
  #rows = { "pending-list": new Map(), "job-list": new Map() };
  #counts = { pending: 0, failed: 0 };

  constructor(chat) {
    this.#chat = chat;
    byId("retry-all").onclick = () => this.#retry(null);
    byId("ask-model").onclick = () => this.#loadFindings("POST");
    const isShown = () => !byId("learning").hidden && !document.hidden;
    setInterval(() => isShown() && this.#loadJobs().catch(() => {}), RELOAD_JOBS_MS);
    setInterval(() => document.hidden || this.count(), RECOUNT_MS);
  }

  load() {
    attempt(byId("pending-problem"), () => this.#loadPending());
    attempt(byId("jobs-problem"), () => this.#loadJobs());
    this.#loadFindings("GET");
  }

  /** Brings up to date the number beside the page's link. */
  count() {
    if (this.#chat.session.operator) Promise.allSettled([this.#loadPending(), this.#loadJobs()]);
  }

  async #loadPending() {
    const { changes } = await call("GET", "pending");
    // A diff holds the present time, so it is no part of what tells a row from another.
    const rows = changes.map((change) => ({ ...change, diff: Boolean(change.diff) }));
    const nodes = this.#list("pending-list", rows, (change) => this.#pendingRow(change));
    changes.forEach(({ diff }, at) =>
      nodes[at].querySelector(".diff")?.replaceChildren(...diffLines(diff)),
    );
    byId("no-pending").hidden = changes.length > 0;
    this.#showCount({ pending: changes.length });
  }

  async #loadJobs() {
    const { jobs, failed, owed, chats } = await call("GET", "jobs");
    const rows = jobs.map((job) => ({
      ...job,
      state: stateOf(job),
      mayOpen: chats.includes(job.key),
    }));
    this.#list("job-list", rows, (job) => this.#jobRow(job));
    const counts = [failed && `${failed} failed`, owed && `${owed} waiting`].filter(Boolean);
    setText(byId("job-count"), counts.join(", "));
    byId("no-jobs").hidden = jobs.length > 0;
    byId("retry-all").hidden = jobs.filter(({ error }) => error).length < 2;
    this.#showCount({ failed });
  }

  /** GET only counts. POST lets the model group the reviews, which costs tokens. */
  async #loadFindings(method) {
    byId("ask-model").disabled = byId("finding-list").ariaBusy = true;
    await attempt(byId("findings-problem"), async () => {
      const { findings, conversations } = await call(method, "findings");
      const { ranked, period, unread_reviews: unread, warnings } = findings;
      const rows = ranked.map((each) => findingRow(each, period, conversations));
      byId("finding-list").replaceChildren(...rows);
      byId("no-findings").hidden = rows.length > 0;
      setText(byId("finding-count"), `from ${plural(findings.conversations, "conversation")}`);
      setText(byId("ask-model"), `Have the model read ${plural(unread, "review")}`);
      byId("ask-model").hidden = !unread || this.#chat.session.needs_model;
      setText(byId("findings-problem"), warnings.join(" "));
    });
    byId("ask-model").disabled = byId("finding-list").ariaBusy = false;
  }

  #list(id, items, make) {
    const rows = items.map((item) => {
      const content = JSON.stringify(item);
      return [content, this.#rows[id].get(content) ?? make(item)];
    });
    this.#rows[id] = new Map(rows);
    setChildren(byId(id), [...this.#rows[id].values()]);
    return rows.map(([, node]) => node);
  }

  #showCount(counts) {
    const { pending, failed } = Object.assign(this.#counts, counts);
    setText(byId("learning-count"), String(pending + failed || ""));
    byId("learning-count").title = `${pending} to approve, ${plural(failed, "failed job")}`;
  }

  #retry(ids) {
    return attempt(byId("jobs-problem"), async () => {
      await call("POST", "jobs/retry", { ids });
      await this.#loadJobs();
    });
  }

  #jobRow({ id, kind, key, conversation_id, state, error, mayOpen }) {
    const retry = element("button.button", { onclick: () => this.#retry([id]) }, "Retry");
    const place = `Conversation in ${key}`;
    const link = mayOpen ? conversationLink({ key, id: conversation_id }, place) : place;
    return element(
      "li.row",
      element("header", element("h3", JOBS[kind] ?? kind), element("span.tag", state)),
      error && element("p.error", error),
      element("div.fields", element("p.quiet", link), error && retry),
    );
  }

  #pendingRow({ id, name, action, text, diff, user }) {
    const problem = element("p.error", { role: "alert" });
    const box = element("textarea", {
      rows: 5,
      dir: "auto",
      ariaLabel: "Wording",
      value: text,
      hidden: true,
    });
    const changes = diff && element("summary", icon("fold"), element("span", "Show the diff"));
    const lines = element("pre.diff", { tabIndex: 0, ariaLabel: "What approving changes" });
    const shown = element(
      "div",
      element("p.plain", { dir: "auto" }, text),
      changes && element("details.tools", changes, lines),
    );
    const decide = (verdict, body) =>
      attempt(problem, async () => {
        await call("POST", `pending/${verdict}`, { id, ...body });
        await this.#loadPending();
        byId("pending-heading").focus();
      });
    const button = (label, onclick, kind = "") =>
      element(`button.button${kind}`, { onclick }, label);
    const edit = button("Edit", () => {
      box.hidden = shown.hidden;
      shown.hidden = !box.hidden;
      setText(edit, box.hidden ? "Edit" : "Cancel");
      box.focus();
    });
    const approve = () =>
      decide("approve", box.hidden || box.value === text ? {} : { text: box.value });
    return element(
      "li.row",
      element("header", element("h3", name), element("span.tag", ACTIONS[action] ?? action)),
      shown,
      box,
      element(
        "div.fields",
        element("p.quiet", user && `For ${user}`),
        button("Reject", () => decide("reject")),
        action !== "delete" && edit,
        button("Approve", approve, ".primary"),
      ),
      problem,
    );
  }
}

function stateOf({ state, next_try, error }) {
  if (state === "failed") return "Failed";
  const left = Date.parse(next_try) - Date.now();
  if (left > 0) return left < 60_000 ? "Tries again soon" : `Tries again in ${span(left)}`;
  return error ? "Trying again" : "Waiting";
}

function diffLines(diff) {
  const lines = diff.trimEnd().split("\n");
  const isFileHeader = (at) => lines[at]?.startsWith("--- ") && lines[at + 1]?.startsWith("+++ ");
  return lines.map((line, at) => {
    if (isFileHeader(at) || isFileHeader(at - 1) || line.startsWith("@@")) {
      return element("span.place", line);
    }
    return element({ "+": "ins", "-": "del" }[line[0]] ?? "span", line || " ");
  });
}

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
