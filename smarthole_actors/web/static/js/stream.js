// Follows an event stream, and resumes it. EventSource would do that, but cannot send a token.

import { request } from "./api.js";
import { mayStream, tabs } from "./tabs.js";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5_000;
const SILENCE_MS = 40_000; // The server sends a heartbeat every 15 s.
const HIDDEN_MS = 10_000;
const LOOK_MS = 300; // How long a tab that may not stream listens, and then how long it rests.
const REST_MS = 1_500;

/**
 * `onFresh` is awaited whenever the stream starts from the present, and must load what came
 * before. `onConnection` gets why there is none, or "". Following ends only if the server refuses
 * the visitor, and then this returns the refusal.
 */
export async function follow(path, { onFresh, onEvent, onConnection }) {
  let cursor = "";
  let run = "";
  let retry = FIRST_RETRY_MS;
  for (;;) {
    await untilVisible();
    const connection = new Connection();
    let outage = "Connection lost. Reconnecting…";
    try {
      const headers = cursor ? { "last-event-id": cursor } : {};
      const response = await request(path, { headers, signal: connection.signal });
      const restarted = cursor && run !== response.headers.get("smarthole-run");
      run = response.headers.get("smarthole-run");
      if (restarted) {
        // What we show may be lost there, or a half-shown turn may be running again.
        cursor = "";
        continue;
      }
      // Watched first: with every connection held by a stream, the load could never get one.
      connection.watchTabs();
      let isFirst = true;
      for await (const { id, data } of frames(response, () => connection.heard())) {
        if (isFirst) {
          if (!cursor) await onFresh();
          onConnection("");
          [isFirst, retry] = [false, FIRST_RETRY_MS];
        }
        cursor = id ?? cursor;
        if (data) onEvent(JSON.parse(data));
      }
    } catch (error) {
      if (error.status === 401 || error.status === 403) return error;
      if (error.status >= 400 && error.status < 500) outage = `${error.message} Trying again…`;
    } finally {
      connection.close();
    }
    if (!document.hidden && !connection.madeWay) onConnection(outage);
    await new Promise((resolve) => setTimeout(resolve, connection.madeWay ? REST_MS : retry));
    retry = Math.min(retry * 2, LONGEST_RETRY_MS);
  }
}

/** Aborts a request that has gone silent, or whose tab is out of sight or must make way. */
class Connection {
  #controller = new AbortController();
  #silence;
  #hidden;
  signal = this.#controller.signal;
  madeWay = false;

  constructor() {
    const options = { signal: this.signal };
    window.addEventListener("offline", () => this.close(), options);
    document.addEventListener("visibilitychange", () => this.#watchVisibility(), options);
    this.heard();
  }

  heard() {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.close(), SILENCE_MS);
  }

  watchTabs() {
    const makeWay = () => {
      if (mayStream()) return;
      this.madeWay = true;
      this.close();
    };
    const look = () => mayStream() || setTimeout(makeWay, LOOK_MS);
    tabs.addEventListener("change", look, { signal: this.signal });
    look();
  }

  close() {
    clearTimeout(this.#silence);
    clearTimeout(this.#hidden);
    this.#controller.abort();
  }

  #watchVisibility() {
    clearTimeout(this.#hidden);
    if (document.hidden) this.#hidden = setTimeout(() => this.close(), HIDDEN_MS);
  }
}

async function untilVisible() {
  while (document.hidden) {
    await new Promise((shown) =>
      document.addEventListener("visibilitychange", shown, { once: true }),
    );
  }
}

async function* frames(response, onBytes) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    onBytes();
    const blocks = (unfinished + piece.value).split("\n\n");
    unfinished = blocks.pop();
    for (const block of blocks) {
      yield { id: /^id: (.*)/m.exec(block)?.[1], data: /^data: (.*)/m.exec(block)?.[1] };
    }
  }
}
