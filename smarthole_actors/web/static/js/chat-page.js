// Joins a chat to the parts of the page that show it.

import { Composer } from "./composer.js";
import { byId, setText } from "./dom.js";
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
  #needsModel = false;
  #ending = false;
  #scheduled = false;
  #restedAt = 0;

  constructor(chat, key, self, { onShow }) {
    this.#chat = chat;
    this.#composer = new Composer(key, {
      onSend: (text) => {
        setText(byId("problem"), "");
        chat.send(text);
        this.#timeline.showLatest();
      },
      onStop: () => attempt(() => chat.stop()),
    });
    this.#timeline = new Timeline(chat, self, {
      onEdit: (letter) => {
        chat.discard(letter);
        this.#composer.restore(letter.text);
      },
    });
    this.#sidebar = new Sidebar(chat.transcript, {
      onChoose: (conversation) => {
        onShow();
        this.#timeline.show(conversation);
      },
    });
    byId("end").onclick = () => this.#end();
    byId("earlier").onclick = byId("more").onclick = () =>
      attempt(() => this.#timeline.loadEarlier());
    chat.addEventListener("change", () => this.#schedule());
    chat.addEventListener("news", ({ detail }) => this.#tell(detail));
    setInterval(() => this.#renderHeader(), 1_000);
  }

  set needsModel(needed) {
    this.#needsModel = needed;
    this.#render();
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
      this.#render();
      this.#restedAt = performance.now() + (performance.now() - began) * REST_PER_MS_OF_WORK;
    };
    setTimeout(() => requestAnimationFrame(draw), this.#restedAt - performance.now());
  }

  #render() {
    const { transcript, outbox, loaded, outage, busy } = this.#chat;
    const empty = loaded && !transcript.conversations.length && !outbox.length;
    byId("welcome").hidden = !empty || this.#needsModel;
    byId("no-model").hidden = !this.#needsModel;
    byId("offline").hidden = !outage;
    setText(byId("offline"), outage);
    this.#renderHeader();
    this.#timeline.render();
    if (loaded) this.#sidebar.render();
    this.#composer.render({ busy, disabled: this.#needsModel });
  }

  #renderHeader() {
    const { transcript, idleAt } = this.#chat;
    setText(byId("chat-title"), transcript.open ? titleOf(transcript.open) : "New conversation");
    setText(byId("chat-status"), this.#status());
    byId("chat-status").title = idleAt ? fullTime(idleAt) : "";
    byId("end").disabled = !transcript.open || this.#ending;
  }

  #status() {
    const { transcript, busy, idleAt } = this.#chat;
    if (!transcript.open) return "Begins with your next message";
    if (busy) return this.#ending ? "Ends after this reply" : "Replying…";
    return idleAt ? `Goes idle in ${span(idleAt - Date.now())}` : "Open";
  }

  async #end() {
    this.#ending = true;
    this.focus();
    this.#renderHeader();
    await attempt(() => this.#chat.end());
    this.#ending = false;
    this.#schedule();
  }

  /** Says to a screen reader what has arrived, and points out a retrospection. */
  #tell(event) {
    const words = {
      reply: event.text,
      turn_failed: `The reply failed. ${event.error}`,
      ended: "The conversation ended.",
      retrospection: `New retrospection: ${event.title}`,
    }[event.type];
    if (words) setText(byId("announcer"), words.slice(0, LONGEST_ANNOUNCED));
    if (event.type !== "retrospection") return;
    const reviewed = this.#chat.transcript.conversations.find(
      ({ id }) => id === event.conversation_id,
    );
    if (reviewed) this.#timeline.pointToReview(reviewed);
  }
}

async function attempt(action) {
  setText(byId("problem"), "");
  try {
    await action();
  } catch (error) {
    setText(byId("problem"), error.message);
  }
}
