// One chat, kept in step with the server. It knows nothing of the page, and tells it by events:
// "change" for anything, "load" for a fresh start, and "news" with each event from the server.

import { call, request } from "./api.js";
import { Outbox } from "./outbox.js";
import { follow } from "./stream.js";
import { Transcript } from "./transcript.js";

const PAGE_SIZE = 20;
// No event tells of a queued message or of a timer, so the page asks.
const ASK_WHILE_BUSY_MS = 1_000;
const ASK_WHILE_QUIET_MS = 10_000;

export class Chat extends EventTarget {
  transcript = new Transcript();
  outbox;
  timers = [];
  /** The reader's own, in this chat. */
  memories = [];
  loaded = false;
  /** Why no events can arrive, in words for the reader. Empty while they can. */
  outage = "";
  busy = false;
  /** When silence will end the open conversation, by this browser's clock. */
  idleAt = null;

  #path;
  #statusIsStale = false;
  #deadlineIsStale = false;
  #askingStatus = false;
  #nextAsking;

  /** `session` is what the server last said of itself and the reader. */
  constructor(key, session) {
    super();
    Object.assign(this, { key, session, self: session.user ?? key });
    this.#path = `chats/${encodeURIComponent(key)}`;
    this.outbox = new Outbox(key, this.#path, { onChange: () => this.#changed() });
    // A hidden tab stops asking, and meanwhile another may have queued a message.
    document.addEventListener("visibilitychange", () => {
      if (this.loaded && !document.hidden) this.#refreshStatus();
    });
  }

  /** Runs until the server refuses, and returns the refusal. */
  follow() {
    return follow(`${this.#path}/events`, {
      onFresh: () => this.#load(),
      onEvent: (event) => this.#receive(event),
      onConnection: (outage) => {
        const isBack = !outage && (this.outage || !this.#nextAsking);
        this.outage = outage;
        if (!outage) this.#refreshStatus({ deadline: isBack });
        if (isBack) this.loadMemories().catch(() => {});
        this.#changed();
      },
    });
  }

  call(method, route, body) {
    return call(method, `${this.#path}/${route}`, body);
  }

  send(text, files) {
    this.outbox.send(text, files);
    this.outbox.sent.then(() => this.#refreshStatus());
  }

  resend(letter) {
    this.outbox.resend(letter);
    this.outbox.sent.then(() => this.#refreshStatus());
  }

  /** Makes sure that a letter is never answered, and returns its files. Throws if it is too late. */
  async takeBack(letter) {
    const { id, state, mayHaveArrived, attachments } = letter;
    const stored = state === "waiting" ? attachments : [];
    const files = letter.files ?? (await this.#filesOf(stored));
    if (state === "waiting" || mayHaveArrived) {
      const { withdrawn } = this.session.local ? await this.call("POST", "withdraw", { id }) : {};
      if (!withdrawn && (state === "waiting" || (await this.#hasArrived(id)))) {
        this.#refreshStatus();
        throw new Error("That message has arrived, and is no longer waiting.");
      }
    }
    this.outbox.remove((each) => each.id === id);
    this.#refreshStatus(); // An answer that is on its way may still list it.
    return files;
  }

  /** Sends again the message that a failed reply was meant to answer. */
  async tryAgain({ text, attachments }) {
    this.send(text, await this.#filesOf(attachments));
  }

  async fileOf({ id, name, media_type }) {
    const response = await request(`${this.#path}/attachment?id=${encodeURIComponent(id)}`);
    return new File([await response.blob()], name ?? "attachment", { type: media_type });
  }

  async end() {
    await this.outbox.sent;
    await this.call("POST", "end");
  }

  async loadEarlier() {
    const before = encodeURIComponent(this.transcript.conversations[0].id);
    this.transcript.addEarlier(await this.#page(`&before=${before}`));
    this.#changed();
  }

  /** Loads earlier conversations until this one is among them, and returns it. */
  async reach(id) {
    while (!this.transcript.find(id) && this.transcript.hasEarlier) await this.loadEarlier();
    if (!this.transcript.find(id)) throw new Error("That conversation is no longer kept.");
    return this.transcript.find(id);
  }

  async loadMemories() {
    if (!this.session.local || !this.session.saved) return;
    this.memories = (await this.call("GET", "memories")).memories;
    this.#changed();
  }

  #filesOf(attachments) {
    return Promise.all(attachments.map((each) => this.fileOf(each)));
  }

  async #hasArrived(id) {
    const unanswered = this.session.local ? [await this.call("GET", "unanswered")] : [];
    const holders = [...unanswered, ...(await this.#page("")).conversations];
    return holders.some(({ messages }) => messages.some((each) => each.id === id));
  }

  async #load() {
    this.transcript.reset(await this.#page(""));
    this.outbox.remove(({ id }) => this.transcript.has(id));
    if (!this.session.saved) this.outbox.resendWaiting();
    this.loaded = this.#deadlineIsStale = true;
    this.dispatchEvent(new Event("load"));
  }

  #page(query) {
    return this.call("GET", `conversations?limit=${PAGE_SIZE}${query}`);
  }

  #receive(event) {
    this.transcript.apply(event);
    if (event.type === "message") this.outbox.remove(({ id }) => id === event.message.id);
    if (event.type === "memory_saved") this.loadMemories().catch(() => {});
    if (["message", "reply", "turn_failed", "ended"].includes(event.type)) {
      if (!event.proactive) this.#setBusy(event.role === "user");
      this.idleAt = null;
      this.#refreshStatus({ deadline: true });
    }
    this.dispatchEvent(new CustomEvent("news", { detail: event }));
    this.#changed();
  }

  /** One round at a time. An answer that an event has overtaken is asked for again. */
  async #refreshStatus({ deadline = false } = {}) {
    this.#statusIsStale = true;
    this.#deadlineIsStale ||= deadline;
    if (this.#askingStatus) return;
    this.#askingStatus = true;
    clearTimeout(this.#nextAsking);
    while (this.#statusIsStale) {
      this.#statusIsStale = false;
      await this.#askStatus().catch(() => {}); // The stream tells of an outage.
      this.#changed();
    }
    this.#askingStatus = false;
    const isActive = this.busy || this.outbox.letters.some(({ state }) => state !== "failed");
    this.#nextAsking = setTimeout(
      () => document.hidden || this.outage || this.#refreshStatus(),
      isActive ? ASK_WHILE_BUSY_MS : ASK_WHILE_QUIET_MS,
    );
  }

  async #askStatus() {
    const { local } = this.session;
    if (local) {
      const askedAt = performance.now();
      const { busy, messages } = await this.call("GET", "unanswered");
      if (this.#statusIsStale) return;
      const queued = messages.filter(({ id }) => !this.transcript.has(id));
      this.outbox.agreeWith(queued, askedAt);
      this.#setBusy(busy, busy && (!queued.length || queued.length < messages.length));
      if (busy) return;
    }
    if (this.#deadlineIsStale) {
      const { busy, idle_at, now } = await this.call("GET", "status");
      if (this.#statusIsStale) return;
      this.#deadlineIsStale = busy;
      this.idleAt = idle_at && Date.now() + Date.parse(idle_at) - Date.parse(now);
      if (!local) this.#setBusy(busy);
    }
    if (local) this.timers = (await this.call("GET", "timers")).timers;
  }

  #setBusy(busy, turnHasBegun = busy) {
    this.busy = busy;
    this.transcript.expectReply(turnHasBegun);
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
