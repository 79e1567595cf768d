// Joins a chat to the parts of the page that show it.

import { attempt } from "./api.js";
import { Composer } from "./composer.js";
import { byId, element, icon, setText } from "./dom.js";
import { Sidebar } from "./sidebar.js";
import { fullTime, span } from "./time.js";
import { Timeline } from "./timeline.js";
import { titleOf } from "./transcript.js";

const REST_PER_MS_OF_WORK = 3; // A long reply is drawn less often, so that typing stays smooth.
const LONGEST_ANNOUNCED = 1_000;

export class ChatPage {
  #chat;
  #timeline;
  #sidebar;
  #composer;
  #ending = false;
  #timersShown = "";
  #scheduled = false;
  #restedAt = 0;

  constructor(chat, { onShow }) {
    this.#chat = chat;
    this.#composer = new Composer(chat.key, {
      onSend: (text, files) => {
        setText(byId("problem"), "");
        chat.send(text, files);
        this.#timeline.showLatest();
      },
      onStop: () => inChat(() => chat.call("POST", "cancel")),
    });
    this.#timeline = new Timeline(chat, {
      onEdit: (text, files) => this.#composer.restore(text, files),
    });
    this.#sidebar = new Sidebar(chat, {
      onChoose: (id) => {
        onShow();
        this.show(id);
      },
    });
    byId("end").onclick = () => this.#end();
    byId("earlier").onclick = byId("more").onclick = () =>
      inChat(() => this.#timeline.loadEarlier());
    chat.addEventListener("change", () => this.#schedule());
    chat.addEventListener("news", ({ detail }) => this.#tell(detail));
    setInterval(() => this.#renderHeader(), 1_000);
  }

  show(conversationId) {
    return inChat(async () => {
      const conversation = await this.#chat.reach(conversationId);
      this.render();
      this.#timeline.show(conversation);
    });
  }

  focus() {
    this.#composer.focus();
  }

  #schedule() {
    if (this.#scheduled) return;
    this.#scheduled = true;
    const draw = () => {
      this.#scheduled = false;
      const began = performance.now();
      this.render();
      this.#restedAt = performance.now() + (performance.now() - began) * REST_PER_MS_OF_WORK;
    };
    setTimeout(() => requestAnimationFrame(draw), this.#restedAt - performance.now());
  }

  render() {
    const { transcript, outbox, loaded, outage, busy, session } = this.#chat;
    const empty = loaded && !transcript.conversations.length && !outbox.letters.length;
    byId("welcome").hidden = !empty || session.needs_model;
    byId("no-model").hidden = !session.needs_model;
    for (const node of document.querySelectorAll("[data-command]")) {
      setText(node, session.command ?? "");
    }
    byId("commands").hidden = !session.command;
    byId("elsewhere").hidden = this.#chat.key === session.key;
    setText(byId("chat-key"), this.#chat.key);
    byId("unsaved").hidden = session.saved;
    byId("offline").hidden = !outage;
    setText(byId("offline"), outage);
    this.#renderHeader();
    this.#timeline.render();
    if (loaded) this.#sidebar.render();
    this.#composer.render({ busy, disabled: session.needs_model, takesFiles: session.local });
  }

  #renderHeader() {
    const { transcript, idleAt } = this.#chat;
    setText(byId("chat-title"), transcript.open ? titleOf(transcript.open) : "New conversation");
    setText(byId("chat-status"), this.#status());
    byId("chat-status").title = idleAt ? fullTime(idleAt) : "";
    byId("end").disabled = !transcript.open || this.#ending;
    this.#renderTimers();
  }

  #renderTimers() {
    const lines = this.#chat.timers.map(({ name, at, cron }) => {
      const left = Date.parse(at) - Date.now();
      const when = left > 0 ? `in ${span(left)}` : "now";
      return { at, words: `${name} · ${when}${cron ? ", repeats" : ""}` };
    });
    if (this.#timersShown === JSON.stringify(lines)) return;
    this.#timersShown = JSON.stringify(lines);
    const item = ({ at, words }) =>
      element("li.chip", { title: fullTime(at) }, icon("clock"), element("span.title", words));
    byId("timers").replaceChildren(...lines.map(item));
  }

  #status() {
    const { transcript, busy, idleAt } = this.#chat;
    if (busy) return this.#ending ? "Ends after this reply" : "Replying…";
    if (!transcript.open) return "Begins with your next message";
    if (transcript.open.approvals.length) return "Waiting for approval";
    return idleAt ? `Goes idle in ${span(idleAt - Date.now())}` : "Open";
  }

  async #end() {
    this.#ending = true;
    this.focus();
    this.#renderHeader();
    await inChat(() => this.#chat.end());
    this.#ending = false;
    this.#schedule();
  }

  /** Says to a screen reader what has arrived, and points out a retrospection. */
  #tell(event) {
    const words = {
      reply: event.text,
      turn_failed: `The reply failed. ${event.error}`,
      approval: event.state === "pending" && `${event.approval.tool} waits for approval.`,
      memory_saved: "A memory was saved.",
      ended: "The conversation ended.",
      retrospection: `New retrospection: ${event.title}`,
    }[event.type];
    if (words) setText(byId("announcer"), words.slice(0, LONGEST_ANNOUNCED));
    if (event.type !== "retrospection") return;
    const reviewed = this.#chat.transcript.find(event.conversation_id);
    if (reviewed) this.#timeline.pointToReview(reviewed);
  }
}

const inChat = (action) => attempt(byId("problem"), action);
