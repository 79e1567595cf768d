// The messages whose turn has not begun: this tab's own, and those that the server has queued.
//
// A letter's `state` is "sending"; "waiting", once the server has it; "failed", if it has not; or
// "unsure", while a request without an answer may have arrived or not.

import { call } from "./api.js";
import { encoded } from "./attachments.js";
import { stored } from "./storage.js";

export class Outbox {
  letters = [];
  /** Settles when all that was sent so far has been answered for. */
  sent = Promise.resolve();

  #path;
  #kept;
  #onChange;

  constructor(key, path, { onChange }) {
    this.#path = path;
    this.#onChange = onChange;
    this.#kept = stored("sessionStorage", `unsent:${key}`);
    this.letters = JSON.parse(this.#kept.get() || "[]");
  }

  send(text, files = []) {
    const attachments = files.map(({ name, size }) => ({ name, size }));
    const letter = { id: randomId(), text, attachments, files };
    this.letters.push(letter);
    this.resend(letter);
  }

  /** The id stays the same, so a message that did arrive is not answered twice. */
  resend(letter) {
    this.#set(letter, { state: "sending", error: "" });
    this.sent = this.sent.then(async () => {
      try {
        const attachments = await Promise.all(letter.files.map(encoded));
        const { id, text } = letter;
        await call("POST", `${this.#path}/messages`, { id, text, attachments });
        this.#set(letter, { state: "waiting" });
      } catch (error) {
        const unsure = { state: "unsure", mayHaveArrived: true };
        this.#set(letter, error.isOutage ? unsure : { state: "failed", error: error.message });
      }
    });
  }

  /** For a server that has lost its queue. */
  resendWaiting() {
    for (const each of this.letters) if (each.state === "waiting" && each.files) this.resend(each);
  }

  remove(unwanted) {
    this.letters = this.letters.filter((letter) => !unwanted(letter));
    this.#changed();
  }

  /** Falls in with the messages that were queued at the server when it was asked, at `askedAt`. */
  agreeWith(queued, askedAt) {
    const known = new Map(this.letters.map((letter) => [letter.id, letter]));
    const waiting = queued.map((message) => {
      const letter = known.get(message.id) ?? { ...message };
      known.delete(message.id);
      return Object.assign(letter, { state: "waiting", attachments: message.attachments });
    });
    const isOlder = (letter) => (letter.since ?? 0) < askedAt;
    const others = [...known.values()].filter((each) => each.state !== "waiting" || !isOlder(each));
    for (const each of others) if (each.state === "unsure" && isOlder(each)) each.state = "failed";
    this.letters = [...waiting, ...others];
    this.#changed();
  }

  #set(letter, changes) {
    Object.assign(letter, changes, { since: performance.now() });
    this.#changed();
  }

  /** What the server has not confirmed exists only here, and must outlive a reload. */
  #changed() {
    const letters = this.letters
      .filter(({ state }) => state !== "waiting")
      .map(({ id, text, attachments, state, error, mayHaveArrived }) => ({
        ...{ id, text, attachments, error },
        files: attachments.length ? null : [], // They are too large to keep.
        state: state === "failed" ? state : "unsure",
        mayHaveArrived: mayHaveArrived || state === "sending",
      }));
    this.#kept.set(letters.length ? JSON.stringify(letters) : "");
    this.#onChange();
  }
}

// Not randomUUID, which a page served over plain HTTP to another machine does not have.
function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
