// One chat, kept in step with the server. It knows nothing of the page, and tells it by events:
// "change" for anything, "load" for a fresh start, and "news" with each event from the server.

import { call } from "./api.js";
import { stored } from "./storage.js";
import { follow } from "./stream.js";
import { Transcript } from "./transcript.js";

const PAGE_SIZE = 20;

export class Chat extends EventTarget {
  transcript = new Transcript();
  /** Messages whose turn has not begun. `state` is "sending", "waiting" or "failed". */
  outbox;
  loaded = false;
  /** Why no events can arrive, in words for the reader. Empty while they can. */
  outage = "";
  busy = false;
  /** When silence will end the open conversation, by this browser's clock. */
  idleAt = null;

  #path;
  #unsent;
  #lastSend = Promise.resolve();
  #statusIsStale = false;
  #askingStatus = false;

  constructor(key) {
    super();
    this.#path = `chats/${encodeURIComponent(key)}`;
    this.#unsent = stored("sessionStorage", `unsent:${key}`);
    this.outbox = JSON.parse(this.#unsent.get() || "[]");
  }

  /** Runs until the server refuses, and returns the refusal. */
  follow() {
    return follow(`${this.#path}/events`, {
      onFresh: () => this.#load(),
      onEvent: (event) => this.#receive(event),
      onConnection: (outage) => {
        this.outage = outage;
        if (!outage) this.#refreshStatus();
        this.#changed();
      },
    });
  }

  send(text) {
    const letter = { id: randomId(), text };
    this.outbox.push(letter);
    this.resend(letter);
  }

  /** The id stays the same, so a message that did arrive is not answered twice. */
  resend(letter) {
    letter.state = "sending";
    this.#changed();
    this.#lastSend = this.#lastSend.then(async () => {
      try {
        await call("POST", `${this.#path}/messages`, { id: letter.id, text: letter.text });
        letter.state = "waiting";
      } catch (error) {
        Object.assign(letter, { state: "failed", error: error.message });
      }
      this.#changed();
    });
  }

  discard(letter) {
    this.outbox = this.outbox.filter((each) => each !== letter);
    this.#changed();
  }

  stop() {
    return call("POST", `${this.#path}/cancel`);
  }

  async end() {
    await this.#lastSend;
    await call("POST", `${this.#path}/end`);
  }

  async loadEarlier() {
    const before = encodeURIComponent(this.transcript.conversations[0].id);
    this.transcript.addEarlier(await this.#page(`&before=${before}`));
    this.#changed();
  }

  async #load() {
    this.transcript.reset(await this.#page(""));
    this.outbox = this.outbox.filter(({ id }) => !this.transcript.has(id));
    // A server without a vault has lost its queue. One with a vault knows these ids.
    for (const letter of this.outbox) if (letter.state === "waiting") this.resend(letter);
    this.loaded = true;
    this.dispatchEvent(new Event("load"));
  }

  /** What the server has not confirmed exists only here, and must outlive a reload. */
  #keepUnsent() {
    const letters = this.outbox
      .filter(({ state }) => state !== "waiting")
      .map((letter) => ({ error: "The server had not answered.", ...letter, state: "failed" }));
    this.#unsent.set(letters.length ? JSON.stringify(letters) : "");
  }

  #page(query) {
    return call("GET", `${this.#path}/conversations?limit=${PAGE_SIZE}${query}`);
  }

  #receive(event) {
    this.transcript.apply(event);
    if (event.type === "message") {
      this.outbox = this.outbox.filter(({ id }) => id !== event.message.id);
    }
    if (["message", "reply", "turn_failed", "ended"].includes(event.type)) {
      this.#setStatus(event.role === "user", null);
      this.#refreshStatus();
    }
    this.dispatchEvent(new CustomEvent("news", { detail: event }));
    this.#changed();
  }

  /** One request at a time. An answer that an event has overtaken is asked for again. */
  async #refreshStatus() {
    this.#statusIsStale = true;
    if (this.#askingStatus) return;
    this.#askingStatus = true;
    while (this.#statusIsStale) {
      this.#statusIsStale = false;
      const status = await call("GET", `${this.#path}/status`).catch(() => null);
      if (!status || this.#statusIsStale) continue;
      const left = Date.parse(status.idle_at) - Date.parse(status.now);
      this.#setStatus(status.busy, status.idle_at && Date.now() + left);
      this.#changed();
    }
    this.#askingStatus = false;
  }

  #setStatus(busy, idleAt) {
    Object.assign(this, { busy, idleAt });
    this.transcript.expectReply(busy);
  }

  #changed() {
    this.#keepUnsent();
    this.dispatchEvent(new Event("change"));
  }
}

// Not randomUUID, which a page served over plain HTTP to another machine does not have.
function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
